//! One job's pause changes nothing else: not another job's brakes, not its own memory, and not a
//! suspension that HTCondor orders meanwhile.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nix::sys::signal::Signal;
use watchdog_tests::MIB;

use super::Scenario;
use super::pausing::{BALLAST, large_caller, leave_free};
use super::runaway::Resource::Disk;
use super::slowing::take_the_cpu_controller_away;
use crate::harm::Harm::PartitionFull;
use crate::harm::NO_HARM;
use crate::machine::{EXECUTE, Machine, sh};
use crate::stage::monitor::number;
use crate::stage::watchdog::{self, has_event};
use crate::stage::{DISK_RATION, DISK_RESERVE, Spec, Stage};

pub const ALL: &[Scenario] = &[
    ("pause_that_runs_out_frees_that_job_alone", NO_HARM, frees_one_job),
    ("pause_spares_a_neighbour_that_logs", NO_HARM, spares_a_logger),
    ("pause_for_disk_never_throttles", NO_HARM, never_throttles),
    ("pause_yields_to_a_suspension_in_its_first_instant", NO_HARM, yields_to_a_suspension),
    ("pause_holds_a_runaway_whose_walks_fail", &[PartitionFull], walks_fail),
];

fn frees_one_job(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "max_pause = '3s'")?;
    stage.promises.lowest.disk = 0;
    let first = stage.start(&Spec::new("first", "wait append:3 work"))?;
    let second = stage.start(&Spec::new("second", "wait append"))?;
    leave_free(&stage, 14)?;
    stage.ask_until("the partition is short", || has_event("alarm", "outside the jobs"))?;
    first.go();
    stage.while_running(&first, "is paused", || first.is_paused())?;
    stage.while_running(&first, "is let go", || first.rounds() > 0 && !first.is_paused())?;

    stage.signal_watchdog(Signal::SIGSTOP)?;
    second.go();
    stage.while_running(&second, "is stopped", || second.is_stopped())?;
    // The probes give two graces, one for a batch and one for a held call, each of a quarter of the
    // 14 MiB. A job that counted as slowed would leave 2 MiB, and a freed one nothing.
    let left = stage.headroom()?.disk;
    ensure!(left > 3 * MIB, "the second job was stopped late, with {left} bytes left");
    fs::remove_file(BALLAST)?;
    stage.signal_watchdog(Signal::SIGCONT)?;
    stage.finishes(&first)?;
    ensure!(first.pauses() == 1, "the first job was paused {} times", first.pauses());
    Ok(())
}

/// While a job waits, XFS's loans are taken back five times a second. With 41 to 50 MiB free, the
/// logger at once gets a new one of 32 MiB, which would leave only the floor.
fn spares_a_logger(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    stage.promises.lowest.disk = 32 * MIB;
    let logger = stage.start(&Spec::new("logger", "append:100 wait work-logging").disk(200))?;
    let waiting = stage.start(&large_caller("waiting"))?;
    leave_free(&stage, 50)?;
    stage.pass(Duration::from_secs(2))?;
    waiting.go();
    stage.while_running(&waiting, "is paused", || waiting.is_paused())?;
    logger.go();
    let start = Instant::now();
    stage.until("it has logged for a while", |stage| {
        if stage.headroom()?.disk < 44 * MIB {
            sh(&format!("truncate --size -5M {BALLAST}"))?;
        }
        Ok(start.elapsed() > Duration::from_secs(15))
    })?;
    stage.finishes_untouched(&logger)?;
    fs::remove_file(BALLAST)?;
    stage.finishes(&waiting)
}

/// One process waits at the gate for disk, while another is inside a long `mlock`, which goes on in
/// spite of the freeze.
fn never_throttles(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    take_the_cpu_controller_away()?;
    let line = "workload mlock:1300 work & workload fallocate:300 work; wait $!";
    let job = stage.start(&Spec::shell("job", line).memory(1400).disk(350))?;
    let cgroup = job.cgroup()?;
    let memory = || number(&cgroup.join("memory.current")).unwrap_or_default() / MIB;
    leave_free(&stage, 200)?;
    stage.pass(Duration::from_secs(2))?;
    stage.signal_watchdog(Signal::SIGSTOP)?;
    job.go();
    stage.while_running(&job, "is inside both calls", || job.is_stopped() && memory() > 30)?;
    stage.signal_watchdog(Signal::SIGCONT)?;
    stage.while_running(&job, "is to be frozen", || is_set_to_freeze(&cgroup))?;

    let at_the_freeze = memory();
    ensure!(at_the_freeze < 1000, "the call had all but ended, with {at_the_freeze} MiB");
    stage.until("the long call has ended", |_| {
        let limit = fs::read_to_string(cgroup.join("memory.high"))?;
        ensure!(limit.trim() == "max", "the job was throttled at {} MiB", memory());
        Ok(job.is_frozen())
    })?;
    ensure!(memory() >= 1300, "the job got only {} MiB", memory());
    fs::remove_file(BALLAST)?;
    stage.finishes(&job)
}

fn is_set_to_freeze(cgroup: &Path) -> bool {
    number(&cgroup.join("cgroup.freeze")) == Some(1)
}

fn yields_to_a_suspension(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    take_the_cpu_controller_away()?;
    let (suspended, other) =
        (stage.start(&large_caller("suspended"))?, stage.start(&large_caller("other"))?);
    let freeze_file = suspended.cgroup()?.join("cgroup.freeze");
    let daemon = stage.watchdog.as_ref().context("no daemon")?.pid();
    sh(&format!("taskset --pid 1 {daemon}"))?;
    let suspension = suspend_after_the_next_write(freeze_file.clone())?;
    leave_free(&stage, 200)?;
    stage.pass(Duration::from_secs(2))?;
    for job in [&suspended, &other] {
        job.go();
        stage.while_running(job, "is frozen", || job.is_frozen())?;
    }
    suspension.join().ok().context("the suspension panicked")??;

    // The watchdog's own write to the other job's file must not pass for a suspension.
    fs::remove_file(BALLAST)?;
    stage.ask_until("both pauses have ended", || Ok(watchdog::events("resume")?.len() == 2))?;
    stage.finishes(&other)?;
    sh("condor-watchdog release")?;
    ensure!(
        suspended.is_frozen() && suspended.rounds() == 0,
        "the watchdog thawed a suspended job"
    );
    fs::write(freeze_file, "0")?;
    stage.finishes(&suspended)
}

/// Suspends a job as HTCondor does. With a real-time priority on the daemon's core, that happens
/// before the daemon's own write has returned.
fn suspend_after_the_next_write(freeze_file: PathBuf) -> Result<JoinHandle<Result<()>>> {
    let inotify = Inotify::init(InitFlags::IN_CLOEXEC)?;
    inotify.add_watch(&freeze_file, AddWatchFlags::IN_MODIFY)?;
    let (tell_id, id) = mpsc::channel();
    let suspension = thread::spawn(move || {
        tell_id.send(nix::unistd::gettid())?;
        inotify.read_events()?;
        Ok(fs::write(freeze_file, "1")?)
    });
    let id = id.recv()?;
    sh(&format!("taskset --pid 1 {id}; chrt --fifo --pid 50 {id}"))?;
    Ok(suspension)
}

/// A walk follows no symlink, so it fails while the scratch directory is one.
fn walks_fail(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.per_core = '100M'")?;
    // It has a ration, and creeps by another.
    stage.promises.lowest.disk = DISK_RESERVE - 2 * DISK_RATION - 4 * MIB;
    let honest = stage.start(&Disk.large_honest())?;
    let runaway = stage.start(&Spec::new("runaway", "append:1 wait append:5 wait append"))?;
    sh(&format!("cd {EXECUTE}; mv runaway moved; ln -s moved runaway"))?;
    runaway.go();
    stage.ask_until("status says why", || watchdog::has_problem("cannot be read whole"))?;
    ensure!(stage.outcome(&runaway).is_none(), "it was preempted with no figure");

    runaway.go();
    stage.is_held(&runaway, 104, &["could not be found in its files"])?;
    sh(&format!("cd {EXECUTE}; rm -rf runaway moved"))?;
    stage.finishes_untouched(&honest)
}
