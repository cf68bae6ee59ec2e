//! Programs from Debian, each with a small task that always gives the same output.

/// Sizes are in MiB.
#[derive(Clone, Copy)]
pub struct Size {
    pub memory: u64,
    pub disk: u64,
}

pub struct Program {
    pub name: &'static str,
    /// These two are for bash. A round is repeated without end, and prints its result.
    pub preparation: &'static str,
    pub round: &'static str,
    pub request: Size,
    /// At some moment of each round it has at least this much.
    pub busy: Size,
}

pub const MAKE: Program = Program {
    name: "make",
    preparation: r#"
        for n in 1 2 3; do
            printf '#include <stdlib.h>\nint f%d(void) { srand(%d); return rand(); }\n' $n $n > f$n.c
        done
        printf '#include <stdio.h>\nint f1(void), f2(void), f3(void);\n' > main.c
        echo 'int main(void) { printf("%d %d %d", f1(), f2(), f3()); }' >> main.c
        printf 'CFLAGS = -O2\nmain: main.o f1.o f2.o f3.o\n' > Makefile"#,
    round: "rm -f ./*.o main; make -s -j 4; ./main",
    request: Size { memory: 128, disk: 10 },
    busy: Size { memory: 12, disk: 0 },
};

pub const SORT: Program = Program {
    name: "sort",
    preparation: "head -c 18M $(gcc -print-prog-name=cc1) | base64 > lines",
    round: "LC_ALL=C sort -S 16M -T . lines",
    request: Size { memory: 128, disk: 100 },
    busy: Size { memory: 10, disk: 45 },
};

pub const TAR_AND_XZ: Program = Program {
    name: "tar-xz",
    preparation: "",
    round: "rm -rf linux; tar -C /usr/include --sort=name -cf - linux | xz -3 -T 1 > headers.txz
            tar -xJf headers.txz; cat headers.txz linux/*.h",
    request: Size { memory: 128, disk: 30 },
    busy: Size { memory: 20, disk: 0 },
};

pub const SQLITE: Program = Program {
    name: "sqlite",
    preparation: "",
    round: r#"rm -f db; sqlite3 db "
        PRAGMA journal_mode = WAL; PRAGMA cache_size = -30000;
        CREATE TABLE t AS SELECT value AS n, printf('%.2000c', value % 9) AS text
            FROM generate_series(1, 15000);
        UPDATE t SET n = -n WHERE n % 7 = 0;
        SELECT sum(n), sum(length(text)) FROM t; PRAGMA integrity_check""#,
    request: Size { memory: 128, disk: 100 },
    busy: Size { memory: 20, disk: 30 },
};

pub const NUMPY: Program = Program {
    name: "numpy",
    preparation: "",
    round: r#"python3 -c "
import numpy
mapped = numpy.memmap('array', dtype='int64', mode='w+', shape=8 << 20)
mapped[:] = numpy.arange(mapped.size)
mapped.flush()
print(numpy.cumsum(mapped % 1001).sum())""#,
    request: Size { memory: 256, disk: 70 },
    busy: Size { memory: 70, disk: 60 },
};

pub const JVM: Program = Program {
    name: "jvm",
    preparation: "",
    round: r#"java -Xms100m -Xmx100m -XX:+AlwaysPreTouch -Xint -jar /usr/share/java/js.jar -e "
        var out = new java.io.PrintWriter('squares');
        for (var n = 0; n < 200; n++) out.println(String(n * n));
        out.close()"; cat squares"#,
    request: Size { memory: 256, disk: 10 },
    busy: Size { memory: 110, disk: 0 },
};

pub const GO: Program = Program {
    name: "go",
    preparation: "",
    round: "gojq -n '[range(100000) | {n: ., text: tostring}] | map(.text | length) | add'",
    request: Size { memory: 128, disk: 10 },
    busy: Size { memory: 35, disk: 0 },
};

pub const MPI: Program = Program {
    name: "mpi",
    preparation: r#"
        mpicc -O1 -x c -o ranks - << 'END'
#include <mpi.h>
#include <stdio.h>
enum { COUNT = 4 << 20 };
static int own[COUNT], sum[COUNT];
int main(void) {
    int rank, ranks;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int at = 0; at < COUNT; at++) own[at] = at + rank;
    for (int round = 0; round < 2; round++)
        MPI_Allreduce(own, sum, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%d\n", sum[COUNT - 1]);
    return MPI_Finalize() != MPI_SUCCESS || ranks != 2;
}
END"#,
    round: "mpirun -n 2 ./ranks",
    request: Size { memory: 256, disk: 10 },
    busy: Size { memory: 60, disk: 0 },
};
