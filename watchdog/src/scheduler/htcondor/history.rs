//! Sums up the schedds' histories: what the watchdog did to each owner, and what their programs need.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::ads::Query;
use super::job_record::{JobRecord, QUERY, Run};
use super::{ask, tool};
use crate::model::{OwnerTotals, Resource, Text};

pub const MOST_JOBS_OF_A_SCHEDD: usize = 500_000;
const DEADLINE: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct History {
    pub owners: BTreeMap<Text, OwnerTotals>,
    /// By owner and executable.
    pub programs: BTreeMap<(Text, Text), Program>,
}

/// How much of the pool's past has been read.
#[derive(Default)]
pub struct Coverage {
    /// For each schedd, from when its jobs are all there. A schedd drops its oldest records.
    pub reaches_back_to: BTreeMap<Text, u64>,
    /// Why some jobs are missing.
    pub gaps: Vec<String>,
}

/// The jobs that have both a request and a peak.
#[derive(Default)]
pub struct Program {
    pub memory: Vec<Run>,
    pub disk: Vec<Run>,
}

/// Calls `take` with each job. `since` is in seconds since 1970.
pub async fn read(
    collector: Option<&str>,
    since: u64,
    mut take: impl FnMut(&JobRecord),
) -> Result<Coverage> {
    let pool: Vec<_> = collector.into_iter().flat_map(|collector| ["-pool", collector]).collect();
    let query = [&pool[..], &["-schedd", "-af", "MyAddress", "Name"]].concat();
    let schedds = tool("condor_status", &query).await.context("the collector does not answer")?;
    ensure!(!schedds.trim().is_empty(), "the collector knows no schedd");
    let mut coverage = Coverage::default();
    for (address, name) in schedds.lines().filter_map(|line| line.split_once(' ')) {
        let name = Text::new(name);
        if let Err(error) = coverage.add_schedd(&name, address, since, &mut take).await {
            coverage.gaps.push(format!("{name}: {error:#}"));
        }
    }
    Ok(coverage)
}

impl Coverage {
    async fn add_schedd(
        &mut self,
        name: &Text,
        address: &str,
        since: u64,
        mut take: impl FnMut(&JobRecord),
    ) -> Result<()> {
        let (is_recent, most) =
            (format!("EnteredCurrentStatus >= {since}"), MOST_JOBS_OF_A_SCHEDD.to_string());
        // A history is in the order in which jobs left the queue, where some stay long after their end.
        let is_the_last = format!(r#"!({is_recent}) && unparse(LeaveJobInQueue) == "false""#);
        let search = async |options: &[&str], query| {
            let options = [&["-name", address, "-scanlimit", &most], options].concat();
            ask(DEADLINE, "condor_history", &options, query).await
        };
        let printed = search(&["-constraint", &is_recent, "-since", &is_the_last], QUERY).await?;
        let (mut jobs, mut oldest) = (0, u64::MAX);
        for job in QUERY.ads(&printed).map(JobRecord) {
            (jobs, oldest) = (jobs + 1, oldest.min(job.count("EnteredCurrentStatus")));
            take(&job);
        }
        if jobs > 0 {
            let older =
                search(&["-constraint", &is_the_last, "-limit", "1"], Query("ClusterId")).await?;
            let start = if older.trim().is_empty() { oldest.max(since) } else { since };
            self.reaches_back_to.insert(name.clone(), start);
        }
        ensure!(
            jobs < MOST_JOBS_OF_A_SCHEDD,
            "only its last {MOST_JOBS_OF_A_SCHEDD} jobs are counted: choose a later --since"
        );
        Ok(())
    }
}

impl History {
    pub fn add(&mut self, job: &JobRecord) {
        let (memory, disk) = (job.run(Resource::Memory), job.run(Resource::Disk(0)));
        // The ad has only its last run's figures, but keeps the reason of an earlier hold.
        let held = u64::from(job.our_reason().is_some());
        let verdicts = job.count("WatchdogVerdictCountUsage").max(held).min(u32::MAX.into());
        let lost = job.count("RemoteWallClockTime").saturating_sub(job.count("CommittedTime"));
        let was_over = memory.into_iter().chain(disk).any(|run| run.peak > run.requested);
        *self.owners.entry(job.text("User")).or_default() += OwnerTotals {
            jobs: 1,
            over_and_left_alone: u64::from(was_over && verdicts == 0),
            verdicts,
            held,
            lost_core_seconds: (held * lost).saturating_mul(job.count("RequestCpus").max(1)),
            pauses: job.count("WatchdogPauseCountUsage"),
            paused_seconds: job.figure("WatchdogPauseSecondsUsage").unwrap_or_default(),
            ..OwnerTotals::default()
        };
        if memory.or(disk).is_some() {
            let program = self.programs.entry((job.text("User"), job.text("Cmd"))).or_default();
            program.memory.extend(memory);
            program.disk.extend(disk);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_with_no_figures_or_odd_ones_still_counts_as_a_job() {
        let mut history = History::default();
        for mut ad in [
            json!({"WatchdogMemoryUsage": 150.0, "WatchdogPauseCountUsage": 2,
                   "WatchdogPauseSecondsUsage": 0.5, "RemoteWallClockTime": 70}),
            json!({"WatchdogMemoryUsage": 90, "LastHoldReason": "condor-watchdog: job used",
                   "RemoteWallClockTime": 45, "CommittedTime": 10, "RequestCpus": 2}),
            json!({"WatchdogMemoryUsage": "a", "WatchdogPauseCountUsage": -1, "RequestCpus": 1e300}),
        ] {
            (ad["User"], ad["Cmd"]) = ("ann@site".into(), "/bin/s\tim".into());
            ad["RequestMemory"] = 100.into();
            history.add(&JobRecord(ad));
        }
        let expected = OwnerTotals {
            jobs: 3,
            over_and_left_alone: 1,
            verdicts: 1,
            held: 1,
            lost_core_seconds: 70,
            pauses: 2,
            paused_seconds: 0.5,
            ..OwnerTotals::default()
        };
        assert_eq!(history.owners[&Text::new("ann@site")], expected);
        let program = &history.programs[&(Text::new("ann@site"), Text::new("/bin/s?im"))];
        assert_eq!(Vec::from_iter(program.memory.iter().map(|run| run.peak.0 >> 20)), [150, 90]);
    }
}
