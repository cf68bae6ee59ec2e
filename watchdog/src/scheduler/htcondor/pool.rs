//! Reads every node's state from the collector's machine ads.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

use super::ads::Query;
use super::ask;
use crate::model::{Bytes, Health, LastVerdict, Reserve, Room, Text};

const QUERY: Query = Query(
    "Machine LastHeardFrom WatchdogHealth WatchdogHeartbeat WatchdogPressure WatchdogMemoryHeadroom
     WatchdogMemoryReserve WatchdogDiskHeadroom WatchdogDiskReserve WatchdogVerdicts
     WatchdogLastVerdict",
);
/// Every slot of a node says the same.
const FIRST_SLOT: &str = "DynamicSlot =!= true && (isUndefined(SlotID) || SlotID == 1)";
const DEADLINE: Duration = Duration::from_mins(2);
/// As in the drop-in.
const HEARTBEAT_LAPSES_AFTER_SECONDS: u64 = 60;
/// Two of a startd's usual updates, and a minute.
const STALE_AFTER_SECONDS: u64 = 660;

/// Those that need an admin come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Silent,
    Degraded,
    Disarmed,
    Observing,
    Guarding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Silence {
    NoWatchdog,
    DaemonDown,
    StaleAd,
}

#[derive(Debug, Serialize)]
pub struct NodeReport {
    pub node: Text,
    pub state: NodeState,
    pub silence: Option<Silence>,
    pub pressure: bool,
    pub memory: Option<Room>,
    pub disk: Option<Room>,
    pub verdicts: Option<u64>,
    pub last_verdict: Option<LastVerdict>,
    pub last_heard_from: Option<u64>,
}

pub async fn read(collector: Option<&str>, now: u64) -> Result<Vec<NodeReport>> {
    let mut options = vec!["-constraint", FIRST_SLOT];
    options.extend(collector.into_iter().flat_map(|collector| ["-pool", collector]));
    let printed = ask(DEADLINE, "condor_status", &options, QUERY).await;
    Ok(nodes(QUERY.ads(&printed.context("the collector does not answer")?).collect(), now))
}

fn nodes(mut ads: Vec<Value>, now: u64) -> Vec<NodeReport> {
    ads.sort_by_key(|ad| ad["LastHeardFrom"].as_u64());
    let newest: BTreeMap<_, _> = ads.iter().map(|ad| (ad["Machine"].as_str(), ad)).collect();
    let mut nodes: Vec<_> = newest.into_values().map(|ad| node(ad, now)).collect();
    nodes.sort_by_key(|node| (!node.pressure, node.state));
    nodes
}

/// On a node without the relay, a user may have set any of these to anything.
fn node(ad: &Value, now: u64) -> NodeReport {
    let last_heard_from = ad["LastHeardFrom"].as_u64();
    let heard = last_heard_from.unwrap_or(now);
    let beats = |beat: u64| heard.saturating_sub(beat) < HEARTBEAT_LAPSES_AFTER_SECONDS;
    let state = match serde_json::from_value(ad["WatchdogHealth"].clone()) {
        Err(_) => Err(Silence::NoWatchdog),
        _ if now.saturating_sub(heard) > STALE_AFTER_SECONDS => Err(Silence::StaleAd),
        _ if !ad["WatchdogHeartbeat"].as_u64().is_some_and(beats) => Err(Silence::DaemonDown),
        Ok(Health::Down) => Err(Silence::DaemonDown),
        Ok(Health::Degraded) => Ok(NodeState::Degraded),
        Ok(Health::Disarmed) => Ok(NodeState::Disarmed),
        Ok(Health::Observing) => Ok(NodeState::Observing),
        Ok(Health::Guarding) => Ok(NodeState::Guarding),
    };
    let room = |name: &str, unit: fn(u64) -> Bytes| {
        let size = |part: &str| Some(unit(ad[format!("Watchdog{name}{part}")].as_u64()?).0);
        state.ok().and(Some(Room { headroom: size("Headroom")?, reserve: size("Reserve")? }))
    };
    let (memory, disk) = (room("Memory", Bytes::mib), room("Disk", Bytes::kib));
    // A node that only observes never closes, so its figures have to tell.
    let is_short = |room: &Room| Reserve(room.reserve.min(u64::MAX / 2)).is_reached(room.headroom);
    let is_closed = state.is_ok() && ad["WatchdogPressure"] == true;
    NodeReport {
        node: Text::new(ad["Machine"].as_str().unwrap_or("?")),
        state: state.unwrap_or(NodeState::Silent),
        silence: state.err(),
        pressure: is_closed || memory.iter().chain(&disk).any(is_short),
        memory,
        disk,
        verdicts: ad["WatchdogVerdicts"].as_u64(),
        last_verdict: last_verdict(&ad["WatchdogLastVerdict"]),
        last_heard_from,
    }
}

fn last_verdict(record: &Value) -> Option<LastVerdict> {
    let text = |name: &str| record[name].as_str().map(Text::new);
    Some(LastVerdict {
        time: record["Time"].as_u64()?,
        action: serde_json::from_value(record["Action"].clone()).ok()?,
        enforced: record["Enforced"].as_bool()?,
        job: text("Job")?,
        owner: text("Owner"),
        resource: text("Resource")?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_is_judged_by_its_newest_ad_and_by_the_heartbeat_in_it() {
        let ad = |machine, heard: u64, health, beat: u64| {
            json!({"Machine": machine, "LastHeardFrom": heard, "WatchdogHealth": health,
                   "WatchdogHeartbeat": beat, "WatchdogPressure": health == "down",
                   "WatchdogMemoryHeadroom": heard % 10, "WatchdogMemoryReserve": 4})
        };
        let ads = json!([
            ad("a", 909, "guarding", 900),
            ad("a", 809, "down", 800),
            ad("b", 909, "guarding", 800),
            ad("c", 109, "guarding", 100),
            ad("d", 904, "observing", 900),
            ad("e", 904, "down", 900),
            {"Machine": "f\u{1b}[2J", "WatchdogHealth": 7, "WatchdogLastVerdict": "x"},
        ]);
        let nodes = nodes(serde_json::from_value(ads).unwrap(), 1000);
        let seen = nodes.iter().map(|it| (it.node.as_str(), it.silence, it.pressure));
        let expected = [
            ("d", None, true),
            ("b", Some(Silence::DaemonDown), false),
            ("c", Some(Silence::StaleAd), false),
            ("e", Some(Silence::DaemonDown), false),
            ("f?[2J", Some(Silence::NoWatchdog), false),
            ("a", None, false),
        ];
        assert_eq!(Vec::from_iter(seen), expected);
    }
}
