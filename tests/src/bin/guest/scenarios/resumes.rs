//! No job is left paused, whatever goes wrong with its resume.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

use super::Scenario;
use super::pausing::{BALLAST, waits_at_the_gate};
use super::runaway::canary_is_caught;
use super::slowing::take_the_cpu_controller_away;
use crate::harm::NO_HARM;
use crate::machine::{Machine, sh};
use crate::stage::Stage;
use crate::stage::watchdog::{self, has_event, has_problem};

pub const ALL: &[Scenario] = &[
    ("resume_outlasts_a_lack_of_descriptors", NO_HARM, |it| without_descriptors(it, false)),
    ("resume_outlasts_a_daemon_that_ends_without_any", NO_HARM, |it| without_descriptors(it, true)),
    ("resume_outlasts_a_want_of_threads", NO_HARM, without_threads),
    ("resume_of_a_slowed_job_is_tried_again", NO_HARM, |it| {
        is_tried_again(it, "cpu.max", "slowed")
    }),
    ("resume_of_a_frozen_job_is_tried_again", NO_HARM, |it| {
        is_tried_again(it, "cgroup.freeze", "frozen")
    }),
];

fn without_descriptors(machine: &mut Machine, is_restarted: bool) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let job = waits_at_the_gate(&mut stage)?;
    let daemon = stage.watchdog.as_ref().context("no daemon")?.pid();
    let usual = sh(&format!("prlimit --pid {daemon} --nofile --output SOFT --noheadings"))?;
    sh(&format!("prlimit --pid {daemon} --nofile=3:"))?;
    fs::remove_file(BALLAST)?;
    if is_restarted {
        stage.watchdog.take().context("no daemon")?.end_with(Signal::SIGTERM)?;
        stage.start_watchdog()?;
    } else {
        stage.pass(Duration::from_secs(3))?;
        sh(&format!("prlimit --pid {daemon} --nofile={}:", usual.trim()))?;
    }
    stage.deadline = Duration::from_secs(20);
    stage.while_running(&job, "is resumed", || job.rounds() > 0 && !job.is_paused())?;
    stage.until_guarding()?;
    let set_aside = sh("find /run/condor-watchdog /var/lib/condor-watchdog -name '*.damaged'")?;
    ensure!(set_aside.is_empty() && !has_event("alarm", "damaged")?, "it passed for damage");
    stage.finishes(&job)?;
    canary_is_caught(&mut stage)
}

/// To the daemon, `pids.max` looks the same as a node with no memory left for a stack.
fn without_threads(machine: &mut Machine) -> Result<()> {
    const CAGE: &str = "/sys/fs/cgroup/no-threads";
    let mut stage = Stage::plain(machine, "")?;
    let daemon = stage.watchdog.as_ref().context("no daemon")?.pid();
    sh(&format!(
        "echo +pids > /sys/fs/cgroup/cgroup.subtree_control; mkdir -p {CAGE}
         echo 0 > {CAGE}/pids.max; echo {daemon} > {CAGE}/cgroup.procs"
    ))?;
    // By then its idle threads have ended.
    stage.pass(Duration::from_secs(15))?;
    let job = waits_at_the_gate(&mut stage)?;
    fs::remove_file(BALLAST)?;
    stage.finishes(&job)?;
    canary_is_caught(&mut stage)
}

/// A read-only mount on the file makes each write to it fail.
fn is_tried_again(machine: &mut Machine, setting: &str, state: &str) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    if state == "frozen" {
        take_the_cpu_controller_away()?;
    }
    let job = waits_at_the_gate(&mut stage)?;
    let file = job.cgroup()?.join(setting);
    sh(&format!("mount --bind -o ro {file:?} {file:?}"))?;
    stage.deadline = Duration::from_secs(20);
    let mut meanwhile = || {
        fs::remove_file(BALLAST)?;
        stage.ask_until("an alarm tells of it", || has_event("alarm", "resume is tried again"))?;
        ensure!(has_problem(&format!("job waiting is still {state}"))?, "status does not say so");
        ensure!(watchdog::job_status(&job.id)?["state"] == state, "status shows another state");
        Ok(())
    };
    let outcome = meanwhile();
    sh(&format!("umount --lazy {file:?}")).and(outcome)?;
    stage.while_running(&job, "is resumed", || !job.is_paused())?;
    stage.until_guarding()?;
    stage.finishes(&job)
}
