//! A job that needs more than it requested is retried, held, and completes in the end.

use anyhow::{Context, Result, bail, ensure};

use super::{Reconfigured, recipe};
use crate::harm::NotApplicable;
use crate::machine::{Machine, sh};
use crate::stage::condor::{self, event_log};
use crate::stage::{Job, Spec, Stage, as_owner, watchdog};

const CAP: &str = "memory.job_limit = '3x'";

/// Past three times its request of 128 MiB, but only once the daemon has had the time to learn that.
/// HTCondor's own limit would end a quicker one.
fn hungry_job() -> Spec {
    Spec::new("job", "slowly:80:450:hold work")
}

fn completes(stage: &mut Stage, job: &Job, request_mib: u64) -> Result<()> {
    // An earlier start may have got to work before the daemon knew its request.
    let before = job.rounds();
    stage.until("the job has its memory", |stage| {
        Ok(job.rounds() > before && stage.outcome(job).is_none())
    })?;
    let request: u64 = sh(&format!("condor_q {} -af RequestMemory", job.id))?.parse()?;
    ensure!(request == request_mib, "it runs with a request of {request} MiB");
    stage.finishes(job)
}

pub fn by_hand(machine: &mut Machine) -> Result<()> {
    let settings = format!("action = 'evict'\nhold_after = 2\n{CAP}");
    let mut stage = Stage::condor_with(machine, "", &settings)?;
    let job = stage.submit(&hungry_job())?;
    stage.until_caught(&job, "is held", |_| event_log(&job).contains("Job was held"))?;
    stage.is_held(&job, 102, &["This was start 2, so it is not retried."])?;
    let verdicts = watchdog::events("verdict")?;
    let actions: Vec<_> = verdicts.iter().map(|verdict| &verdict["action"]).collect();
    let starts = event_log(&job).matches("Job executing").count();
    ensure!(actions == ["evict", "hold"] && starts == 2, "{actions:?} in {starts} starts");

    let shown = as_owner("condor_q -held")?;
    let advice = shown.split_once("request_memory ").context("no size is suggested")?.1;
    let size: u64 = advice.split(' ').find_map(|word| word.parse().ok()).context("no size")?;
    as_owner(&format!("condor_qedit {} RequestMemory {size}", job.id))?;
    as_owner(&format!("condor_release {}", job.id))?;
    completes(&mut stage, &job, size)
}

fn with_lines(machine: &mut Machine, title: &str, request_mib: u64) -> Result<()> {
    let lines = recipe(machine, title)?.replace("1500", "128").replace("6000", "512");
    let mut stage = Stage::condor_with(machine, "", CAP)?;
    let _pool = Reconfigured::new(&stage, "PERIODIC_EXPR_INTERVAL = 3")?;
    let job = stage.submit(&hungry_job().submit(&lines))?;
    stage.until_caught(&job, "is taken off", |_| event_log(&job).contains("condor-watchdog: "))?;
    completes(&mut stage, &job, request_mib)
}

pub fn by_a_rule(machine: &mut Machine) -> Result<()> {
    with_lines(machine, "Submit file: release rule", 256)
}

pub fn by_htcondor(machine: &mut Machine) -> Result<()> {
    if condor::is_version_23()? {
        bail!(NotApplicable("`retry_request_memory` came with HTCondor 25"));
    }
    with_lines(machine, "Submit file: retry", 512)
}
