//! The probes outlive their daemon, and the next one takes over whatever state it finds.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

use super::Scenario;
use super::pausing::{BALLAST, waits_at_the_gate};
use super::runaway::Resource::{Disk, Memory};
use super::runaway::canary_is_caught;
use crate::harm::NO_HARM;
use crate::machine::{Machine, sh};
use crate::stage::watchdog::{STATE, has_event};
use crate::stage::{PARENT, Spec, Stage};

pub const ALL: &[Scenario] = &[
    ("restart_leaves_no_gap", NO_HARM, no_gap),
    ("restart_sets_damaged_state_aside", NO_HARM, |it| damaged_state(it, true)),
    ("release_sets_damaged_state_aside", NO_HARM, |it| damaged_state(it, false)),
];

const RUN: &str = "/run/condor-watchdog";

/// Each runaway begins when there is no daemon, and the next one starts at the same time.
fn no_gap(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.per_core = '1M'")?;
    stage.promises.no_swap_at_all = true;
    let honest =
        Spec::new("honest", "hold:1200 fallocate:700 work-appending").memory(1300).disk(750);
    let honest = stage.start(&honest)?;
    let rounds = [
        (Signal::SIGUSR1, Disk, "append"),
        (Signal::SIGKILL, Memory, "hold"),
        (Signal::SIGKILL, Disk, "fallocate:2048"),
    ];
    for (round, (signal, resource, step)) in rounds.into_iter().enumerate() {
        let runaway =
            stage.start(&Spec::new(&format!("runaway{round}"), &format!("wait {step}")))?;
        stage.watchdog.take().context("no daemon")?.end_with(signal)?;
        runaway.go();
        stage.launch_watchdog()?;
        resource.is_held(&mut stage, &runaway, &[])?;
        stage.until_guarding()?;
        let swap_limit = fs::read_to_string(format!("{PARENT}/memory.swap.max"))?;
        ensure!(swap_limit.trim() == "0", "the ban on swap was lifted");
    }
    stage.finishes_untouched(&honest)?;
    stage.watchdog = None;
    let pins = sh("ls /sys/fs/bpf/condor-watchdog")?;
    ensure!(pins == "stops_v1", "a stop for good has left {pins}");
    Ok(())
}

fn damaged_state(machine: &mut Machine, by_restart: bool) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    canary_is_caught(&mut stage)?;
    sh("condor-watchdog disarm --for 1s")?;
    stage.until_guarding()?;
    let paused = waits_at_the_gate(&mut stage)?;
    stage.watchdog.take().context("no daemon")?.crash()?;
    sh(&format!(
        "rm {BALLAST}; sync
         echo '{{\"since\": 1' > {STATE}/disarmed.json
         find {RUN} {STATE} -type f -size +0 -exec truncate -s -3 {{}} +
         echo hello > {RUN}/changes/notes.json; mkdir {RUN}/changes/7-cgroup.freeze.json
         echo hello > {RUN}/explanations/notes.json"
    ))?;
    stage.deadline = Duration::from_secs(30);
    if by_restart {
        stage.start_watchdog()?;
        for file in ["cpu.max.json", "notes.json", "verdicts.json", "disarmed.json"] {
            ensure!(has_event("alarm", &format!("{file}\" is damaged"))?, "no alarm names {file}");
        }
        stage.finishes(&paused)?;
        canary_is_caught(&mut stage)?;
        sh("condor-watchdog explain canary")?;
        stage.watchdog = None;
    } else {
        let printed = sh("condor-watchdog release 2>&1")?;
        ensure!(printed.contains("cpu.max.json\" is damaged"), "it printed {printed}");
        stage.finishes(&paused)?;
    }
    let swap_limit = fs::read_to_string(format!("{PARENT}/memory.swap.max"))?;
    ensure!(swap_limit.trim() == "max", "the ban on swap has outlived the daemon");
    ensure!(fs::read_to_string(format!("{RUN}/changes/notes.json.damaged"))? == "hello\n");
    sh(&format!("rm -rf {RUN}/changes/* {RUN}/verdicts.json*")).map(drop)
}
