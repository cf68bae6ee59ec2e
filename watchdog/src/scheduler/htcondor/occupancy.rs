//! Asks the startd how its slots are taken up, and the pool what is waiting.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::{settings, tool};
use crate::model::{Bytes, Occupancy, Share, SlotName, Tenant, Text, Use};

const ATTRIBUTES: &str = "Name,State,BackfillSlot,Cpus,Memory,Disk,RemoteUser,CPUsUsage,\
    DetectedCpus,DetectedMemory,WatchdogPressure";
/// Each access point is asked for at most this many idle jobs.
const SAMPLE: &str = "200";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Slot {
    name: String,
    state: String,
    #[serde(default)]
    backfill_slot: Value,
    cpus: f64,
    memory: f64,
    disk: f64,
    detected_cpus: u64,
    #[serde(default)]
    detected_memory: u64,
    remote_user: Option<String>,
    /// A job has a say in this one, and any user may have in the next.
    #[serde(default, alias = "CPUsUsage")]
    cpus_usage: Value,
    #[serde(default)]
    watchdog_pressure: Value,
}

/// HTCondor's units are MiB for memory and KiB for disk.
fn share([cores, memory, disk]: [f64; 3]) -> Share {
    let (memory, disk) = (Bytes::mib(memory as u64).0, Bytes::kib(disk as u64).0);
    Share { cores: cores.ceil() as u64, memory, disk }
}

/// The jobs' use of memory and disk is left unknown.
pub async fn read() -> Result<Occupancy> {
    let mut ads = Vec::new();
    for startd in settings::of_all_startds(&[]).await?.found {
        ads.push(startd.slot_ads(ATTRIBUTES).await?);
    }
    // An execute node may have no right to ask these, and the advice does without them.
    let idle = ["-global", "-allusers", "-constraint", "JobStatus == 1", "-limit", SAMPLE];
    let query = [&idle[..], &["-af", "RequestCpus", "RequestMemory", "RequestDisk"]].concat();
    let (counts, requests) = tokio::join!(
        tool("condor_status", &["-schedd", "-af", "TotalIdleJobs"]),
        tool("condor_q", &query)
    );
    let waiting_requests = requests_in(&requests.unwrap_or_default());
    let count = counts.ok().and_then(|it| it.lines().map(|line| line.parse::<u64>().ok()).sum());
    // The collector's count can be minutes old.
    let waiting_jobs = count.map(|count: u64| count.max(waiting_requests.len() as u64));
    Ok(Occupancy { waiting_jobs, waiting_requests, ..of_slots(&ads)? })
}

/// Takes the ads of each startd.
fn of_slots(ads: &[String]) -> Result<Occupancy> {
    let slots: Result<Vec<Vec<Slot>>, _> =
        ads.iter().map(|ads| serde_json::from_str(ads)).collect();
    let slots = slots.context("the startd's slot ads make no sense")?;
    let mut node = Occupancy::default();
    // A backfill slot advertises once more what the others have.
    for slot in slots.into_iter().flatten().filter(|slot| slot.backfill_slot != true) {
        node.detected_cores = slot.detected_cpus;
        node.detected_memory = Bytes::mib(slot.detected_memory).0;
        node.is_closed |= slot.watchdog_pressure == true;
        let size = share([slot.cpus, slot.memory, slot.disk]);
        match slot.remote_user.filter(|_| ["Claimed", "Preempting"].contains(&&*slot.state)) {
            Some(owner) => node.tenants.push(Tenant {
                slot: SlotName(slot.name),
                owner: Text::new(owner),
                requested: size,
                used: Use { cores: slot.cpus_usage.as_f64(), ..Use::default() },
            }),
            None => node.vacancies.push(size),
        }
    }
    Ok(node)
}

/// A request that depends on the machine has no value, and its job is left out.
fn requests_in(lines: &str) -> Vec<Share> {
    let request = |line: &str| {
        let numbers: Option<Vec<f64>> = line.split(' ').map(|it| it.parse().ok()).collect();
        Some(share(numbers?.try_into().ok()?))
    };
    lines.lines().filter_map(request).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_job_writes_into_its_ad_is_at_worst_unknown() {
        let ads = r#"[
            {"Name": "slot1@n", "State": "Unclaimed", "Cpus": 0, "Memory": 9, "Disk": 9, "DetectedCpus": 2},
            {"Name": "slot2@n", "State": "Unclaimed", "Cpus": 2, "Memory": 9, "Disk": 9, "DetectedCpus": 2,
             "BackfillSlot": true},
            {"Name": "slot1_1@n", "State": "Claimed", "Cpus": 1, "Memory": 1, "Disk": 1,
             "DetectedCpus": 2, "RemoteUser": "eve\u001b", "CPUsUsage": "much"}]"#;
        let node = of_slots(&[ads.into()]).unwrap();
        assert_eq!((node.tenants[0].owner.as_str(), node.tenants[0].used.cores), ("eve?", None));
        assert_eq!(node.vacancies, [Share { cores: 0, memory: 9 << 20, disk: 9 << 10 }]);
        assert_eq!(requests_in("1 undefined 5\n8 1 1\nAll queues are empty\n").len(), 1);
    }
}
