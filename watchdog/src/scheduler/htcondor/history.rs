//! Sums up the schedds' histories: what the watchdog did to each owner, and what their programs need.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{tool, tool_within};
use crate::model::{Bytes, OwnerTotals, Text};

/// The tool works each out. They are in the order of `add`. A default request is an expression that
/// follows the job's use, so the size of its slot comes first.
const COLUMNS: [&str; 11] = [
    "User",
    "Cmd",
    "(MemoryProvisioned ?: RequestMemory) * 1048576.0",
    "WatchdogMemoryUsage * 1048576.0",
    "(DiskProvisioned ?: RequestDisk) * 1024.0",
    "WatchdogDiskUsage * 1024.0",
    "WatchdogPauseCountUsage",
    "WatchdogPauseSecondsUsage",
    "WatchdogVerdictCountUsage",
    r#"int(regexp("(^|: )condor-watchdog: ", HoldReason ?: LastHoldReason ?: ""))"#,
    "(RemoteWallClockTime - (CommittedTime ?: 0)) * RequestCpus",
];
pub const MOST_JOBS_OF_A_SCHEDD: usize = 500_000;
const DEADLINE: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct History {
    pub owners: BTreeMap<Text, OwnerTotals>,
    /// By owner and executable.
    pub programs: BTreeMap<(Text, Text), Program>,
    /// Why some jobs are missing.
    pub gaps: Vec<String>,
}

/// The jobs that have both a request and a peak.
#[derive(Default)]
pub struct Program {
    pub memory: Vec<Run>,
    pub disk: Vec<Run>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub requested: Bytes,
    pub peak: Bytes,
}

/// `since` is in seconds since 1970.
pub async fn read(collector: Option<&str>, since: u64) -> Result<History> {
    let pool: Vec<_> = collector.into_iter().flat_map(|collector| ["-pool", collector]).collect();
    let query = [&pool[..], &["-schedd", "-af", "MyAddress", "Name"]].concat();
    let schedds = tool("condor_status", &query).await.context("the collector does not answer")?;
    ensure!(!schedds.trim().is_empty(), "the collector knows no schedd");
    let mut history = History::default();
    for (address, name) in schedds.lines().filter_map(|line| line.split_once(' ')) {
        if let Err(error) = history.add_schedd(address, since).await {
            history.gaps.push(format!("{}: {error:#}", Text::new(name)));
        }
    }
    Ok(history)
}

impl History {
    async fn add_schedd(&mut self, address: &str, since: u64) -> Result<()> {
        let (is_recent, most) =
            (format!("EnteredCurrentStatus >= {since}"), MOST_JOBS_OF_A_SCHEDD.to_string());
        // A history is in the order in which jobs left the queue, where some stay long after their end.
        let is_the_last = format!(r#"!({is_recent}) && unparse(LeaveJobInQueue) == "false""#);
        let query = [
            "-name",
            address,
            "-constraint",
            &is_recent,
            "-since",
            &is_the_last,
            "-scanlimit",
            &most,
            "-af:tV",
        ];
        let jobs =
            tool_within(DEADLINE, "condor_history", &[&query[..], &COLUMNS].concat()).await?;
        jobs.lines().for_each(|line| self.add(line));
        ensure!(
            jobs.lines().count() < MOST_JOBS_OF_A_SCHEDD,
            "only its last {MOST_JOBS_OF_A_SCHEDD} jobs are counted: choose a later --since"
        );
        Ok(())
    }

    /// The tool escapes the tabs and line ends in a job's own text.
    fn add(&mut self, line: &str) {
        let cells: Vec<_> = line.trim().split('\t').map(str::trim).collect();
        let [owner, executable, figures @ ..] = &cells[..] else { return };
        let figure =
            |cell: &&str| cell.parse::<f64>().ok().filter(|number| (0.0..1e18).contains(number));
        let figures: Vec<_> = figures.iter().map(figure).collect();
        let [memory, peak_memory, disk, peak_disk, pauses, paused, verdicts, held, lost] =
            figures[..]
        else {
            return;
        };
        let [owner, executable] =
            [owner, executable].map(|cell| Text::end_of(cell.trim_matches('"')));
        let run = |requested: Option<f64>, peak: Option<f64>| {
            Some(Run { requested: Bytes(requested? as u64), peak: Bytes(peak? as u64) })
        };
        let (memory, disk) = (run(memory, peak_memory), run(disk, peak_disk));
        let count = |figure: Option<f64>| figure.unwrap_or_default() as u64;
        // The ad has only its last run's figures, but keeps the reason of an earlier hold.
        let (held, verdicts) =
            (count(held).min(1), count(verdicts).max(count(held)).min(u32::MAX.into()));
        let was_over = memory.into_iter().chain(disk).any(|run| run.peak > run.requested);
        *self.owners.entry(owner.clone()).or_default() += OwnerTotals {
            jobs: 1,
            over_and_left_alone: u64::from(was_over && verdicts == 0),
            verdicts,
            held,
            lost_core_seconds: held * count(lost),
            pauses: count(pauses),
            paused_seconds: paused.unwrap_or_default(),
            ..OwnerTotals::default()
        };
        if memory.or(disk).is_some() {
            let program = self.programs.entry((owner, executable)).or_default();
            program.memory.extend(memory);
            program.disk.extend(disk);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_with_no_figures_or_odd_ones_still_counts_as_a_job() {
        let mut history = History::default();
        for figures in [
            "100 150.0 9 1 2 0.5 0 0 70",
            "100 90 9 1 0 0.0 0 1 70",
            "error \"a\" -1 nan inf u u 0 u",
        ] {
            history.add(&format!("\"ann@site\"\t\"/bin/s\\tim\"\t{}", figures.replace(' ', "\t")));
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
        let program = &history.programs[&(Text::new("ann@site"), Text::new("/bin/s?tim"))];
        assert_eq!(Vec::from_iter(program.memory.iter().map(|run| run.peak.0)), [150, 90]);
    }
}
