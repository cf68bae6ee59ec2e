//! A verdict arrives whatever state the startd is in, and nobody else's does.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::ads::LaterFile;
use crate::machine::{DROP_IN, Machine, sh};
use crate::scenarios::runaway::Resource::Disk;
use crate::stage::condor::slot_ads;
use crate::stage::watchdog::has_problem;
use crate::stage::{Job, Kind, Setup, Spec, Stage};

/// Its name would be a macro, were it not kept as text in HTCondor's configuration.
const OFFENDER: &str =
    "head -c 2M /dev/zero > '$(FULL_HOSTNAME)'; exec /usr/local/bin/workload wait fallocate:2048";

fn two_jobs(stage: &mut Stage) -> Result<(Job, Job)> {
    fs::write("/usr/local/bin/offender.sh", OFFENDER)?;
    let honest = stage.submit(&Spec::new("honest", "work"))?;
    let offender =
        stage.start(&Spec::new("offender", "exec /bin/sh /usr/local/bin/offender.sh"))?;
    stage.ready(&honest).map(|()| (honest, offender))
}

fn is_held(stage: &mut Stage, offender: &Job) -> Result<()> {
    let start = Instant::now();
    offender.go();
    Disk.is_held(stage, offender, &["Largest file: $(FULL_HOSTNAME), "])?;
    stage.note(format!("held after {} s", start.elapsed().as_secs()));
    Ok(())
}

pub fn holds_after(machine: &mut Machine, command: &str) -> Result<()> {
    let outcome = (|| {
        let mut stage = Stage::condor(machine)?;
        let (honest, offender) = two_jobs(&mut stage)?;
        sh(command)?;
        stage.ask_until("the jobs retire", || {
            Ok(slot_ads("Activity")?.matches("Retiring").count() >= 2)
        })?;
        is_held(&mut stage, &offender)?;
        stage.finishes_untouched(&honest)
    })();
    machine.stop_pool().and(outcome)
}

/// As anyone with WRITE access can. Afterwards the job still runs, and another starts.
fn forgery_does_nothing(stage: &mut Stage, victim: &Job) -> Result<()> {
    let runs = slot_ads("'strcat(GlobalJobId, \"/\", JobStart)'")?;
    let run =
        runs.lines().find(|run| run.contains(&format!("#{}#", victim.id))).unwrap_or_default();
    ensure!(!run.is_empty(), "no slot names the job: {runs}");
    let forged = format!(
        "WatchdogJob = \"{run}\"\nWatchdogHold = true\nWatchdogPressure = true\n\
         WatchdogHeartbeat = time()\nForged = true\n"
    );
    fs::write("/tmp/forged.ad", forged)?;
    sh("condor_update_machine_ad /tmp/forged.ad")?;
    stage.ask_until("the startd has it", || Ok(slot_ads("Forged")?.contains("true")))?;
    stage.deadline = Duration::from_secs(90);
    let next = stage.submit(&Spec::new("next", "work"))?;
    stage.while_running(victim, "sees the next job start", || next.is_ready())?;
    stage.pass(Duration::from_secs(6))?;
    stage.while_running(victim, "runs on", || true)?;
    stage.finishes_untouched(&next)
}

pub fn own_cron_list(machine: &mut Machine) -> Result<()> {
    let outcome = (|| {
        let mut stage = Stage::condor(machine)?;
        let (honest, offender) = two_jobs(&mut stage)?;
        let _later = LaterFile::new("STARTD_CRON_JOBLIST = HEALTH")?;
        stage.ask_until("status says so", || has_problem("not running the relay"))?;
        forgery_does_nothing(&mut stage, &honest)?;
        is_held(&mut stage, &offender)?;
        stage.finishes_untouched(&honest)
    })();
    // The startd keeps a forged attribute for as long as it runs.
    machine.stop_pool().and(outcome)
}

/// The package has been removed, and a drop-in that was saved by hand has stayed.
pub fn missing_relay(machine: &mut Machine) -> Result<()> {
    let drop_in = sh("condor-watchdog condor-config")?.replace("/mnt/condor-watchdog", "/removed");
    let setup = Setup {
        kind: Kind::Condor,
        drop_in: Some(&drop_in),
        starts_no_daemon: true,
        ..Setup::default()
    };
    let mut stage = Stage::new(machine, &setup)?;
    sh(&format!("grep -q /removed {DROP_IN}"))?;
    let honest = stage.start(&Spec::new("honest", "work"))?;
    forgery_does_nothing(&mut stage, &honest)?;
    stage.finishes_untouched(&honest)
}

/// Its load is all that the startd allows its cron jobs by default.
pub fn cron_job_runs(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let _later = LaterFile::new(
        "STARTD_CRON_JOBLIST = $(STARTD_CRON_JOBLIST) HEALTH
         STARTD_CRON_HEALTH_EXECUTABLE = /usr/bin/date
         STARTD_CRON_HEALTH_ARGS = +HealthChecked=%s
         STARTD_CRON_HEALTH_PERIOD = 2s
         STARTD_CRON_HEALTH_JOB_LOAD = 0.1",
    )?;
    stage.deadline = Duration::from_secs(40);
    let checked = || anyhow::Ok(slot_ads("HealthChecked")?.parse::<u64>().ok());
    stage.ask_until("the site's cron job has run", || Ok(checked()?.is_some()))?;
    let first = checked()?;
    stage.ask_until("it has run again", || Ok(checked()? > first))
}
