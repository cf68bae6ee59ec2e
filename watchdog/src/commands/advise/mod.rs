//! `advise`: why this node runs no more jobs, and what would help.

mod reasoning;

use std::io::{self, Write};

use anyhow::Result;

use super::table::{size, table};
use crate::model::{Occupancy, Share, Text, Use};
use crate::report::client::Client;
use crate::report::status::Status;
use crate::scheduler::htcondor::occupancy;
use reasoning::{Advice, Bottleneck, Owner};

pub async fn show(json: bool) -> Result<()> {
    let mut node = occupancy::read().await?;
    match Client::status().await {
        Ok(status) => add_use(&mut node, &status),
        Err(error) => eprintln!("condor-watchdog: what the jobs use is not known, as {error:#}"),
    }
    let advice = reasoning::advise(&node);
    let text = if json { serde_json::to_string(&advice)? } else { describe(&advice) };
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn add_use(node: &mut Occupancy, status: &Status) {
    for tenant in &mut node.tenants {
        let slot = Some(Text::new(&tenant.slot.0));
        if let Some(job) = status.jobs.iter().rfind(|job| job.slot == slot) {
            (tenant.used.memory, tenant.used.disk) = (job.memory.used, job.disk.used);
        }
    }
}

fn cells(share: Share) -> [String; 3] {
    [share.cores.to_string(), size(Some(share.memory)), size(Some(share.disk))]
}

fn use_cells(used: Use) -> [String; 3] {
    [used.cores.map_or("?".into(), |it| format!("{it:.1}")), size(used.memory), size(used.disk)]
}

fn describe(advice: &Advice) -> String {
    let headline = match advice.limited_by {
        Bottleneck::Cores => "This node runs no more jobs for lack of cores.",
        Bottleneck::Memory => "This node runs no more jobs for lack of unclaimed memory.",
        Bottleneck::Disk => "This node runs no more jobs for lack of unclaimed disk.",
        Bottleneck::Admission => "This node is short, or about to be, so it admits no job.",
        Bottleneck::NoDemand => "This node has room, and no job wants it.",
        Bottleneck::Matching => "This node has room, but is given no job.",
    };
    let waiting = advice.waiting_jobs.map_or("not known".into(), |count| count.to_string());
    let rows = [
        ("offered", cells(advice.offered)),
        ("claimed", cells(advice.claimed)),
        ("used", use_cells(advice.used)),
        ("stranded", cells(advice.stranded)),
    ];
    let rows =
        rows.into_iter().map(|(name, [cores, memory, disk])| [name.into(), cores, memory, disk]);
    let resources = table(["", "CORES", "MEMORY", "DISK"], rows);
    let owners = match advice.owners.is_empty() {
        true => "No jobs.".into(),
        false => table(["OWNER", "JOBS", "CORES", "MEMORY", "DISK"], advice.owners.iter().map(row)),
    };
    let setting = advice.setting.as_ref().map(|it| format!("Setting: {it}\n")).unwrap_or_default();
    format!(
        "{headline} Idle jobs in the pool: {waiting}.\n\n{resources}\n\n{owners}\n\n{setting}{}",
        advice.advice
    )
}

fn row(owner: &Owner) -> [String; 5] {
    let (used, requested) = (use_cells(owner.used), cells(owner.requested));
    let [cores, memory, disk] = [0, 1, 2].map(|at| format!("{} of {}", used[at], requested[at]));
    [owner.owner.to_string(), owner.jobs.to_string(), cores, memory, disk]
}
