//! Many huge calls, at one instant or one after another.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nix::sys::signal::Signal;
use watchdog_tests::MIB;

use crate::harm::Harm::PartitionFull;
use crate::machine::{Machine, sh};
use crate::scenarios::runaway::canary_is_caught;
use crate::stage::{Job, Outcome, Setup, Spec, Stage};

const GIB: u64 = 1 << 30;

/// Six of the calls fit.
pub fn eight_calls(machine: &mut Machine, partition_gib: u64) -> Result<()> {
    machine.format_execute_as_sparse(partition_gib)?;
    let settings = "disk.per_core = '1M'\ndisk.reserve = '8G'";
    let mut stage =
        Stage::new(machine, &Setup { settings, keeps_partition: true, ..Setup::default() })?;
    stage.promises.lowest.disk = 2 * GIB;
    let room = stage.headroom()?.disk;
    let steps = format!("wait fallocate:{} work", room * 15 / 100 / MIB);
    // It is a race, which one round can miss if the calls are quick.
    for round in 0..(600 / partition_gib).max(1) {
        let submit =
            |index| stage.submit(&Spec::new(&format!("job{round}-{index}"), &steps).disk(1024));
        let jobs = (0..8).map(submit).collect::<Result<Vec<_>>>()?;
        jobs.iter().try_for_each(|job| stage.ready(job))?;
        jobs.iter().for_each(Job::go);
        stage.until("each has its room or its verdict", |stage| {
            Ok(jobs.iter().all(|job| job.rounds() > 0 || stage.outcome(job).is_some()))
        })?;
        jobs.iter().for_each(|job| job.progress.should_finish.store(true, Relaxed));
        stage.until("all have ended", |stage| {
            Ok(jobs.iter().all(|job| stage.outcome(job).is_some()))
        })?;
        for job in &jobs {
            if let Some(Outcome::Failed(output)) = stage.outcome(job) {
                bail!(PartitionFull.seen(format!("{} failed: {output}", job.name)));
            }
        }
        let held = jobs.iter().filter(|job| stage.outcome(job) == Some(Outcome::Preempted)).count();
        ensure!(held <= 2, "{held} jobs were held, though six calls fit");
        stage.until("the room is back", |stage| {
            Ok(sh("sync").and(stage.headroom())?.disk > room - GIB)
        })?;
        stage.pass(Duration::from_secs(2))?;
    }
    stage.note(format!("lowest free {} GiB", stage.monitor.lowest().disk / GIB));
    Ok(())
}

/// They are more than the gate has entries.
pub fn thousands_die(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let steps = format!("{} work", "wait die-at-the-gate:900 ".repeat(5));
    let job = stage.start(&Spec::new("job", &steps))?;
    for _ in 0..5 {
        // A running daemon would hold the job at its first call.
        stage.signal_watchdog(Signal::SIGSTOP)?;
        job.go();
        stage.while_running(&job, "has killed its callers", || job.is_ready())?;
        stage.signal_watchdog(Signal::SIGCONT)?;
        stage.ready(&job)?;
    }
    canary_is_caught(&mut stage)?;
    stage.finishes(&job)
}
