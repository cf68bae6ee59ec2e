//! `replay`: what other settings would have preempted on a recorded node.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result};

use super::table::{amount, or_dash, table};
use crate::config::Config;
use crate::recording::{self, Preemption, Reader, Report};

pub fn show(file: &Path, config: Option<&Path>, json: bool) -> Result<()> {
    let config = config.map(Config::load).transpose()?;
    let replay =
        || recording::replay(Reader::new(BufReader::new(File::open(file)?))?, config.as_ref());
    let report = replay().with_context(|| format!("cannot replay {}", file.display()))?;
    let text = if json { serde_json::to_string(&report)? } else { describe(&report) };
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn describe(report: &Report) -> String {
    let mut text = match report.from.as_ref().zip(report.to.as_ref()) {
        Some((from, to)) => format!("Replayed {} steps, from {from} to {to}.", report.steps),
        None => "The recording has no step.".into(),
    };
    if report.runs > 1 {
        text += &format!("\nIt has {} runs of the daemon, with gaps between.", report.runs);
    }
    if report.cut_off {
        text += "\nIt is cut off in mid-line, and was replayed up to the cut.";
    }
    let list = |verdicts: &[Preemption]| {
        let header =
            ["TIME", "JOB", "OWNER", "ACTION", "CAUSE", "USED", "REQUESTED", "LEFT", "RECORDED"];
        table(header, verdicts.iter().map(row))
    };
    text += &match report.verdicts.len() {
        0 => "\n\nNo job would have been preempted.".into(),
        count => format!("\n\nWould have been preempted: {count}\n\n{}", list(&report.verdicts)),
    };
    if report.verdicts.iter().any(|verdict| verdict.estimated) {
        text += "\n\n~ as last measured. A daemon would have measured again before its verdict.";
    }
    if !report.only_recorded.is_empty() {
        let (count, list) = (report.only_recorded.len(), list(&report.only_recorded));
        text += &format!("\n\nPreempted in the recording, but not by then here: {count}\n\n{list}");
    }
    text
}

fn row(it: &Preemption) -> [String; 9] {
    let show = |figure| amount(it.resource, figure);
    let asked = if it.asked > 0 { format!(" + {}", show(it.asked)) } else { String::new() };
    let recorded = match &it.recorded {
        Some(time) if *time == it.time => "then",
        Some(_) => "later",
        None => "never",
    };
    [
        it.time.clone(),
        it.job.to_string(),
        or_dash(it.owner.as_ref()),
        it.action.name().into(),
        format!("{} {}", it.resource, it.cause.name()),
        format!("{}{}{asked}", if it.estimated { "~" } else { "" }, show(it.used)),
        or_dash(it.requested.filter(|&it| it > 0).map(show)),
        show(it.headroom),
        recorded.into(),
    ]
}
