//! No tree takes many of the daemon's descriptors, or keeps its memory.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use procfs::process::Process;

use crate::machine::{Filesystem, Machine};
use crate::stage::{Setup, Spec, Stage, watchdog};

pub fn walks_are_bounded(machine: &mut Machine) -> Result<()> {
    let mkfs_options = if machine.filesystem == Filesystem::Ext4 { "-N 250000" } else { "" };
    let setup = Setup { settings: "disk.per_core = '900M'", mkfs_options, ..Setup::default() };
    let mut stage = Stage::new(machine, &setup)?;
    let daemon = Process::new(stage.watchdog.as_ref().context("no daemon")?.pid().as_raw())?;
    let resident_kib = || daemon.status()?.rssanon.context("no figure");
    let (descriptors_before, resident_before) = (daemon.fd_count()?, resident_kib()?);
    let mut most_descriptors = 0;
    for (name, step, inodes) in [
        ("deep", "descend-with-leaves:20000", 60_000),
        ("wide", "create-directories:140000", 140_000),
    ] {
        let job = stage.start(&Spec::new(name, &format!("wait {step} work")).disk(900))?;
        // After a walk of half the tree, the daemon would rest fifty times as long.
        stage.signal_watchdog(Signal::SIGSTOP)?;
        job.go();
        stage.while_running(&job, "has its tree", || job.rounds() > 0)?;
        stage.signal_watchdog(Signal::SIGCONT)?;
        let mut looks = 0;
        stage.until(&format!("all of {name} has been walked"), |_| {
            most_descriptors = daemon.fd_count()?.max(most_descriptors);
            looks += 1;
            let is_worth_asking = looks % 20 == 0;
            Ok(is_worth_asking
                && watchdog::job_status(name)?["inodes"]["used"].as_u64() >= Some(inodes))
        })?;
    }
    // The next walk may be under way already, so the least of several looks counts.
    let mut kept = u64::MAX;
    for _ in 0..10 {
        stage.pass(Duration::from_secs(1))?;
        kept = kept.min(resident_kib()?.saturating_sub(resident_before));
    }
    let more_descriptors = most_descriptors - descriptors_before;
    ensure!(more_descriptors <= 64, "a walk held {more_descriptors} descriptors");
    ensure!(kept <= 2048, "the daemon has kept {kept} KiB");
    stage.note(format!("{more_descriptors} descriptors; {kept} KiB kept"));
    Ok(())
}
