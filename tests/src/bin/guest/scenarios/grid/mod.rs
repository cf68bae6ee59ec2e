//! The jobs that grid sites run: pilots, containers and jobs that checkpoint, and their accounts.

mod accounts;
mod containers;
mod grace;
mod pilots;
mod whole_site;

use std::fs;

use anyhow::Result;
use serde_json::Value;

use super::Scenario;
use crate::harm::Harm::{MemoryExhausted, OffenderRanOn, PartitionFull};
use crate::harm::NO_HARM;
use crate::machine::sh;
use crate::stage::{Job, Spec, Stage};

pub const PLAIN: &[Scenario] = &[
    ("pilot_loses_one_payload_for_memory", &[MemoryExhausted], pilots::memory),
    ("pilot_loses_one_payload_for_disk", &[PartitionFull], pilots::disk),
    ("pilot_that_promised_too_much_loses_one_payload", &[OffenderRanOn], pilots::overloaded),
    ("pilot_cleans_up_at_the_floor", &[PartitionFull], pilots::at_the_floor),
    ("pilot_goes_whole_if_nothing_else_helps", &[PartitionFull], pilots::goes_whole),
    ("pilot_is_only_observed", NO_HARM, pilots::observed),
];

/// Those that need a pool of their own come last.
pub const WITH_HTCONDOR: &[Scenario] = &[
    ("account_reaches_the_history_and_the_reports", &[OffenderRanOn], accounts::history),
    ("account_tells_an_eviction_from_a_hold", NO_HARM, accounts::hold_turns_into_an_eviction),
    ("grace_saves_the_work", &[OffenderRanOn], grace::saves_the_work),
    ("grace_comes_once_and_ends_early", &[OffenderRanOn], grace::is_bounded),
    ("service_holds_docker_jobs", NO_HARM, containers::docker),
    ("grid_site_with_every_kind_of_job", NO_HARM, whole_site::every_kind),
];

/// A job that runs one of the scripts beside this file.
fn script(name: &str, text: &str, arguments: &[&str]) -> Result<Spec> {
    let path = format!("/usr/local/bin/{name}.sh");
    fs::write(&path, text)?;
    let mut spec = Spec::new(name, &format!("exec /bin/sh {path}"));
    spec.arguments.extend(arguments.iter().map(|&argument| argument.to_owned()));
    Ok(spec)
}

/// Watches a workload that a script starts, with a page of its own.
fn inner_job(name: &str) -> Result<Job> {
    Ok(Job::new(name.into(), name.into(), Spec::new(name, "").new_progress()?))
}

fn json(command: &str) -> Result<Value> {
    Ok(serde_json::from_str(&sh(command)?)?)
}

/// Waits until the journal has that many outcomes of the job, and gives the last.
fn outcome_of(stage: &mut Stage, job: &Job, count: usize) -> Result<Value> {
    let outcomes = || sh(&format!("condor-watchdog events --json --kind outcome --job {}", job.id));
    stage.ask_until("the outcome is known", || Ok(outcomes()?.lines().count() >= count))?;
    Ok(serde_json::from_str(outcomes()?.lines().last().unwrap_or_default())?)
}
