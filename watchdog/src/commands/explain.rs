//! `explain`: what happened to one job, why, and what its owner can do.

use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::chart::chart;
use super::explain_ad::{self, FromTheAd};
use super::status::{payload_table, resource_table};
use super::table::{WIDTH, amount, or_dash, size, table};
use crate::model::{Action, Outcome, Text};
use crate::report::client::{Client, NotRunning};
use crate::report::explanation::{Explanation, Item, Rival, Sentence};
use crate::report::protocol::{Reply, Request};
use crate::report::saved_explanations::{self, MOST_SAVED};

pub async fn show(job: &str, json: bool) -> Result<()> {
    let job = Text::new(job.trim());
    let texts = match on_this_node(&job).await {
        Ok(explanations) => render(&explanations, json, describe)?,
        // An access point has no daemon, or none that a job's owner may ask.
        Err(error) => match explain_ad::find(job.as_str()).await {
            Ok(jobs) if !jobs.is_empty() => render(&jobs, json, FromTheAd::describe)?,
            Ok(_) => {
                bail!("this access point's queue and history have no job {job}; and {error:#}")
            }
            Err(_) => return Err(error),
        },
    };
    let between = if json { "\n".into() } else { format!("\n\n{}\n\n", "=".repeat(WIDTH)) };
    Ok(writeln!(io::stdout(), "{}", texts.join(&between))?)
}

fn render<T: Serialize>(all: &[T], json: bool, describe: fn(&T) -> String) -> Result<Vec<String>> {
    all.iter().map(|it| Ok(if json { serde_json::to_string(it)? } else { describe(it) })).collect()
}

async fn on_this_node(job: &Text) -> Result<Vec<Explanation>> {
    let explanations = match ask(job).await {
        Err(error) if error.is::<NotRunning>() => Some(saved_explanations::of_job(job.as_str()))
            .filter(|it| !it.is_empty())
            .ok_or(error)?,
        other => other?,
    };
    ensure!(
        !explanations.is_empty(),
        "no job or slot \"{job}\" is running here, or among the last {MOST_SAVED} verdicts: \
         `condor-watchdog status` lists the jobs, and `events` the older verdicts"
    );
    Ok(explanations)
}

async fn ask(job: &Text) -> Result<Vec<Explanation>> {
    // A daemon that does not know the question hangs up.
    let reply = Client::ask(Request::Explain(job.clone())).await?.answer().await;
    match reply.context("no explanation came; a daemon from before an upgrade has none")? {
        Reply::Explanations(explanations) => Ok(explanations),
        _ => bail!("the daemon is of another version: restart it"),
    }
}

fn describe(it: &Explanation) -> String {
    let wrapped = |text: &str| textwrap::fill(text, WIDTH);
    let mut parts = vec![wrapped(&headline(it))];
    parts.extend(it.verdict.as_ref().map(|verdict| wrapped(&verdict.reason)));
    let (history, status) = (&it.history, &it.status);
    for (name, points, usage) in [
        ("memory", &history.memory, &status.memory),
        ("disk", &history.disk, &status.disk),
        ("inodes", &history.inodes, &status.inodes),
    ] {
        let is_shown = name == it.resource || (it.verdict.is_none() && name != "inodes");
        if let Some(used) = usage.used.filter(|_| is_shown) {
            let show = |figure| amount(name, figure);
            let line = match name {
                "inodes" => usage.allowance.map(|share| (share, "share")),
                _ => usage.requested.map(|request| (request, "request")),
            };
            let of = line.map(|(at, name)| format!(", {name} {}", show(at))).unwrap_or_default();
            parts.push(format!("Its {name}: {}{of}\n{}", show(used), chart(points, line, show)));
        }
    }
    parts.extend(payload_table(std::slice::from_ref(status)));
    parts.push(format!("The node:\n{}", resource_table(&it.resources)));
    parts.push(wrapped(&format!("Why: {}", it.why)));
    if !it.ranking.is_empty() {
        let header = ["JOB", "OWNER", "USED", "ALLOWED", "OVER/CORE", "CORES", "RAN", "STANDING"];
        let rows = it.ranking.iter().map(|rival| rival_row(rival, &it.resource));
        let more = (it.jobs_not_listed > 0).then(|| format!("\nand {} more", it.jobs_not_listed));
        parts.push(table(header, rows) + &more.unwrap_or_default());
    }
    for (heading, items) in [("FILE", &it.largest_files), ("PROCESS", &it.largest_processes)] {
        let row = |item: &Item| [size(Some(item.size)), item.name.to_string()];
        parts.extend((!items.is_empty()).then(|| table(["SIZE", heading], items.iter().map(row))));
    }
    let commands: String = it.fix.commands.iter().map(|line| format!("\n  {line}")).collect();
    parts.push(wrapped(&format!("To do: {}", it.fix.advice)) + &commands);
    parts.join("\n\n")
}

fn headline(it: &Explanation) -> String {
    let status = &it.status;
    let owner = status.owner.as_ref().map(|it| format!(" of {it}")).unwrap_or_default();
    let slot = status.slot.as_ref().filter(|slot| **slot != status.job);
    let slot = slot.map(|it| format!(" on {it}")).unwrap_or_default();
    let fate = match &it.verdict {
        Some(verdict) => fate(verdict, &it.time),
        None => format!("is {}", status.state.name()),
    };
    format!("Job {}{owner}{slot} {fate}.", status.job)
}

/// What happened, which need not be what was ordered.
fn fate(verdict: &Sentence, time: &str) -> String {
    if let Some(payload) = &verdict.payload {
        return match (verdict.enforced, verdict.outcome) {
            (false, _) => format!("would have lost its payload {payload} at {time}"),
            (_, Some(Outcome::PayloadEnded)) => format!("lost its payload {payload} at {time}"),
            _ => format!("was to lose its payload {payload} at {time}"),
        };
    }
    let done = if verdict.action == Action::Hold { "held" } else { "evicted" };
    let sequel = match (verdict.outcome, verdict.action) {
        _ if !verdict.enforced => return format!("would have been {done} at {time}"),
        (Some(Outcome::Held), Action::Hold) | (Some(Outcome::Evicted), Action::Evict) => {
            return format!("was {done} at {time}");
        }
        (Some(Outcome::Held), _) => ", and was then held",
        (Some(Outcome::Evicted), _) => ", but was only evicted",
        (Some(Outcome::EndedByItself), _) => ", but ended by itself",
        (Some(Outcome::Withdrawn), _) => ", but that was withdrawn",
        _ => "",
    };
    format!("was to be {done} at {time}{sequel}")
}

fn rival_row(rival: &Rival, resource: &str) -> [String; 8] {
    let show = |figure| amount(resource, figure);
    let ran =
        |seconds: u64| format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    [
        rival.job.to_string(),
        or_dash(rival.owner.as_ref()),
        show(rival.used.saturating_add(rival.asked)),
        or_dash(rival.allowance.map(show)),
        or_dash(Some(rival.excess_per_core).filter(|&excess| excess > 0).map(show)),
        or_dash(rival.cores),
        or_dash(rival.run_seconds.map(ran)),
        format!("{:?}", rival.standing).to_lowercase(),
    ]
}
