//! The rarer ways to add blocks to a file are each braked with the daemon stopped, or measured.

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use watchdog_tests::MIB;

use crate::machine::{EXECUTE, Machine, sh};
use crate::stage::{DISK_RESERVE, Outcome, Spec, Stage};

const WAYS: [&str; 7] = [
    "append-by-call-flag",
    "preallocate-backwards",
    "zero-ranges",
    "write-backwards",
    "write-cached-holes",
    "send-file",
    "write-nameless",
];

pub fn each_is_braked(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.per_core = '1M'")?;
    let size = stage.headroom()?.disk / MIB - 160;
    let honest = stage.start(&Spec::new("honest", &format!("fallocate:{size} work")).disk(size))?;
    for way in WAYS {
        let mut try_it = || {
            stage.until("there is room", |stage| {
                Ok(sh("sync").and(stage.headroom())?.disk > 150 * MIB)
            })?;
            let runaway = stage.start(&Spec::new(way, &format!("wait {way} work")))?;
            stage.signal_watchdog(Signal::SIGSTOP)?;
            runaway.go();
            stage.while_running(&runaway, "is stopped", || runaway.is_stopped())?;
            let left = stage.headroom()?.disk;
            ensure!(left >= DISK_RESERVE - 4 * MIB, "it was stopped with {} MiB left", left / MIB);
            stage.signal_watchdog(Signal::SIGCONT)?;
            stage.is_held(&runaway, 104, &[]).map(drop)
        };
        try_it().context(way)?;
    }
    stage.finishes_untouched(&honest)
}

/// With the daemon running. It notes how little each way leaves, for docs/limits.md.
pub fn unbraked(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.per_core = '1M'")?;
    stage.promises.lowest.disk = 0;
    let size = stage.headroom()?.disk / MIB - 100;
    let honest = stage.start(&Spec::new("honest", &format!("fallocate:{size} work")).disk(size))?;
    for (way, steps) in
        [("cached-holes", "wait write-cached-holes-of:input"), ("core", "hold:300 wait dump-core")]
    {
        stage.until("there is room", |stage| {
            Ok(sh("sync").and(stage.headroom())?.disk > 90 * MIB)
        })?;
        let runaway = stage.start(&Spec::new(way, steps).memory(400).disk(5))?;
        sh(&format!("cd {EXECUTE}/{way}; truncate -s 4G input; chown alice input"))?;
        runaway.go();
        let mut lowest = u64::MAX;
        stage.until(&format!("{way} ends"), |stage| {
            lowest = lowest.min(stage.headroom()?.disk);
            Ok(stage.outcome(&runaway).is_some())
        })?;
        let is_preempted = stage.outcome(&runaway) == Some(Outcome::Preempted);
        let end = if is_preempted { "preempted" } else { "failed" };
        stage.note(format!("{way}: {end} with {} MiB left", lowest / MIB));
    }
    stage.finishes(&honest)
}
