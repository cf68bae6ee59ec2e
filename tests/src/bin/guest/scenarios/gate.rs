//! One large call is stopped before it takes anything, and then runs as if nothing had happened.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use watchdog_tests::MIB;

use super::Scenario;
use super::runaway::Resource;
use crate::machine::{Machine, sh};
use crate::stage::{Spec, Stage};

pub const ALL: &[Scenario] = &[
    ("gate_restarts_fallocate", |it| restarts(it, Resource::Disk, "fallocate:600")),
    ("gate_restarts_write", |it| restarts(it, Resource::Disk, "write-at-once:600")),
    ("gate_restarts_map_populate", |it| restarts(it, Resource::Memory, "populate:1200")),
    ("gate_leaves_the_answer_to_the_kernel", kernels_own_answer),
];

/// Room is made while the daemon is stopped, so the kernel's budget is too small for the call, but
/// the measurement that follows clears it.
fn restarts(machine: &mut Machine, resource: Resource, call: &str) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let ballast = if resource == Resource::Disk { "/scratch/ballast" } else { "/dev/shm/ballast" };
    let room = |stage: &Stage| {
        stage.headroom().map(|it| if resource == Resource::Disk { it.disk } else { it.memory })
    };
    sh(&format!("fallocate -l {} {ballast}", room(&stage)? - 500 * MIB))?;
    let job = stage.start(&Spec::new("job", &format!("wait {call} work")))?;
    stage.pass(Duration::from_secs(2))?;
    stage.signal_watchdog(Signal::SIGSTOP)?;
    let before = room(&stage)?;
    job.go();
    stage.while_running(&job, "is stopped", || job.is_stopped())?;
    let taken = before.saturating_sub(room(&stage)?);
    ensure!(taken < 8 * MIB, "the call took {} MiB before it was stopped", taken / MIB);

    fs::remove_file(ballast)?;
    stage
        .until("the room is back", |stage| Ok(sh("sync").and(room(stage))? > before + 200 * MIB))?;
    let before = room(&stage)?;
    stage.signal_watchdog(Signal::SIGCONT)?;
    stage.while_running(&job, "has made its call", || job.rounds() > 0)?;
    ensure!(
        before.saturating_sub(room(&stage)?) > 500 * MIB,
        "the call did not get what it asked for"
    );
    ensure!(job.pauses() == 1, "it was paused {} times", job.pauses());
    stage.finishes(&job)
}

fn kernels_own_answer(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "max_pause = '3s'")?;
    // ext4 takes all that there is before it gives up.
    stage.promises.lowest.disk = 0;
    let steps = "wait attempt-fallocate:5000 remove:allocated work";
    let job = stage.start(&Spec::new("job", steps).disk(10_000))?;
    let asked = Instant::now();
    job.go();
    stage.while_running(&job, "has its answer", || job.rounds() > 0)?;
    let answer = Errno::from_raw(job.progress.errno.load(Relaxed));
    ensure!(answer == Errno::ENOSPC, "the answer was {answer}");
    ensure!(
        job.pauses() > 0 && asked.elapsed() >= Duration::from_secs(3),
        "the call did not wait for room"
    );
    stage.finishes(&job)
}
