//! What a job's own ad says of its last run, in the queue or in the history.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::ads::Query;
use super::ask;
use super::orders::is_a_job_id;
use crate::model::{Bytes, Quoted, Resource, Suggestion, Text};

// These are the values of `JobStatus`.
pub const IDLE: u64 = 1;
pub const REMOVED: u64 = 3;
pub const COMPLETED: u64 = 4;
pub const HELD: u64 = 5;

pub const QUERY: Query = Query(
    "ClusterId ProcId User Cmd JobStatus EnteredCurrentStatus ExitBySignal HoldReason LastHoldReason
     RequestCpus RequestMemory RequestDisk MemoryProvisioned DiskProvisioned ResidentSetSize
     RemoteWallClockTime CommittedTime WatchdogMemoryUsage WatchdogDiskUsage
     WatchdogPauseCountUsage WatchdogPauseSecondsUsage WatchdogVerdictCountUsage
     Owner MemoryUsage LastRemoteWallClockTime",
);
/// For one cluster.
const MOST_JOBS: &str = "20";
/// A job that is not in the history is looked for in all of it.
const DEADLINE: Duration = Duration::from_mins(2);

pub struct JobRecord(pub Value);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub requested: Bytes,
    pub peak: Bytes,
    pub suggestion: Suggestion,
}

/// From this access point, with the caller's own rights. `id` is a job's or a cluster's.
pub async fn find(id: &str) -> Result<Vec<JobRecord>> {
    ensure!(is_a_job_id(id), "a job's id is such as 17.3");
    let read = async |tool, most| {
        let printed = ask(DEADLINE, tool, &[id, "-limit", most], QUERY).await?;
        anyhow::Ok(Vec::from_iter(QUERY.ads(&printed).map(JobRecord)))
    };
    let queued = read("condor_q", MOST_JOBS).await?;
    if !queued.is_empty() {
        return Ok(queued);
    }
    read("condor_history", if id.contains('.') { "1" } else { MOST_JOBS }).await
}

impl JobRecord {
    /// `None` unless it could be a count, a size or a time.
    pub fn figure(&self, attribute: &str) -> Option<f64> {
        self.0[attribute].as_f64().filter(|number| (0.0..1e15).contains(number))
    }

    pub fn count(&self, attribute: &str) -> u64 {
        self.figure(attribute).unwrap_or_default() as u64
    }

    pub fn id(&self) -> String {
        format!("{}.{}", self.count("ClusterId"), self.count("ProcId"))
    }

    /// Its end, if it is long.
    pub fn text(&self, attribute: &str) -> Text {
        Text::end_of(self.0[attribute].as_str().unwrap_or("?"))
    }

    pub fn status(&self) -> u64 {
        self.count("JobStatus")
    }

    /// Of its present hold, or else its last.
    pub fn hold_reason(&self) -> Option<&str> {
        self.0["HoldReason"].as_str().or(self.0["LastHoldReason"].as_str())
    }

    /// The shadow puts the slot's name in front.
    pub fn our_reason(&self) -> Option<&str> {
        let is_ours = |reason: &&str| {
            reason.starts_with("condor-watchdog: ") || reason.contains(": condor-watchdog: ")
        };
        self.hold_reason().filter(is_ours)
    }

    pub fn has_run_to_its_end(&self) -> bool {
        self.status() == COMPLETED && self.0["ExitBySignal"] != true
    }

    /// `None` unless we have held it for this resource, and it has not completed since.
    pub fn quoted(&self, resource: Resource) -> Option<Quoted> {
        Quoted::from(self.our_reason().filter(|_| !self.has_run_to_its_end())?, resource.name())
    }

    /// `None` unless its request and the watchdog's figure are both known.
    pub fn run(&self, resource: Resource) -> Option<Run> {
        let (name, unit): (_, fn(u64) -> Bytes) = match resource {
            Resource::Memory => ("Memory", Bytes::mib),
            _ => ("Disk", Bytes::kib),
        };
        let size = |attribute: String| self.figure(&attribute).map(|it| unit(it.ceil() as u64));
        // A default request is an expression that follows the job's use, so its slot comes first.
        let requested = size(format!("{name}Provisioned")).or(size(format!("Request{name}")))?;
        let account = size(format!("Watchdog{name}Usage"));

        // A run that ends abruptly can take the last figures of its account with it.
        let is_cut_short = !self.has_run_to_its_end();
        if let Some(quoted) = self.quoted(resource) {
            return Some(Run {
                requested,
                peak: account.max(quoted.used)?,
                suggestion: quoted.suggestion,
            });
        }
        let htcondors = Bytes::kib(self.count("ResidentSetSize"));
        let peak = match resource {
            Resource::Memory if is_cut_short => account?.max(htcondors),
            _ => account?,
        };
        Some(Run { requested, peak, suggestion: Suggestion::for_need(peak.0, is_cut_short) })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    /// Its account still has the figure of its first moments.
    fn suggested(mut ad: Value) -> String {
        (ad["MemoryProvisioned"], ad["WatchdogMemoryUsage"]) = (128.into(), 2.into());
        JobRecord(ad).run(Resource::Memory).unwrap().suggestion.to_string()
    }

    #[test]
    fn a_held_job_is_told_the_figure_in_its_reason_until_it_has_completed() {
        let reason = "Error from slot1@n: condor-watchdog: job used 1.4 GiB of memory (requested \
                      128 MiB). It needs a request_memory of at least 1742 MiB, or it has a bug.";
        let with = |status| suggested(json!({"JobStatus": status, "LastHoldReason": reason}));
        assert_eq!([REMOVED, COMPLETED].map(with), ["at least 1742 MiB", "3 MiB"]);
    }

    #[test]
    fn a_job_that_was_killed_gives_a_lower_bound_from_the_higher_figure() {
        let killed = json!({"JobStatus": 4, "ExitBySignal": true, "ResidentSetSize": 1000 << 10});
        assert_eq!(suggested(killed), "at least 1200 MiB");
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]
        #[test]
        fn any_ad_gives_a_suggestion_above_its_peak_or_none(
            cells in prop::collection::vec(r#"-?[0-9]{1,21}|[0-9]\.[0-9]E[+-][0-9]{1,3}|true|"[a-z ]{0,3}"|"#, 25)
        ) {
            let record = JobRecord(QUERY.ads(&cells.join("\t")).next().unwrap());
            for run in [Resource::Memory, Resource::Disk(0)].into_iter().flat_map(|it| record.run(it)) {
                prop_assert!(run.suggestion.size >= run.peak);
            }
        }
    }
}
