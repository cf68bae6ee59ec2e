//! What a job makes is its use wherever it lies, and what a victim leaves behind is named.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use watchdog_tests::MIB;

use crate::harm::NotApplicable;
use crate::machine::{Filesystem, Machine, sh};
use crate::scenarios::runaway::Resource::{Disk, Memory};
use crate::stage::watchdog::{self, has_event};
use crate::stage::{Setup, Spec, Stage};

pub const SHARED: &str = "/scratch/tmp";
const SETTINGS: &str = "disk.per_core = '1M'";

pub fn make_shared_directory() -> Result<()> {
    sh(&format!("rm -rf {SHARED}; mkdir -m 1777 {SHARED}")).map(drop)
}

fn stage(machine: &mut Machine) -> Result<Stage<'_>> {
    let stage = Stage::plain(machine, SETTINGS)?;
    make_shared_directory().map(|()| stage)
}

/// Runs the command that the latest such alarm gives.
fn follow_the_alarm(naming: &str) -> Result<()> {
    let alarms = watchdog::events("alarm")?;
    let mut messages = alarms.iter().filter_map(|alarm| alarm["message"].as_str());
    let message = messages.rfind(|message| message.contains(naming));
    let message = message.with_context(|| format!("no alarm names {naming}: {alarms:?}"))?;
    sh(message.split('`').nth(1).context("the alarm has no command")?).map(drop)
}

pub fn shared_directory(machine: &mut Machine) -> Result<()> {
    let mut stage = stage(machine)?;
    let honest = stage.start(&Disk.large_honest())?;
    let over = stage.start(&Spec::new("over", "append:60 work"))?;
    // The second name is not fit to be pasted into a shell.
    for (round, name) in ["out", "o ut"].into_iter().enumerate() {
        let line = format!("exec dd if=/dev/zero of='{SHARED}/{name}' bs=128k");
        let runaway = stage.start(&Spec::shell(&format!("runaway{round}"), &line))?;
        runaway.go();
        Disk.is_held(&mut stage, &runaway, &[&format!("Largest file: {SHARED}/{name}, ")])?;
        stage.pass(Duration::from_secs(4))?;
        ensure!(fs::exists(format!("{SHARED}/{name}"))?, "the user's file was deleted");
        ensure!(has_event("alarm", "left behind")?, "the node stays short without a word");
        follow_the_alarm(name)?;
        stage.until("the room is back", |stage| {
            Ok(sh("sync").and(stage.headroom())?.disk > 150 * MIB)
        })?;
    }
    stage.finishes_untouched(&over)?;
    stage.finishes_untouched(&honest)
}

pub fn small_files(machine: &mut Machine) -> Result<()> {
    let line = format!("exec split -a 6 -b 64k /dev/zero {SHARED}/part");
    Disk.catches(&mut stage(machine)?, &Spec::shell("runaway", &line), &[SHARED])
}

/// The file is deleted, and has the overlay's device number.
pub fn overlay(machine: &mut Machine) -> Result<()> {
    if sh("uname -r")?.starts_with("5.10.") {
        bail!(NotApplicable("users cannot mount an overlay on this kernel"));
    }
    sh("modprobe overlay")?;
    let line = format!(
        "mkdir lower bound merged {SHARED}/upper {SHARED}/work
         exec unshare -Urm sh -ec '
             mount --bind {SHARED} bound
             mount -t overlay -o userxattr,lowerdir=lower,upperdir=bound/upper,workdir=bound/work none merged
             cd merged; exec workload write-deleted'"
    );
    Disk.catches(&mut stage(machine)?, &Spec::shell("runaway", &line), &["(deleted)"])
}

/// A neighbour makes more files than the probes can remember, while the runaway writes its second.
pub fn flood(machine: &mut Machine) -> Result<()> {
    let mkfs_options = if machine.filesystem == Filesystem::Ext4 { "-N 200000" } else { "" };
    let mut stage =
        Stage::new(machine, &Setup { settings: SETTINGS, mkfs_options, ..Setup::default() })?;
    make_shared_directory()?;
    let line = format!("cd {SHARED}; head -c 150M /dev/zero > first; exec workload wait append");
    let runaway = stage.start(&Spec::shell("runaway", &line))?;
    runaway.go();
    stage.while_running(&runaway, "has one file", || runaway.is_waiting())?;
    let line =
        format!("mkdir {SHARED}/many; cd {SHARED}/many; exec workload create-files:40000 work");
    let neighbour = stage.start(&Spec::shell("neighbour", &line).disk(500))?;
    neighbour.go();
    stage.while_running(&neighbour, "has its files", || neighbour.rounds() > 0)?;
    runaway.go();
    Disk.is_held(&mut stage, &runaway, &[])?;
    ensure!(
        has_event("alarm", &format!("{SHARED}/first (150 MiB)"))?,
        "its first file was forgotten"
    );
    stage.finishes_untouched(&neighbour)
}

/// Each job would be further over than the runaway ever is, if it were charged.
pub fn innocent(machine: &mut Machine) -> Result<()> {
    let mut stage = stage(machine)?;
    let lines = [
        ("starter", format!("umask 0; echo begun > {SHARED}/log")),
        ("appender", format!("head -c 500M /dev/zero >> {SHARED}/log")),
        (
            "tidy",
            format!("for n in 1 2; do head -c 250M /dev/zero > {SHARED}/t; rm {SHARED}/t; done"),
        ),
    ];
    let mut jobs = Vec::new();
    for (name, line) in lines {
        let job =
            stage.start(&Spec::shell(name, &format!("{line}; exec workload work")).disk(20))?;
        job.go();
        stage.while_running(&job, "has written", || job.rounds() > 0)?;
        jobs.push(job);
    }
    // Until then, the shortage would be put down to the log's growth.
    stage.pass(Duration::from_secs(61))?;
    let runaway = stage.start(&Disk.runaway())?;
    runaway.go();
    Disk.is_held(&mut stage, &runaway, &[])?;
    jobs.iter().try_for_each(|job| stage.finishes(job))
}

pub fn shared_memory(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let honest = stage.start(&Spec::new("honest", "hold:900 work").memory(1000))?;
    let over = stage.start(&Spec::new("over", "hold:150 work").memory(130))?;
    let segment = Spec::new("segment", "wait sysv-fill:1800");
    let file = Spec::shell("file", "exec dd if=/dev/zero of=/dev/shm/left bs=128k");
    let locked = Spec::new("locked", "wait sysv-fill-locked:1800");
    let line = "mkdir /dev/shm/in; exec dd if=/dev/zero of=/dev/shm/in/folder bs=128k";
    for (spec, name) in [
        (segment, "SysV segment"),
        (locked, "SysV segment"),
        (file, "/dev/shm/left"),
        (Spec::shell("folder", line), "/dev/shm/in/folder"),
    ] {
        let runaway = stage.start(&spec)?;
        runaway.go();
        Memory.is_held(&mut stage, &runaway, &[])?;
        stage.pass(Duration::from_secs(4))?;
        let before = stage.headroom()?.memory;
        follow_the_alarm(name)?;
        stage.until("the memory is back", |stage| {
            Ok(stage.headroom()?.memory > before + 100 * MIB)
        })?;
        stage.ask_until("the node is open", || {
            Ok(watchdog::status()?["resources"][0]["short"] == false)
        })?;
    }
    stage.finishes_untouched(&over)?;
    stage.finishes_untouched(&honest)
}
