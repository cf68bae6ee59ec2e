//! `explain` for a job's owner on the access point, from the job's ad alone.

use anyhow::Result;
use serde::Serialize;

use super::table::WIDTH;
use crate::model::{Bytes, Resource, Text};
use crate::report::explanation::Fix;
use crate::scheduler::htcondor::commands_to_raise;
use crate::scheduler::htcondor::job_record::{
    self, COMPLETED, HELD, IDLE, JobRecord, REMOVED, Run,
};

/// Sizes are bytes.
#[derive(Serialize)]
pub struct FromTheAd {
    job: String,
    owner: Text,
    state: &'static str,
    /// Of its present hold, or else its last, whoever gave it.
    hold_reason: Option<String>,
    memory: Option<Figures>,
    disk: Option<Figures>,
    fix: Fix,
}

#[derive(Serialize)]
struct Figures {
    used: u64,
    requested: u64,
    suggested: u64,
    suggested_is_lower_bound: bool,
}

pub async fn find(job: &str) -> Result<Vec<FromTheAd>> {
    Ok(job_record::find(job).await?.iter().map(FromTheAd::of).collect())
}

impl FromTheAd {
    fn of(job: &JobRecord) -> Self {
        let figures = |Run { requested, peak, suggestion }| Figures {
            used: peak.0,
            requested: requested.0,
            suggested: suggestion.size.0,
            suggested_is_lower_bound: suggestion.is_lower_bound,
        };
        Self {
            job: job.id(),
            owner: job.text("User"),
            state: match job.status() {
                IDLE => "idle",
                REMOVED => "removed",
                COMPLETED if job.has_run_to_its_end() => "completed",
                COMPLETED => "killed",
                HELD => "held",
                _ => "running",
            },
            hold_reason: job.hold_reason().map(|it| it.chars().map(Text::harmless).collect()),
            memory: job.run(Resource::Memory).map(figures),
            disk: job.run(Resource::Disk(0)).map(figures),
            fix: fix(job),
        }
    }

    pub fn describe(&self) -> String {
        let mut parts = vec![format!("Job {} of {}: {}.", self.job, self.owner, self.state)];
        let when = if self.state == "held" { "Why" } else { "It was held earlier" };
        parts.extend(self.hold_reason.iter().map(|reason| format!("{when}: {reason}")));
        for (name, figures) in [("memory", &self.memory), ("disk", &self.disk)] {
            parts.extend(figures.iter().map(|it| {
                format!("Its {name}: {} at most, request {}.", Bytes(it.used), Bytes(it.requested))
            }));
        }
        parts.push(format!("To do: {}", self.fix.advice));
        let text =
            Vec::from_iter(parts.iter().map(|part| textwrap::fill(part, WIDTH))).join("\n\n");
        text + &String::from_iter(self.fix.commands.iter().map(|line| format!("\n  {line}")))
    }
}

fn fix(job: &JobRecord) -> Fix {
    let runs = [Resource::Memory, Resource::Disk(0)].map(|it| Some((it, job.run(it)?)));
    let runs = runs.iter().flatten();
    let named = runs.clone().find(|(resource, _)| job.quoted(*resource).is_some());
    let over = runs.clone().find(|(_, run)| run.peak > run.requested);
    // Only a run that has come to its end shows that less would do.
    let whole = runs.clone().find(|(_, run)| !run.suggestion.is_lower_bound);
    let Some(&(resource, Run { suggestion, requested, .. })) = named.or(over).or(whole) else {
        let advice = match (job.our_reason().filter(|_| job.status() == HELD), runs.count()) {
            (Some(_), _) => "What the reason says: no request helps.",
            (None, 0) => "Not known: no watchdog has put its figures into this job's ad.",
            (None, _) => "Nothing: its requests cover what it has used so far.",
        };
        return Fix { advice: advice.into(), ..Fix::default() };
    };
    let name = resource.name();
    let advice = match suggestion.size > requested {
        true => format!("Unless it has a bug, request {suggestion} of {name}."),
        false => format!("A job like it can request {suggestion} of {name}."),
    };
    let commands = match job.status() {
        status @ (IDLE | HELD) => {
            commands_to_raise(&job.id(), resource, suggestion.size, status == HELD)
        }
        _ => Vec::new(),
    };
    Fix { advice, request: Some(suggestion.size.0), commands }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// It has requested 128 MiB of memory.
    fn explained(mut ad: Value) -> FromTheAd {
        (ad["ClusterId"], ad["MemoryProvisioned"], ad["DiskProvisioned"]) =
            (7.into(), 128.into(), 1024.into());
        FromTheAd::of(&JobRecord(ad))
    }

    #[test]
    fn a_held_job_gets_the_figure_of_its_reason_and_its_text_stays_text() {
        let reason = "condor-watchdog: job used 1.0 MiB of disk (requested 1.0 MiB). Largest file: \
                      \u{1b}[2J. It needs a request_disk of at least 50 MiB, or it has a bug.";
        let job =
            explained(json!({"JobStatus": 5, "HoldReason": reason, "WatchdogMemoryUsage": 200}));
        assert_eq!(job.fix.commands, ["condor_qedit 7.0 RequestDisk 51200", "condor_release 7.0"]);
        assert!(!job.describe().contains('\u{1b}'));
    }

    #[test]
    fn only_a_job_that_has_completed_is_told_to_request_less() {
        let with =
            |status| explained(json!({"JobStatus": status, "WatchdogMemoryUsage": 50})).fix.request;
        assert_eq!([COMPLETED, REMOVED].map(with), [Some(60 << 20), None]);
    }
}
