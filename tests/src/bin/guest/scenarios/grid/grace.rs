//! A job that can save its work gets the time for that, unless the node runs short.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::{outcome_of, script};
use crate::machine::{DATA, Machine, sh};
use crate::scenarios::runaway::Resource::Memory;
use crate::scenarios::site::Reconfigured;
use crate::stage::condor::event_log;
use crate::stage::watchdog::{has_event, verdict_on};
use crate::stage::{Job, Outcome, Spec, Stage, as_owner};

pub const LIMIT: &str = "memory.job_limit = '2x'";
const UPLOADS: &str =
    "when_to_transfer_output = ON_EXIT_OR_EVICT\ntransfer_output_files = checkpoint";

/// It passes its limit of 256 MiB by less than the margin.
pub fn checkpointing(name: &str, exit_code: &str, submit: &str) -> Result<Spec> {
    let steps = [exit_code, "wait", "hold:280", "work"];
    Ok(script(name, include_str!("checkpointing.sh"), &steps)?
        .submit(&format!("{UPLOADS}\n{submit}")))
}

pub fn with_the_access_points_rule(stage: &Stage) -> Result<Reconfigured> {
    let rule = sh("condor-watchdog condor-config --access-point")?;
    Reconfigured::new(stage, &format!("{rule}\nPERIODIC_EXPR_INTERVAL = 10"))
}

/// The owner follows the hold reason.
pub fn is_held_and_resumes(stage: &mut Stage, job: &Job) -> Result<()> {
    stage.until_caught(job, "is held", |_| event_log(job).contains("Job was held"))?;
    let starts = event_log(job).matches("Job executing").count();
    ensure!(starts == 1, "it was started {starts} times");
    let held = sh(&format!("condor_q {} -af HoldReasonSubCode HoldReason", job.id))?;
    ensure!(held.starts_with("102 condor-watchdog: ") && held.contains("save its work"), "{held}");
    ensure!(verdict_on(&job.id)?["grace_seconds"] == 120, "the verdict names no grace");
    let outcome = outcome_of(stage, job, 1)?;
    ensure!(outcome["lost_core_seconds"].is_null(), "the outcome is {outcome}");

    let advice = held.split_once("request_memory of at least ").context("no size is suggested")?.1;
    let size = advice.split(' ').next().unwrap_or_default();
    as_owner(&format!("condor_qedit {} RequestMemory {size}", job.id))?;
    as_owner(&format!("condor_release {}", job.id))?;
    stage.until("it completes", |stage| Ok(stage.outcome(job) == Some(Outcome::Completed)))?;
    let state = fs::read_to_string(format!("{DATA}/resumed-from"))?;
    ensure!(state == "step 7\n", "it resumed from {state}");
    Ok(fs::remove_file(format!("{DATA}/resumed-from"))?)
}

pub fn saves_the_work(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, "", LIMIT)?;
    let _pool = with_the_access_points_rule(&stage)?;
    let by_exit_code = "checkpoint_exit_code = 85";
    for spec in
        [checkpointing("uploading", "0", "")?, checkpointing("exiting", "85", by_exit_code)?]
    {
        let job = stage.start(&spec)?;
        job.go();
        is_held_and_resumes(&mut stage, &job).context(spec.name)?;
    }
    Ok(())
}

/// The access point has no rule here.
pub fn is_bounded(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, "", LIMIT)?;
    fs::write(format!("{DATA}/ignore-the-checkpoint"), "")?;
    let again = stage.start(&checkpointing("again", "0", "")?)?;
    again.go();
    let has_come_back =
        |_: &Stage| event_log(&again).matches("Job executing").count() == 2 && again.is_waiting();
    stage.until_caught(&again, "runs a second time", has_come_back)?;
    stage.ready(&again)?;
    again.go();
    Memory.is_held(&mut stage, &again, &["limit of 256 MiB"])?;

    let deaf = |name, steps: &str| {
        let mut spec =
            Spec::new(name, "exec /usr/bin/env --ignore-signal=TERM /usr/local/bin/workload");
        spec.arguments.extend(steps.split(' ').map(String::from));
        spec.submit("when_to_transfer_output = ON_EXIT_OR_EVICT")
    };
    let greedy = stage.start(&deaf("greedy", "wait hold"))?;
    let slow = stage.start(&deaf("slow", "wait hold:280 work"))?;
    let honest = stage.start(&Spec::new("honest", "wait work").memory(1200))?;
    greedy.go();
    stage.ends(&greedy, &Outcome::Preempted)?;
    ensure!(has_event("notice", "as it goes on taking more")?, "the margin did not end its grace");
    sh(&format!("condor_rm {}", greedy.id))?;

    slow.go();
    stage.ask_until("it has its grace", || Ok(verdict_on(&slow.id).is_ok()))?;
    let before = slow.rounds();
    stage.while_running(&slow, "runs on", || slow.rounds() > before + 20)?;
    crate::scenarios::pausing::leave_free(&stage, 60)?;
    stage.deadline = std::time::Duration::from_secs(60);
    stage.ends(&slow, &Outcome::Preempted)?;
    ensure!(
        has_event("notice", "as the node has run short")?,
        "the shortage did not end its grace"
    );
    honest.go();
    stage.finishes_untouched(&honest)
}
