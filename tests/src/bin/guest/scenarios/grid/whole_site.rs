//! One node runs a glidein, a Docker job, an Apptainer job and a job that checkpoints, and each runs away.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};

use super::containers::{self, Docker, IN_APPTAINER, IN_DOCKER, WITH_APPTAINER, WITH_DOCKER};
use super::{grace, inner_job, json, outcome_of, script};
use crate::machine::{DATA, LOGS, Machine, sh};
use crate::scenarios::runaway::Resource::{Disk, Memory};
use crate::stage::watchdog::{events, verdict_on};
use crate::stage::{Outcome, Spec, Stage};

pub fn every_kind(machine: &mut Machine) -> Result<()> {
    containers::install_apptainer()?;
    let settings = format!("{}\ndisk.per_core = '1M'\npilots.groups = ['group_cms']", grace::LIMIT);
    let mut stage =
        Stage::condor_with(machine, &format!("{WITH_DOCKER}{WITH_APPTAINER}"), &settings)?;
    let _docker = Docker::start(&stage)?;
    ensure!(sh("condor_status -af HasSIF")? == "true", "the startd cannot run Apptainer");
    let _pool = grace::with_the_access_points_rule(&stage)?;
    stage.until_guarding()?;
    let outcome = run_the_jobs(&mut stage);
    let _ = sh(&format!("cp -r /scratch/execute/*/scratch/log {DATA}/glidein-log {LOGS} || true"));
    outcome
}

fn run_the_jobs(stage: &mut Stage) -> Result<()> {
    let (steady, wild) = (inner_job("steady")?, inner_job("wild")?);
    let glidein = script("glidein", include_str!("glidein.sh"), &[])?.memory(256);
    let glidein = stage.submit(&glidein.submit("accounting_group = group_cms"))?;
    let docker = stage.submit(&Spec::new("docker", "wait append").submit(IN_DOCKER))?;
    let apptainer = stage.submit(&Spec::new("apptainer", "wait hold").submit(IN_APPTAINER))?;
    let checkpointing = stage.start(&grace::checkpointing("checkpointing", "0", "")?)?;
    containers::is_ready_in_its_container(stage, &docker)?;
    containers::is_ready_in_its_container(stage, &apptainer)?;
    stage.while_running(&glidein, "has both payloads", || steady.is_ready() && wild.is_ready())?;
    sh("condor-watchdog status")?;

    apptainer.go();
    checkpointing.go();
    Memory.is_held(stage, &apptainer, &["Largest process: workload"])?;
    grace::is_held_and_resumes(stage, &checkpointing)?;
    // Only now, as a shortage would end that grace.
    docker.go();
    Disk.is_held(stage, &docker, &["Largest file: output.log"])?;

    // The kernel counts the process twice: by itself, and with its cgroup.
    stage.promises.oom_kills = 2;
    wild.go();
    let in_the_inner_pool =
        |name: &str| fs::read_to_string(format!("{DATA}/{name}")).unwrap_or_default();
    stage.while_running(&glidein, "holds its payload", || !in_the_inner_pool("wild").is_empty())?;
    ensure!(in_the_inner_pool("wild") == "5 34\n", "the payload has {}", in_the_inner_pool("wild"));
    let verdict = verdict_on(&glidein.id)?;
    ensure!(verdict["payload"].as_str().is_some_and(|name| name.contains("slot1_")), "{verdict}");
    steady.progress.should_finish.store(true, Relaxed);
    stage.ends(&glidein, &Outcome::Completed)?;
    ensure!(in_the_inner_pool("steady").contains("return value 0"), "the sibling has failed");

    for job in [&docker, &apptainer] {
        ensure!(outcome_of(stage, job, 1)?["outcome"] == "held");
    }
    let alarms = events("alarm")?;
    ensure!(alarms.is_empty(), "there was an alarm: {}", alarms[0]);
    let report = json("condor-watchdog report --json")?;
    let count = |name: &str| report["owners"][0][name].as_u64().unwrap_or_default();
    let counts = [count("verdicts"), count("held") + count("evicted"), count("payloads_ended")];
    ensure!(counts == [4, 3, 1], "the report is {report}");
    stage.note(sh("condor-watchdog report | tail -n 1 | tr -s ' '")?);
    Ok(())
}
