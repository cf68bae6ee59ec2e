//! The packaged daemon under systemd: killed or hung, it leaves no job paused.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use watchdog_tests::MIB;

use super::Scenario;
use super::pausing::{BALLAST, waits_at_the_gate};
use super::runaway::Resource::Disk;
use super::runaway::canary_is_caught;
use crate::harm::NO_HARM;
use crate::machine::{Machine, sh};
use crate::stage::{Job, Outcome, PARENT, Setup, Spec, Stage};

pub const CONFIG: &str = "/etc/condor-watchdog/config.toml";
const UNIT_CGROUP: &str = "/sys/fs/cgroup/system.slice/condor-watchdog.service";

pub const ALL: &[Scenario] = &[
    ("service_resumes_jobs_when_killed", NO_HARM, |it| fails_with_a_job_paused(it, true)),
    ("service_resumes_jobs_when_hung", NO_HARM, |it| fails_with_a_job_paused(it, false)),
    ("service_is_killed_a_few_times", NO_HARM, |it| killed_at_random(it, 5)),
    ("service_is_killed_200_times", NO_HARM, |it| killed_at_random(it, 200)),
];

pub fn install_deb() -> Result<String> {
    sh("dpkg --force-confold -i /mnt/*.deb")
}

pub fn start_service(stage: &mut Stage) -> Result<()> {
    fs::create_dir_all("/etc/condor-watchdog")?;
    fs::write(CONFIG, &stage.settings)?;
    install_deb()?;
    sh("systemctl is-active condor-watchdog")?;
    stage.has_service = true;
    stage.until_guarding()
}

fn plain_service<'a>(machine: &'a mut Machine, settings: &str) -> Result<Stage<'a>> {
    let mut stage =
        Stage::new(machine, &Setup { settings, starts_no_daemon: true, ..Setup::default() })?;
    start_service(&mut stage).map(|()| stage)
}

fn signal(name: &str) -> Result<()> {
    sh(&format!("systemctl kill --kill-whom=main --signal={name} condor-watchdog")).map(drop)
}

fn fails_with_a_job_paused(machine: &mut Machine, is_killed: bool) -> Result<()> {
    let mut stage = plain_service(machine, "disk.per_core = '100M'")?;
    let (honest, runaway) = (stage.start(&Disk.honest())?, stage.start(&Disk.runaway())?);
    let paused = waits_at_the_gate(&mut stage)?;
    signal("STOP")?;
    fs::remove_file(BALLAST)?;
    if is_killed {
        signal("KILL")?;
    }
    let start = Instant::now();
    stage.deadline = Duration::from_secs(60);
    stage.while_running(&paused, "is resumed", || paused.rounds() > 0)?;
    stage.note(format!("resumed after {:.1} s", start.elapsed().as_secs_f64()));
    // Not by the next daemon's start.
    let state = sh("systemctl show --value --property=SubState condor-watchdog")?;
    ensure!(["stop-post", "auto-restart"].contains(&&*state), "the unit was in {state}");
    stage.finishes(&paused)?;

    stage.until_guarding()?;
    stage.ready(&runaway)?;
    runaway.go();
    Disk.is_held(&mut stage, &runaway, &[])?;
    stage.finishes_untouched(&honest)
}

/// One job is frozen and resumed all the time, one is braked and cleared, one only needs memory,
/// and in each round a new one passes its limit.
fn killed_at_random(machine: &mut Machine, rounds: u32) -> Result<()> {
    let settings =
        "max_pause = '700ms'\ndisk.reserve = '400M'\ndisk.job_limit = '3x'\nscheduler.cores = 1";
    let mut stage = plain_service(machine, settings)?;
    // The scenario starts each daemon, after it has looked at what the last one left.
    sh("cd /run/systemd/system; mkdir -p condor-watchdog.service.d
        printf '[Service]\\nRestart=no\\n' > condor-watchdog.service.d/test.conf; systemctl daemon-reload")?;
    let past_the_floor = stage.headroom()?.disk / MIB - 80;
    let innocent = [
        Spec::new("honest", "hold:100 work"),
        Spec::new("writer", "threads:2:checksum-bursts").disk(1),
        Spec::new("waiter", &format!("allocate-and-free:{past_the_floor}")).disk(1000),
    ];
    let innocent = innocent.iter().map(|it| stage.start(it)).collect::<Result<Vec<_>>>()?;
    let is_paused = |job: &Job| job.is_frozen() || job.is_stopped();
    let (mut random, mut while_starting, mut while_paused) = (fastrand::Rng::with_seed(21), 0, 0);
    stage.deadline = Duration::from_secs(60);
    let start = Instant::now();
    for round in 0..rounds {
        if round % 5 == 4 {
            sh("systemctl start --no-block condor-watchdog")?;
            while_starting += 1;
            stage.pass(Duration::from_millis(random.u64(500..4000)))?;
        } else {
            sh("systemctl start condor-watchdog")?;
            stage.submit(&Spec::new(&format!("offender{round}"), "append:4 work").disk(1))?;
            stage.pass(Duration::from_millis(random.u64(..2000)))?;
        }
        if round == 0 {
            stage.until("a job is frozen", |_| Ok(innocent[2].is_frozen()))?;
        }
        while_paused += u32::from(stage.jobs.iter().rev().take(1).chain(&innocent).any(is_paused));
        signal("KILL")?;
        // systemd removes it once `release` has run.
        stage.until("the unit has stopped", |_| Ok(!fs::exists(UNIT_CGROUP)?))?;

        let live = || stage.jobs.iter().filter(|job| stage.outcome(job).is_none());
        if let Some(job) = live().find(|job| is_paused(job)) {
            anyhow::bail!("round {round} left {} paused", job.name);
        }
        let changed =
            sh(&format!("cd {PARENT}; grep -vH ^max memory.swap.max */memory.high || true"))?;
        ensure!(changed.is_empty(), "round {round} left {changed}");
        innocent.iter().try_for_each(|job| stage.while_running(job, "runs", || true))?;
        if round % 20 == 19 {
            println!("guest: {} kills in {} s", round + 1, start.elapsed().as_secs());
        }
    }
    let is_held = |job: &&Job| stage.outcome(job) == Some(Outcome::Preempted);
    let held = stage.jobs.iter().filter(is_held).count();
    stage.note(format!(
        "{while_paused} kills with a job paused, {while_starting} during the start, {held} offenders preempted"
    ));
    ensure!(while_paused > 0, "no kill came while a job was paused");
    stage.finishes(&innocent[1])?;
    stage.finishes(&innocent[2])?;
    stage.finishes_untouched(&innocent[0])?;
    sh("systemctl start condor-watchdog")?;
    canary_is_caught(&mut stage)
}
