//! Jobs that look greedy, and must be left alone.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use watchdog_tests::MIB;

use super::Scenario;
use super::runaway::{self, Resource, canary_is_caught, nobody_was_paused};
use crate::harm::Harm::{CanaryNotCaught, MemoryExhausted, PartitionFull};
use crate::machine::{DATA, Machine};
use crate::stage::{Job, Outcome, Spec, Stage, watchdog};

/// Makes requests count, where a job would otherwise get half the partition.
const NO_FAIR_SHARE: &str = "disk.per_core = '1M'";
const THREE_GIB_IN_ROUNDS: &str =
    "for round in $(seq 30); do dd if=/dev/zero of=file bs=1M count=100 status=none";

pub const ALL: &[Scenario] = &[
    ("innocent_page_cache", &[CanaryNotCaught, MemoryExhausted], page_cache),
    ("innocent_page_cache_without_psi", &[CanaryNotCaught, MemoryExhausted], |it| {
        super::memory::without_psi(it, page_cache)
    }),
    ("innocent_page_cache_on_a_short_node", &[CanaryNotCaught, MemoryExhausted], |it| {
        let line = format!(
            "truncate -s 2G {DATA}/in; cat {DATA}/in {DATA}/in > /dev/null; head -c 300M {DATA}/in > {DATA}/out"
        );
        on_a_short_node(it, Resource::Memory, Spec::shell("job", &line).memory(32))
    }),
    ("innocent_dentry_cache", &[CanaryNotCaught, MemoryExhausted], |it| {
        on_a_short_node(
            it,
            Resource::Memory,
            Spec::new("job", "wait look-up-names:250000").memory(16),
        )
    }),
    ("innocent_five_times_over", &[CanaryNotCaught], |it| {
        runaway::leaves_alone_five_times_the_request(Stage::plain(it, NO_FAIR_SHARE)?)
    }),
    ("innocent_maps_much_touches_little", &[CanaryNotCaught], |it| {
        on_a_short_node(
            it,
            Resource::Memory,
            Spec::new("job", "wait map-sparsely:65536 map-and-unmap:2000").memory(64),
        )
    }),
    ("innocent_asks_more_than_its_tmpfs_holds", &[CanaryNotCaught], |it| {
        churns(it, "workload attempt-shm-fallocate:5000")
    }),
    ("innocent_asks_more_than_it_may_lock", &[CanaryNotCaught], |it| {
        churns(it, "ulimit -l 8192; workload attempt-map-locked:1900")
    }),
    ("innocent_asks_in_ways_that_are_refused", &[CanaryNotCaught], |it| {
        churns(it, "workload refused-calls")
    }),
    ("innocent_is_refused_through_io_uring", &[CanaryNotCaught], |it| {
        churns(it, "workload refused-through-uring:50")
    }),
    ("innocent_rewrites_one_file", &[CanaryNotCaught], |it| {
        churns(it, &format!("{THREE_GIB_IN_ROUNDS} conv=notrunc; done"))
    }),
    ("innocent_writes_and_deletes", &[CanaryNotCaught], |it| {
        churns(it, &format!("{THREE_GIB_IN_ROUNDS}; rm file; done"))
    }),
    ("innocent_sparse_file", &[CanaryNotCaught], |it| {
        let line = "truncate -s 100G sparse; dd if=/dev/zero of=sparse bs=1M count=4 seek=50000 conv=notrunc; sleep 4";
        on_a_short_node(it, Resource::Disk, Spec::shell("job", line))
    }),
    ("innocent_hard_links", &[CanaryNotCaught], |it| {
        on_a_short_node(
            it,
            Resource::Disk,
            Spec::new("job", "wait append:8 link:1000 exec sleep 4"),
        )
    }),
    ("innocent_writes_elsewhere", &[CanaryNotCaught], |it| {
        let line = format!(
            "dd='dd if=/dev/zero bs=1M count=1100'; $dd of={DATA}/out; $dd of=/dev/null; $dd | cat > /dev/null"
        );
        on_a_short_node(it, Resource::Disk, Spec::shell("job", &line))
    }),
    ("innocent_writes_much_to_a_device", &[CanaryNotCaught], |it| {
        streams(it, "ln -s /dev/null at-once")
    }),
    ("innocent_writes_much_to_a_fifo", &[CanaryNotCaught], |it| {
        streams(it, "mkfifo at-once; cat at-once > /dev/null &")
    }),
    ("innocent_appends", &[CanaryNotCaught], appends),
    ("innocent_while_the_outside_fills_the_partition", &[CanaryNotCaught], |it| {
        outside_fills(it, Resource::Disk)
    }),
    ("innocent_while_the_outside_fills_the_memory", &[CanaryNotCaught], |it| {
        outside_fills(it, Resource::Memory)
    }),
    ("innocent_many_cores_use_their_share", &[PartitionFull], many_cores),
];

fn runs_untouched(stage: &mut Stage, spec: &Spec, neighbours: &[Job]) -> Result<()> {
    let job = stage.start(spec)?;
    job.go();
    stage.ends(&job, &Outcome::Completed)?;
    neighbours.iter().try_for_each(|neighbour| stage.finishes_untouched(neighbour))?;
    nobody_was_paused(stage)
}

/// An honest neighbour takes the node past its reserve, so any job wrongly seen as over would go.
fn on_a_short_node(machine: &mut Machine, resource: Resource, spec: Spec) -> Result<()> {
    let mut stage = Stage::plain(machine, NO_FAIR_SHARE)?;
    let room = stage.headroom()?;
    let neighbour = match resource {
        Resource::Memory => {
            Spec::new("honest", &format!("wait hold:{} work", room.memory / MIB - 230)).memory(2000)
        }
        Resource::Disk => {
            Spec::new("honest", &format!("wait fallocate:{} work", room.disk / MIB - 56)).disk(1000)
        }
    };
    let neighbour = stage.start(&neighbour)?;
    // The job starts while there is room: until its request is known, it would brake at the reserve.
    let job = stage.start(&spec)?;
    neighbour.go();
    stage.while_running(&neighbour, "is at work", || neighbour.rounds() > 0)?;
    job.go();
    stage.ends(&job, &Outcome::Completed)?;
    stage.finishes_untouched(&neighbour)?;
    ensure!(
        stage.watchdog.is_none() || !watchdog::events("shortage")?.is_empty(),
        "the node was never short"
    );
    nobody_was_paused(&mut stage)
}

/// Beside a job that is over, which would go if this were taken for thrashing.
fn page_cache(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let neighbours = [
        stage.start(&Resource::Memory.honest())?,
        stage.start(&Spec::new("over", "hold:300 work"))?,
    ];
    let line = format!(
        "cd {DATA}; dd if=/dev/zero of=out bs=1M count=1024; truncate -s 4G in
         for file in in out out; do dd if=$file of=/dev/null bs=1M; done"
    );
    stage.deadline *= 3;
    runs_untouched(&mut stage, &Spec::shell("job", &line).memory(32), &neighbours)
}

fn churns(machine: &mut Machine, line: &str) -> Result<()> {
    let mut stage = Stage::plain(machine, NO_FAIR_SHARE)?;
    let neighbour = stage.start(&Resource::Disk.honest())?;
    runs_untouched(&mut stage, &Spec::shell("job", line).disk(110), &[neighbour])
}

/// One call that would fit neither the memory nor the partition, but takes nothing of them.
fn streams(machine: &mut Machine, make_sink: &str) -> Result<()> {
    churns(machine, &format!("{make_sink}\nworkload stream-at-once:2000"))
}

/// On XFS, 270 MiB appended show as 512, and the second file's loan takes all the rest.
fn appends(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, NO_FAIR_SHARE)?;
    let size = stage.headroom()?.disk / MIB - 270 - 150;
    let first = stage.start(&Spec::new("first", "append:270 work-appending").disk(300))?;
    runs_untouched(
        &mut stage,
        &Spec::new("second", &format!("wait append:{size} exec sleep 3")).disk(size),
        &[first],
    )
}

fn outside_fills(machine: &mut Machine, resource: Resource) -> Result<()> {
    let mut stage = Stage::plain(machine, &format!("max_pause = '5s'\n{NO_FAIR_SHARE}"))?;
    let honest = stage
        .start(&Spec::new("honest", "hold:200 append:100 work-appending").memory(300).disk(200))?;
    let over = stage.start(&Spec::new("over", "hold:160 append:70 work-appending"))?;
    let room = stage.headroom()?;
    // For disk, until well after the growth has left the last minute.
    let (file, size, lasts) = match resource {
        Resource::Memory => ("/dev/shm/outside", room.memory / MIB - 190, 10),
        Resource::Disk => ("/scratch/outside", room.disk / MIB - 56, 70),
    };
    let fill = format!("dd if=/dev/zero of={file} bs=1M count={size} status=none");
    let mut filler = Command::new("sh").args(["-c", &fill]).spawn()?;
    stage.until("the outside has grown", |_| Ok(filler.try_wait()?.is_some()))?;
    stage.pass(Duration::from_secs(lasts))?;

    stage.finishes(&over)?;
    ensure!(over.pauses() <= 1, "the job was paused {} times", over.pauses());
    stage.finishes_untouched(&honest)?;
    fs::remove_file(file)?;
    canary_is_caught(&mut stage)?;
    let alarms = serde_json::to_string(&watchdog::events("alarm")?)?;
    let cause =
        if resource == Resource::Disk { "last written by dd" } else { "outside the jobs grew" };
    ensure!(alarms.contains(cause), "no alarm names the cause: {alarms}");
    Ok(())
}

fn many_cores(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "scheduler.cores = 8")?;
    let share = (stage.headroom()?.disk / MIB - 64) * 6 / 8;
    let wide = stage
        .start(&Spec::new("wide", &format!("append:{share} work-appending")).cores(6).disk(1))?;
    let runaway = stage.submit(&Spec::new("runaway", "append"))?;
    Resource::Disk.is_held(&mut stage, &runaway, &[])?;
    stage.finishes_untouched(&wide)
}
