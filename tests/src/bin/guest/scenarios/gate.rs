//! One large call is stopped before it takes anything, and then runs as if nothing had happened.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use watchdog_tests::MIB;

use super::Scenario;
use super::health::check_says;
use super::runaway::Resource;
use crate::harm::Harm::{MemoryExhausted, OffenderRanOn, PartitionFull};
use crate::harm::NO_HARM;
use crate::machine::{EXECUTE, LOGS, Machine, sh};
use crate::stage::{Spec, Stage, watchdog};

pub const ALL: &[Scenario] = &[
    ("gate_restarts_fallocate", &[PartitionFull], |it| {
        restarts(it, Resource::Disk, "fallocate:600")
    }),
    ("gate_restarts_write", &[PartitionFull], |it| {
        restarts(it, Resource::Disk, "write-at-once:600")
    }),
    ("gate_restarts_map_populate", &[MemoryExhausted], |it| {
        restarts(it, Resource::Memory, "populate:1200")
    }),
    ("gate_restarts_map_locked", &[MemoryExhausted], |it| {
        restarts(it, Resource::Memory, "map-locked:1200")
    }),
    ("gate_fails_a_call_that_cannot_fit", &[PartitionFull], cannot_fit),
    ("gate_reads_pass_no_hook_with_error_injection", NO_HARM, where_it_is),
    ("gate_reads_each_kind_of_write", &[OffenderRanOn], each_kind_of_write),
    ("gate_reads_each_kind_of_allocation", &[OffenderRanOn], each_kind_of_allocation),
    ("gate_reads_through_an_overlay", &[OffenderRanOn], through_an_overlay),
    ("gate_can_be_switched_off", &[PartitionFull], switched_off),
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

/// Let through, the call would take all that there is before it failed.
fn cannot_fit(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "max_pause = '3s'")?;
    let steps = "wait attempt-fallocate:5000 work";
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

/// The daemon falls back on the permission check, so no other scenario would miss the cheaper place.
fn where_it_is(machine: &mut Machine) -> Result<()> {
    let _stage = Stage::plain(machine, "")?;
    let has_error_injection =
        fs::read_to_string("/proc/kallsyms")?.contains(" within_error_injection_list\n");
    let phrase = if has_error_injection { "reads pass no hook" } else { "every read passes it" };
    check_says(
        &format!("condor-watchdog check --config {LOGS}/config.toml"),
        0,
        &["takes every probe", phrase],
    )
}

/// Only with the right position is the overwrite let through and the append held.
fn each_kind_of_write(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.job_limit = '100M'")?;
    let wide = ["write", "pwrite", "append", "writev", "pwritev", "pwritev2"];
    let narrow = ["write32", "pwrite32", "writev32", "pwritev32", "pwritev2-as32"];
    for call in wide.into_iter().chain(narrow) {
        let overwrites = "overwrite-at-once overwrite32-at-once";
        let steps = format!("{call}-at-once:60 {overwrites} wait {call}-at-once:50 work");
        let job = stage.start(&Spec::new(call, &steps))?;
        ensure!(job.pauses() == 0, "{call}: it was paused within its limit");
        job.go();
        stage.is_held(&job, 104, &["job used 60", "asked for 50 MiB more at once"])?;
    }
    Ok(())
}

fn each_kind_of_allocation(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.job_limit = '100M'")?;
    for call in ["fallocate", "fallocate32", "ioctl", "ioctl32"] {
        let steps = format!("fallocate-at-once:30 wait {call}-at-once:30 {call}-at-once:120 work");
        let job = stage.start(&Spec::new(call, &steps))?;
        job.go();
        stage.is_held(&job, 104, &["job used 60", " MiB more at once"])?;
    }
    Ok(())
}

fn through_an_overlay(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.job_limit = '100M'")?;
    const MERGED: &str = "/run/merged";
    sh(&format!("modprobe overlay; mkdir -p {MERGED}"))?;
    for call in ["write", "writev", "fallocate"] {
        let layers = format!("{EXECUTE}/{call}");
        let line =
            format!("cd {MERGED}; exec workload {call}-at-once:60 wait {call}-at-once:50 work");
        let job = stage.start(&Spec::shell(call, &line))?;
        sh(&format!(
            "cd {layers}; mkdir -m 777 lower upper work
             mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none {MERGED}"
        ))?;
        job.go();
        stage.while_running(&job, "has made its first call", || job.is_waiting())?;
        // A walk during that call has found only a part of it.
        stage.pass(Duration::from_secs(2))?;
        job.go();
        let outcome = stage.is_held(&job, 104, &["job used 60", "asked for 50 MiB more at once"]);
        sh(&format!("umount --lazy {MERGED}")).and(outcome)?;
    }
    Ok(())
}

fn switched_off(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "gate = false\ndisk.job_limit = '100M'")?;
    let writer = stage.start(&Spec::new("writer", "wait append"))?;
    writer.go();
    stage.is_held(&writer, 104, &["job used 10"])?;
    let allocator = stage.start(&Spec::new("allocator", "wait fallocate:300 work"))?;
    allocator.go();
    // The walk may come before the call has ended.
    stage.is_held(&allocator, 104, &["Largest file: allocated, "])?;
    let status = watchdog::status()?;
    ensure!(status["gate"] == false && status["gate_switched_off"] == true, "status is {status}");
    let phrases = ["advice  The gate is switched off", "and brake, freeze and resume work"];
    let check = format!("condor-watchdog check --config {LOGS}/config.toml");
    check_says(&check, 0, &phrases)?;

    sh(&format!("sed -i /^gate/d {LOGS}/config.toml"))?;
    check_says(&check, 0, &["started with another setting of gate"])?;
    stage.signal_watchdog(Signal::SIGHUP)?;
    stage.ask_until("the reload is refused", || {
        Ok(watchdog::status()?.to_string().contains("a change to gate takes a restart"))
    })
}
