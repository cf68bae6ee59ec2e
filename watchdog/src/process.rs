//! Checks that the daemon can run here, then prepares its process.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use nix::libc;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use procfs::process::{MMPermissions, MMapPath, Process};
use rustix::mm::{Advice, MlockAllFlags, madvise, mlockall};
use tracing::warn;

use crate::model::CGROUP_ROOT;
use crate::state::RUN_DIRECTORY;

const CAP_SYS_ADMIN: u64 = 1 << 21;
const HIGHEST_PRIORITY: i32 = -20;

pub fn require_root(task: &str) -> Result<()> {
    let status = Process::myself()?.status()?;
    ensure!(
        status.euid == 0 && status.capeff & CAP_SYS_ADMIN != 0,
        "{task} takes root with CAP_SYS_ADMIN: run it with sudo, outside any container"
    );
    Ok(())
}

pub fn require_cgroup_v2() -> Result<()> {
    let controllers = fs::read_to_string(Path::new(CGROUP_ROOT).join("cgroup.controllers"));
    let controllers = controllers.map_err(|_| {
        anyhow!(
            "cgroup v2 is not mounted at {}: boot with systemd.unified_cgroup_hierarchy=1",
            CGROUP_ROOT
        )
    })?;
    ensure!(
        controllers.split_whitespace().any(|controller| controller == "memory"),
        "cgroup v2 has no memory controller: boot without cgroup_disable=memory, and without \
         mounting it as cgroup v1"
    );
    Ok(())
}

pub fn make_run_directory() -> Result<()> {
    // The relay has to reach the socket, whatever the umask.
    fs::create_dir_all(RUN_DIRECTORY)
        .and_then(|()| fs::set_permissions(RUN_DIRECTORY, Permissions::from_mode(0o755)))
        .with_context(|| format!("cannot write in {RUN_DIRECTORY}"))
}

/// The daemon is the only one for as long as the file stays open.
pub fn become_the_only_daemon() -> Result<File> {
    make_run_directory()?;
    let lock = || {
        let lock = File::create(Path::new(RUN_DIRECTORY).join("lock"))?;
        // Any user who could open it could hold it.
        lock.set_permissions(Permissions::from_mode(0o600)).map(|()| lock)
    };
    let lock = lock().with_context(|| format!("cannot write in {RUN_DIRECTORY}"))?;
    ensure!(lock.try_lock().is_ok(), "condor-watchdog is already running: stop that one first");
    Ok(lock)
}

/// Before Linux 5.11, maps count as locked memory. Walks keep directories open.
pub fn raise_limits() -> Result<()> {
    tolerate(
        "lift the locked-memory limit",
        setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY),
    );
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?)
}

/// For before the first thread starts. Locked heaps never shrink, so each further one would grow to a
/// peak of its own. A large block, such as a walk's table, is mapped apart and given back whole.
pub fn keep_to_one_heap() {
    for (option, value) in [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_THRESHOLD, 256 << 10)] {
        // SAFETY: it has no preconditions.
        unsafe { libc::mallopt(option, value) };
    }
}

/// The loop has to run just when the node is at its busiest and has no memory to spare.
pub fn take_precedence() {
    // Huge pages would round the heap up by megabytes.
    tolerate("do without huge pages", nix::sys::prctl::set_thp_disable(true));
    // SAFETY: it has no preconditions. It returns the memory that reading the BTF took.
    unsafe { libc::malloc_trim(0) };
    tolerate("drop the code of its start", unmap_the_binarys_pages());
    let flags = MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT;
    tolerate("lock its memory", mlockall(flags));
    tolerate("shield itself from the OOM killer", fs::write("/proc/self/oom_score_adj", "-1000"));
    tolerate("raise its priority", rustix::process::setpriority_process(None, HIGHEST_PRIORITY));
}

/// Much of what has run so far never runs again. The rest comes back from the page cache.
fn unmap_the_binarys_pages() -> Result<()> {
    for map in Process::myself()?.smaps()? {
        let is_as_in_its_file = matches!(map.pathname, MMapPath::Path(_))
            && map.perms.contains(MMPermissions::PRIVATE)
            && !map.perms.contains(MMPermissions::WRITE)
            && map.extension.map.get("Anonymous") == Some(&0);
        if is_as_in_its_file {
            let (start, end) = map.address;
            // SAFETY: no page of it has been or can be changed, so each reads the same again.
            unsafe { madvise(start as _, (end - start) as usize, Advice::LinuxDontNeed) }?;
        }
    }
    Ok(())
}

/// Threads inherit the loop's priority, which a long walk must not have.
pub fn yield_precedence() {
    tolerate("lower a thread's priority", rustix::process::setpriority_process(None, 0));
}

fn tolerate(action: &str, result: Result<(), impl std::fmt::Display>) {
    if let Err(error) = result {
        warn!("the daemon cannot {action}: {error}");
    }
}

/// For a command that has to go on, and to exit with the right code, even if nobody reads on.
pub fn say(line: impl std::fmt::Display) {
    let _ = writeln!(io::stdout(), "{line}");
}
