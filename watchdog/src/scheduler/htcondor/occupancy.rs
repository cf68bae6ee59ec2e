//! Asks the startd how its slots are taken up, and the pool what is waiting.

use anyhow::Result;

use super::ads::Query;
use super::slots::Slot;
use super::{settings, tool};
use crate::model::{Bytes, Occupancy, Share, SlotName, Tenant, Use};

const QUERY: Query = Query(
    "Name State BackfillSlot Cpus Memory Disk RemoteUser CPUsUsage DetectedCpus DetectedMemory
     WatchdogPressure",
);
/// Each access point is asked for at most this many idle jobs.
const SAMPLE: &str = "200";

/// HTCondor's units are MiB for memory and KiB for disk.
fn share([cores, memory, disk]: [f64; 3]) -> Share {
    let (memory, disk) = (Bytes::mib(memory as u64).0, Bytes::kib(disk as u64).0);
    Share { cores: cores.ceil() as u64, memory, disk }
}

/// The jobs' use of memory and disk is left unknown.
pub async fn read() -> Result<Occupancy> {
    let mut slots = Vec::new();
    for startd in settings::of_all_startds(&[]).await?.found {
        slots.extend(startd.slots(QUERY).await?);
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
    Ok(Occupancy { waiting_jobs, waiting_requests, ..of_slots(&slots) })
}

fn of_slots(slots: &[Slot]) -> Occupancy {
    let mut node = Occupancy::default();
    // A backfill slot advertises once more what the others have.
    for slot @ Slot { ad, .. } in slots.iter().filter(|slot| !slot.is_backfill()) {
        node.detected_cores = ad["DetectedCpus"].as_u64().unwrap_or_default();
        node.detected_memory = Bytes::mib(ad["DetectedMemory"].as_u64().unwrap_or_default()).0;
        node.is_closed |= ad["WatchdogPressure"] == true;
        let size = Share { cores: slot.cores.into(), memory: slot.memory.0, disk: slot.disk.0 };
        let is_taken = ad["State"] == "Claimed" || ad["State"] == "Preempting";
        match slot.text("RemoteUser").filter(|_| is_taken) {
            Some(owner) => node.tenants.push(Tenant {
                slot: SlotName(slot.name.clone()),
                owner,
                requested: size,
                used: Use { cores: ad["CPUsUsage"].as_f64(), ..Use::default() },
            }),
            None => node.vacancies.push(size),
        }
    }
    node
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
        let ads: Vec<_> = serde_json::from_str(ads).unwrap();
        let node = of_slots(&Vec::from_iter(ads.into_iter().filter_map(Slot::of)));
        assert_eq!((node.tenants[0].owner.as_str(), node.tenants[0].used.cores), ("eve?", None));
        assert_eq!(node.vacancies, [Share { cores: 0, memory: 9 << 20, disk: 9 << 10 }]);
        assert_eq!(requests_in("1 undefined 5\n8 1 1\nAll queues are empty\n").len(), 1);
    }
}
