//! `pool`: one table for all nodes, from the collector.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::table::{or_dash, table};
use crate::model::{Bytes, LastVerdict, Room};
use crate::scheduler::htcondor::pool::{self, NodeReport, NodeState, Silence};
use crate::state::seconds_since_1970;

pub async fn show(collector: Option<&str>, json: bool) -> Result<()> {
    let now = seconds_since_1970();
    let nodes = pool::read(collector, now).await?;
    let text = match json {
        true => json!({ "counts": counts(&nodes).into_iter().collect::<serde_json::Value>(), "nodes": nodes }).to_string(),
        false => describe(&nodes, now),
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn name(state: NodeState) -> String {
    format!("{state:?}").to_lowercase()
}

/// A node under pressure counts in its state too.
fn counts(nodes: &[NodeReport]) -> Vec<(String, usize)> {
    use NodeState::{Degraded, Disarmed, Guarding, Observing, Silent};
    let count = |state| (name(state), nodes.iter().filter(|node| node.state == state).count());
    let pressure = ("under_pressure".into(), nodes.iter().filter(|node| node.pressure).count());
    let states = [Guarding, Observing, Disarmed, Degraded, Silent];
    states.into_iter().map(count).chain([pressure]).collect()
}

fn describe(nodes: &[NodeReport], now: u64) -> String {
    if nodes.is_empty() {
        return "The collector has no machine ads.".into();
    }
    let counts = counts(nodes).into_iter().filter(|(_, count)| *count > 0);
    let counts: Vec<_> =
        counts.map(|(name, it)| format!("{it} {}", name.replace('_', " "))).collect();
    let header = ["NODE", "STATE", "MEMORY LEFT", "DISK LEFT", "VERDICTS/24H", "LAST VERDICT"];
    let table = table(header, nodes.iter().map(|node| row(node, now)));
    // Last, where it stays in view below thousands of rows.
    format!("{table}\n\nNodes: {} ({})", nodes.len(), counts.join(", "))
}

fn row(node: &NodeReport, now: u64) -> [String; 6] {
    let detail = match node.silence {
        Some(Silence::NoWatchdog) => ": no watchdog",
        Some(Silence::DaemonDown) => ": daemon down",
        Some(Silence::StaleAd) => ": stale ad",
        None if node.pressure => ", under pressure",
        None => "",
    };
    let left = |room: Option<Room>| or_dash(room.map(|room| Bytes(room.headroom)));
    [
        node.node.to_string(),
        name(node.state) + detail,
        left(node.memory),
        left(node.disk),
        or_dash(node.verdicts),
        or_dash(node.last_verdict.as_ref().map(|last| verdict(last, now))),
    ]
}

fn verdict(last: &LastVerdict, now: u64) -> String {
    let ago = match now.saturating_sub(last.time) {
        seconds @ ..60 => seconds,
        seconds => seconds / 60 * 60,
    };
    format!(
        "{} ago: {}{} {}{} for {}",
        humantime::format_duration(Duration::from_secs(ago)),
        if last.enforced { "" } else { "would " },
        last.action.name(),
        last.job,
        last.owner.as_ref().map(|owner| format!(" of {owner}")).unwrap_or_default(),
        last.resource
    )
}
