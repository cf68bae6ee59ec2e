//! `report`: what the watchdog has done for each owner, and what their programs should request.

mod requests;
mod spreadsheet;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::table::{or_dash, table};
use super::times;
use crate::model::{Bytes, OwnerTotals, Suggestion, Text};
use crate::process;
use crate::report::ledger::{self, Ledger};
use crate::scheduler::htcondor::history::{self, History};
use requests::{ProgramRow, Sizing};

#[derive(clap::Args)]
pub struct Options {
    /// A time ago, or a date. A node's totals are for whole days in UTC
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = times::parse)]
    since: SystemTime,
    /// Read the schedds' histories in place of this node's totals, and suggest requests
    #[arg(long, value_name = "HOST[:PORT]")]
    pool: Option<Option<String>>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print one table as CSV [default: owners]
    #[arg(long, value_name = "TABLE", conflicts_with = "json", default_missing_value = "owners")]
    #[arg(num_args = 0..=1, requires_if("programs", "pool"))]
    csv: Option<CsvTable>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CsvTable {
    Owners,
    Programs,
}

#[derive(Serialize)]
struct Report {
    /// Later than what was asked for, if no record reaches back that far.
    since: String,
    /// The schedds whose histories begin later still, and when.
    shorter_histories: BTreeMap<Text, String>,
    owners: Vec<OwnerRow>,
    programs: Vec<ProgramRow>,
    /// Why some jobs are missing.
    gaps: Vec<String>,
}

#[derive(Serialize)]
struct OwnerRow {
    owner: Text,
    #[serde(flatten)]
    totals: OwnerTotals,
}

pub async fn show(options: Options) -> Result<()> {
    let report = match &options.pool {
        Some(collector) => of_the_pool(collector.as_deref(), options.since).await?,
        None => of_the_node(options.since)?,
    };
    let text = match options.csv {
        Some(CsvTable::Owners) => spreadsheet::of_owners(&report.owners)?,
        Some(CsvTable::Programs) => spreadsheet::of_programs(&report.programs)?,
        None if options.json => serde_json::to_string(&report)? + "\n",
        None => describe(&report, options.pool.is_some()) + "\n",
    };
    let printed = write!(io::stdout(), "{text}");
    ensure!(report.gaps.is_empty(), "the report is incomplete: {}", report.gaps.join("; "));
    Ok(printed?)
}

fn rows(owners: BTreeMap<Text, OwnerTotals>) -> Vec<OwnerRow> {
    owners.into_iter().map(|(owner, totals)| OwnerRow { owner, totals }).collect()
}

fn of_the_node(since: SystemTime) -> Result<Report> {
    process::require_root("reading the node's totals")?;
    let date = ledger::date_of(since);
    let (owners, gaps) = Ledger::default().since(&date)?;
    let owners = rows(owners);
    let (since, shorter_histories) = (format!("{date}T00:00:00Z"), BTreeMap::new());
    Ok(Report { since, shorter_histories, owners, programs: Vec::new(), gaps })
}

async fn of_the_pool(collector: Option<&str>, since: SystemTime) -> Result<Report> {
    let asked = since.duration_since(UNIX_EPOCH)?.as_secs();
    let mut history = History::default();
    let coverage = history::read(collector, asked, |job| history.add(job)).await?;
    let since = coverage.reaches_back_to.values().copied().min().unwrap_or(asked);
    let shorter = coverage.reaches_back_to.into_iter().filter(|(_, start)| *start > since);
    let show = |seconds: u64| {
        let time = UNIX_EPOCH + Duration::from_secs(seconds);
        humantime::format_rfc3339_seconds(time.min(SystemTime::now())).to_string()
    };
    Ok(Report {
        since: show(since),
        shorter_histories: shorter.map(|(schedd, start)| (schedd, show(start))).collect(),
        owners: rows(history.owners),
        programs: history
            .programs
            .into_iter()
            .map(|(key, program)| ProgramRow::of(key, &program))
            .collect(),
        gaps: coverage.gaps,
    })
}

fn describe(report: &Report, is_of_the_pool: bool) -> String {
    let Report { since, owners, programs, .. } = report;
    if owners.is_empty() {
        return format!("No job has ended since {since}.");
    }
    let header = [
        "OWNER",
        "JOBS",
        "OVER, LEFT ALONE",
        "VERDICTS",
        "HELD",
        "EVICTED",
        "PAYLOADS",
        "CORE TIME LOST",
        "GAINED",
        "PAUSED",
    ];
    let shorter = report.shorter_histories.iter();
    let shorter = shorter.map(|(schedd, start)| format!(", but for {schedd} only since {start}"));
    let mut parts = vec![format!("Since {since}{}:", String::from_iter(shorter))];
    parts.push(table(header, owners.iter().map(|row| owner_cells(row, is_of_the_pool))));
    if !programs.is_empty() {
        let header = [
            "OWNER",
            "EXECUTABLE",
            "RESOURCE",
            "JOBS",
            "REQUESTED",
            "USUAL PEAK",
            "HIGHEST",
            "SUGGESTED",
        ];
        parts.push(table(header, programs.iter().flat_map(program_cells)));
    }
    parts.join("\n\n")
}

fn owner_cells(OwnerRow { owner, totals }: &OwnerRow, is_of_the_pool: bool) -> [String; 10] {
    let observed = (totals.observed > 0).then(|| format!(" (+{} observed)", totals.observed));
    let time = |seconds| humantime::format_duration(Duration::from_secs(seconds));
    // A job's ad does not say these.
    let known_to_the_node = |count: u64| or_dash((!is_of_the_pool).then_some(count));
    [
        owner.to_string(),
        totals.jobs.to_string(),
        totals.over_and_left_alone.to_string(),
        format!("{}{}", totals.verdicts, observed.unwrap_or_default()),
        totals.held.to_string(),
        known_to_the_node(totals.evicted),
        known_to_the_node(totals.payloads_ended),
        time(totals.lost_core_seconds).to_string(),
        or_dash((!is_of_the_pool).then(|| time(totals.gained_core_seconds))),
        format!("{:.1} s in {}", totals.paused_seconds, totals.pauses),
    ]
}

fn program_cells(row: &ProgramRow) -> impl Iterator<Item = [String; 8]> {
    row.sizings().map(|(resource, sizing)| {
        let Sizing { jobs, requested, usual_peak, highest_peak, .. } = sizing;
        let [requested, usual, highest] =
            [requested, usual_peak, highest_peak].map(|size| Bytes(size).to_string());
        let (size, is_lower_bound) = (Bytes(sizing.suggested), sizing.suggested_is_lower_bound);
        let suggested = Suggestion { size, is_lower_bound }.to_string();
        let (owner, executable) = (row.owner.to_string(), row.executable.to_string());
        [owner, executable, resource.into(), jobs.to_string(), requested, usual, highest, suggested]
    })
}
