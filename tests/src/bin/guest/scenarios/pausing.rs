//! The brake works without the daemon, a pause loses nothing, and no job is left paused.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::fcntl::posix_fallocate;
use nix::sys::signal::Signal;

use super::Scenario;
use super::runaway::Resource::{Disk, Memory};
use crate::harm::Harm::{MemoryExhausted, PartitionFull};
use crate::harm::NO_HARM;
use crate::machine::{Machine, sh};
use crate::stage::{Job, PARENT, Spec, Stage, watchdog};

/// With the default, half of the partition, the runaway would not be over at the reserve.
const SMALL_SHARE: &str = "disk.per_core = '100M'";

pub const BALLAST: &str = "/scratch/ballast";

pub const ALL: &[Scenario] = &[
    ("brake_memory_known", &[MemoryExhausted], |it| {
        Memory.kernel_alone_holds_the_line(Stage::plain(it, "")?, true, 1)
    }),
    ("brake_memory_unknown", &[MemoryExhausted], |it| {
        Memory.kernel_alone_holds_the_line(Stage::plain(it, "")?, false, 1)
    }),
    ("brake_memory_eight_threads", &[MemoryExhausted], |it| {
        Memory.kernel_alone_holds_the_line(Stage::plain(it, "")?, true, 8)
    }),
    ("brake_disk_known", &[PartitionFull], |it| {
        Disk.kernel_alone_holds_the_line(Stage::plain(it, SMALL_SHARE)?, true, 1)
    }),
    ("brake_disk_unknown", &[PartitionFull], |it| {
        Disk.kernel_alone_holds_the_line(Stage::plain(it, SMALL_SHARE)?, false, 1)
    }),
    ("release_after_a_crash", NO_HARM, |it| after_a_crash(Stage::plain(it, "")?, false)),
    ("release_by_the_next_daemon", NO_HARM, |it| after_a_crash(Stage::plain(it, "")?, true)),
    ("pause_in_a_container", NO_HARM, in_a_container),
    ("harmless_pauses_of_eight_threads", NO_HARM, |it| {
        a_thousand_pauses(it, "threads:8:checksum-writes")
    }),
    ("harmless_pauses_of_io_uring", NO_HARM, |it| a_thousand_pauses(it, "checksum-uring")),
];

/// Takes up the rest with `BALLAST`.
pub fn leave_free(stage: &Stage, mib: u64) -> Result<()> {
    // A loan that XFS makes during a reading counts twice in it.
    let mut readings = [stage.headroom()?.disk, stage.headroom()?.disk, stage.headroom()?.disk];
    readings.sort_unstable();
    let [_, free, _] = readings;
    let size = free - (mib << 20);
    let ballast = File::create(BALLAST)?;
    // XFS refuses a call for room that it has lent to other files, and takes its loans back.
    for _ in 0..5 {
        let allocated = ballast.metadata()?.blocks() * 512;
        let rest = size.saturating_sub(allocated).max(1);
        match posix_fallocate(&ballast, allocated as i64, rest as i64) {
            Err(Errno::ENOSPC) => nix::unistd::sync(),
            result => return Ok(result?),
        }
    }
    bail!("there is no room for the ballast")
}

/// Its call is within its request, but more than `waits_at_the_gate` leaves on the partition.
pub fn large_caller(name: &str) -> Spec {
    Spec::new(name, "wait attempt-fallocate:300 remove:allocated work").disk(350)
}

/// Starts a job that stays paused until `BALLAST` is removed.
pub fn waits_at_the_gate(stage: &mut Stage) -> Result<Job> {
    let job = stage.start(&large_caller("waiting"))?;
    leave_free(stage, 200)?;
    stage.pass(Duration::from_secs(2))?;
    job.go();
    stage.while_running(&job, "is paused", || job.is_paused()).map(|()| job)
}

/// Leaves one job slowed by the daemon and one stopped by the kernel, then kills the daemon.
pub fn after_a_crash(mut stage: Stage, by_restart: bool) -> Result<()> {
    let stopped = stage.submit(&large_caller("stopped"))?;
    let paused = waits_at_the_gate(&mut stage)?;
    stage.ready(&stopped)?;
    stage.signal_watchdog(Signal::SIGSTOP)?;
    stopped.go();
    stage.while_running(&stopped, "is stopped", || stopped.is_stopped())?;
    let swap_limit = format!(
        "cat $(find /sys/fs/cgroup -name htcondor -o -path {PARENT} | sed 's|$|/memory.swap.max|')"
    );
    ensure!(sh(&swap_limit)? == "0", "the jobs were allowed to swap");
    stage.watchdog.take().context("no daemon")?.crash()?;
    sh(&format!("rm {BALLAST}; sync"))?;
    stage.pass(Duration::from_secs(1))?;
    ensure!(
        paused.is_paused() && stopped.is_stopped(),
        "the jobs were not paused when the daemon died"
    );

    if by_restart {
        stage.start_watchdog()?;
        stage.ready(&paused)?;
    } else {
        sh("condor-watchdog release")?;
        ensure!(sh(&swap_limit)? == "max", "the swap limit was not put back");
    }
    stage.deadline = Duration::from_secs(30);
    stage.finishes(&paused)?;
    stage.finishes(&stopped)
}

fn soon(what: &str, holds: impl Fn() -> bool) -> Result<()> {
    let start = Instant::now();
    while !holds() {
        ensure!(start.elapsed() < Duration::from_secs(20), "the job was not {what}");
        thread::sleep(Duration::from_millis(3));
    }
    Ok(())
}

/// The probes see no deletion. So with the daemon stopped, two ballasts in turn make them take the
/// partition for full, and they stop each writer themselves.
pub fn feign_a_full_partition(stage: &Stage) -> Result<()> {
    for _ in 0..2 {
        leave_free(stage, 300)?;
        // XFS frees a deleted file's blocks only later, but an emptied one's at once.
        File::create(BALLAST)?;
        fs::remove_file(BALLAST)?;
    }
    Ok(())
}

/// Leaves the daemon stopped, and the job, which must keep writing. `provoke` takes it to a line, if
/// it does not get to one by itself.
pub fn have_the_kernel_stop(
    stage: &Stage,
    job: &Job,
    provoke: fn(&Stage) -> Result<()>,
) -> Result<()> {
    for _ in 0..100 {
        stage.signal_watchdog(Signal::SIGSTOP)?;
        provoke(stage)?;
        soon("paused", || job.is_stopped() || job.is_paused())?;
        if job.is_stopped() {
            return Ok(());
        }
        // The daemon was caught with the job paused.
        stage.signal_watchdog(Signal::SIGCONT)?;
        soon("resumed", || !job.is_paused())?;
    }
    bail!("the job was paused every time")
}

fn pause_and_clear(stage: &mut Stage, job: &Job, times: u64) -> Result<()> {
    for _ in 0..times {
        let stopped = have_the_kernel_stop(stage, job, feign_a_full_partition);
        let before = job.rounds();
        stage.signal_watchdog(Signal::SIGCONT)?;
        let state = || format!("stopped: {}, paused: {}", job.is_stopped(), job.is_paused());
        let cleared =
            stopped.and_then(|()| soon("cleared", || job.rounds() > before).with_context(state));
        stage.while_running(job, "runs", || true).and(cleared)?;
    }
    stage.finishes(job)
}

fn a_thousand_pauses(machine: &mut Machine, step: &str) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let job = stage.start(&Spec::new("job", step))?;
    pause_and_clear(&mut stage, &job, 1000)?;
    ensure!(job.resumptions() >= 1000, "the job saw only {} stops", job.resumptions());
    stage.note(format!("{} stops in {} checked rounds", job.resumptions(), job.rounds()));
    Ok(())
}

/// In its own user, PID and mount namespaces: first paused by signal, then slowed.
fn in_a_container(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "max_pause = '2s'")?;
    let contained = |name, steps| {
        let runtime = "bwrap --unshare-all --die-with-parent --dev-bind / / --proc /proc";
        Spec::new(name, &format!("exec {runtime} /usr/local/bin/workload {steps}"))
    };
    let writer = stage.start(&contained("writer", "threads:2:checksum-writes"))?;
    pause_and_clear(&mut stage, &writer, 20)?;

    let ballast = stage.headroom()?.memory - (500 << 20);
    sh(&format!("fallocate -l {ballast} /dev/shm/ballast"))?;
    let waiter = stage.start(&contained("waiter", "wait populate:600 work").memory(700))?;
    waiter.go();
    stage.while_running(&waiter, "is paused", || waiter.is_paused())?;
    sh("rm /dev/shm/ballast")?;
    stage.finishes(&waiter)?;
    ensure!(watchdog::events("verdict")?.is_empty());
    Ok(())
}
