//! `capacity`: how many more jobs a node would run if it lent memory, and what that would cost.

mod forecast;
mod sample;

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::table::WIDTH;
use crate::config::{Size, Source};
use crate::measure::node_memory;
use crate::model::Bytes;
use crate::report::ledger;
use crate::scheduler::htcondor::{footprints, history};
use forecast::{Forecast, NodeSize};
use sample::Sample;

const MOST_CORES: i64 = 1024;
const BAR_LENGTH: f64 = 40.0;

#[derive(clap::Args)]
pub struct Options {
    /// What `condor_history -json` has printed [default: the pool's history]
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    /// The node's cores [default: this machine's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_CORES))]
    cores: Option<u32>,
    /// The node's memory, such as 256G [default: this machine's]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// It sets the reserve [default: /etc/condor-watchdog/config.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Answer {
    cores: u32,
    memory: u64,
    reserve: u64,
    jobs: u64,
    /// The ads that lack a figure, or are of jobs that did not complete.
    skipped: u64,
    too_large: u64,
    /// The day on which the oldest job ended, if the history says.
    since: Option<String>,
    used_of_requested: f64,
    stock: Forecast,
    borrowing: Forecast,
    /// Why some jobs are missing.
    gaps: Vec<String>,
}

pub async fn show(options: Options) -> Result<()> {
    let cores = options.cores.unwrap_or_else(node_memory::cpus);
    let memory = options.memory.map_or_else(node_memory::total, |Size(size)| Ok(size))?;
    let reserve = Source::new(options.config, false).load()?.memory.reserve_of(memory, cores)?;
    let node = NodeSize { cores, memory, reserve };
    let (mut sample, mut gaps) = (Sample::for_a_node_of(node), Vec::new());
    if let Some(path) = &options.history {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        footprints::read(file, |job| sample.take(job)).with_context(|| {
            format!("{} is not what `condor_history -json` prints", path.display())
        })?;
    } else {
        gaps = history::read(None, 0, |job| sample.take(job)).await?.gaps;
    }
    let Sample { usable, skipped, too_large, .. } = sample;
    ensure!(usable + skipped + too_large > 0, "the history has no jobs. {}", gaps.join("; "));
    ensure!(
        sample.jobs.iter().any(|job| job.seconds > 0.0),
        "the history has no job to go by: {too_large} do not fit such a node, and {skipped} have not \
         completed, or lack RequestMemory, MemoryUsage or RemoteWallClockTime"
    );
    let day_of =
        |end| ledger::date_of((UNIX_EPOCH + Duration::from_secs(end)).min(SystemTime::now()));
    let answer = Answer {
        cores,
        memory: memory.0,
        reserve: node.reserve.0,
        jobs: usable,
        skipped,
        too_large,
        since: sample.first_end.map(day_of),
        used_of_requested: sample.share_used(),
        stock: forecast::of(node, &sample.jobs, false),
        borrowing: forecast::of(node, &sample.jobs, true),
        gaps,
    };
    let text = if options.json { serde_json::to_string(&answer)? } else { describe(&answer) };
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn describe(answer: &Answer) -> String {
    let Answer { cores, jobs, skipped, too_large, stock, borrowing, .. } = answer;
    let (memory, reserve) = (Bytes(answer.memory), Bytes(answer.reserve));
    let gain = borrowing.busy_cores / stock.busy_cores;
    let bar = |name: &str, forecast: &Forecast| {
        let filled = "#".repeat((forecast.busy_cores * BAR_LENGTH).round() as usize);
        let (share, at_once) = (100.0 * forecast.busy_cores, forecast.jobs_at_once);
        format!(
            "{name:10}|{filled:width$}| {share:3.0}% busy, {at_once:.0} jobs",
            width = BAR_LENGTH as usize
        )
    };
    let finding = format!(
        "At their peaks, the jobs used {:.0}% of the memory that they requested. By lending the \
         rest, a node with {cores} cores and {memory} would run {gain:.2} times as many. Evictions \
         would cost {:.2}% of the work.",
        100.0 * answer.used_of_requested,
        100.0 * borrowing.lost_work
    );
    let reach =
        answer.since.as_ref().map_or("which has no dates".into(), |it| format!("back to {it}"));
    let method = format!(
        "This is a model, with {jobs} jobs of a history {reach}. It leaves out {skipped} that did not \
         complete or lack a figure, and {too_large} that do not fit the node. {}It assumes that the \
         queue never empties, that both nodes keep {reserve} in reserve, and that a job grows evenly \
         to its peak in the first half of its run and stays there.",
        String::from_iter(answer.gaps.iter().map(|gap| format!("Not all could be read: {gap}. ")))
    );
    let [finding, method] = [finding, method].map(|text| textwrap::fill(&text, WIDTH));
    format!("{finding}\n\n{}\n{}\n\n{method}", bar("stock", stock), bar("borrowing", borrowing))
}
