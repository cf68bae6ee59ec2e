//! Submits jobs to the guest's own HTCondor pool, as an ordinary user.

use std::fs;

use anyhow::{Context, Result, ensure};
use watchdog_tests::PROGRESS_VARIABLE;

use super::Batch;
use super::job::{Job, Outcome, Spec};
use crate::machine::{LOGS, sh};

pub struct Condor;

pub fn as_owner(line: &str) -> Result<String> {
    sh(&format!("setpriv --reuid alice --regid alice --clear-groups {line}"))
}

pub fn is_version_23() -> Result<bool> {
    Ok(sh("condor_version")?.contains("Version: 23."))
}

/// One line for each slot, straight from the startd.
pub fn slot_ads(attribute: &str) -> Result<String> {
    sh(&format!(
        "condor_status -direct \"$(head -n 1 /var/log/condor/.startd_address)\" -af {attribute}"
    ))
}

/// Empty until the job has an event.
pub fn event_log(job: &Job) -> String {
    fs::read_to_string(format!("{LOGS}/{}.log", job.name)).unwrap_or_default()
}

/// The last event that started or ended a run.
pub fn last_change(job: &Job) -> Option<String> {
    let changes_state =
        |event: &&str| ["001", "004", "005", "012", "013"].iter().any(|it| event.starts_with(it));
    event_log(job).split_terminator("...\n").filter(changes_state).last().map(str::to_owned)
}

/// Keeps the processes stopped that match these options of `pkill`.
pub struct Stalled(&'static str);

impl Stalled {
    pub fn new(which: &'static str) -> Result<Self> {
        sh(&format!("pkill -STOP {which}")).map(|_| Self(which))
    }
}

impl Drop for Stalled {
    fn drop(&mut self) {
        let _ = sh(&format!("pkill -CONT {}", self.0));
    }
}

impl Batch for Condor {
    fn submit(&mut self, spec: &Spec) -> Result<String> {
        let Spec { name, memory, disk, cores, copies, submit, .. } = spec;
        let arguments: Vec<_> = spec.arguments.iter().map(|it| format!("'{it}'")).collect();
        let description = format!(
            "executable = /usr/local/bin/workload
             transfer_executable = false
             arguments = \"{}\"
             environment = \"{PROGRESS_VARIABLE}={} PATH=/usr/bin\"
             initialdir = {LOGS}
             log = {name}.log
             error = {name}.out
             should_transfer_files = yes
             transfer_output_files = \"\"
             request_memory = {memory}M
             request_disk = {disk}M
             request_cpus = {cores}
             {submit}
             queue {copies}\n",
            arguments.join(" "),
            spec.progress_file().display()
        );
        fs::write(format!("{LOGS}/{name}.submit"), description)?;
        let range = as_owner(&format!("condor_submit -terse {LOGS}/{name}.submit"))?;
        Ok(range.split_whitespace().next().context("no job id")?.into())
    }

    /// From the job's event log, which costs far less to read than a query.
    fn outcome(&self, job: &Job) -> Option<Outcome> {
        let event = last_change(job)?;
        match &event[..3] {
            "004" | "012" => Some(Outcome::Preempted),
            "005" if event.contains("(return value 0)") => Some(Outcome::Completed),
            "005" => Some(Outcome::Failed(super::output_of(&job.name))),
            _ => None,
        }
    }

    fn reason(&self, job: &Job, subcode: u32) -> Result<String> {
        let query = format!(
            "condor_q {} -af JobStatus HoldReasonCode HoldReasonSubCode HoldReason",
            job.id
        );
        let held = sh(&format!(
            "for try in 1 2 3 4 5; do {query} | grep '^5' && exit; sleep 1; done; {query}"
        ))?;
        ensure!(
            held.starts_with(&format!("5 21 {subcode} ")),
            "not held with 21/{subcode}: {held}"
        );
        Ok(held)
    }

    fn tend(&mut self) -> Result<()> {
        Ok(())
    }

    fn end_all(&mut self) -> Result<()> {
        sh("rm -f /scratch/ballast; condor_rm -all || true
            pkill -KILL -U alice -x workload || true
            timeout 90 sh -c 'while pgrep condor_starter; do sleep 0.5; done'")
        .map(drop)
    }
}
