//! Turns the startd's slot ads into claims.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::ads::Query;
use super::starters;
use super::traces::Traces;
use crate::model::{Bytes, Claim, Provision, SlotName, Text};

/// The last six are copied from the job's ad.
pub const QUERY: Query = Query(
    "Name SlotID Activity Cpus Memory Disk JobId GlobalJobId JobStart RemoteUser AccountingGroup
     BackfillSlot WatchdogHeartbeat PartitionableSlot DSlotId State EnteredCurrentState
     Cmd NumShadowStarts WhenToTransferOutput WantFTOnCheckpoint
     WatchdogNeededMemoryUsage WatchdogNeededDiskUsage",
);

pub struct Slot {
    pub name: String,
    pub cores: u32,
    pub memory: Bytes,
    pub disk: Bytes,
    pub ad: Value,
}

/// A backfill slot advertises once more what the others have. Only a partition that it has to itself
/// is its own.
pub fn provisions(slots: &[Slot], execute_of: impl Fn(u32) -> PathBuf) -> Vec<Provision> {
    let provision = |slot: &Slot| Provision {
        execute: execute_of(slot.id()),
        cores: slot.cores,
        memory: if slot.is_backfill() { Bytes(0) } else { slot.memory },
        disk: slot.disk,
    };
    let main: Vec<_> = slots.iter().filter(|slot| !slot.is_backfill()).map(provision).collect();
    let is_apart = |backfill: &Provision| main.iter().all(|slot| slot.execute != backfill.execute);
    let backfill = slots.iter().filter(|slot| slot.is_backfill()).map(provision);
    let apart: Vec<_> = backfill.filter(is_apart).collect();
    main.into_iter().chain(apart).collect()
}

impl Slot {
    /// `None` unless the ad has what the startd gives every slot.
    pub fn of(ad: Value) -> Option<Self> {
        Some(Self {
            name: ad["Name"].as_str()?.into(),
            cores: ad["Cpus"].as_f64()?.ceil() as u32,
            memory: Bytes::mib(ad["Memory"].as_f64()? as u64),
            disk: Bytes::kib(ad["Disk"].as_f64()? as u64),
            ad,
        })
    }

    /// A dynamic slot has its parent's.
    pub fn id(&self) -> u32 {
        self.ad["SlotID"].as_u64().unwrap_or_default() as u32
    }

    pub fn is_backfill(&self) -> bool {
        self.ad["BackfillSlot"] == true
    }

    pub fn text(&self, attribute: &str) -> Option<Text> {
        self.ad[attribute].as_str().map(Text::new)
    }

    pub fn startd_name(&self) -> &str {
        self.name.split_once('@').map_or(&self.name, |(_, startd)| startd)
    }

    pub fn heartbeat(&self) -> Option<u64> {
        self.ad["WatchdogHeartbeat"].as_u64()
    }

    /// A job that comes back with no more than it had at its last grace would do so for ever.
    fn deserves_grace(&self) -> bool {
        let uploads = self.ad["WhenToTransferOutput"].as_str().unwrap_or_default();
        let can_save = uploads.eq_ignore_ascii_case("ON_EXIT_OR_EVICT")
            || self.ad["WantFTOnCheckpoint"] == true;
        let lacks = |needed, has| self.ad[needed].as_f64() > self.ad[has].as_f64();
        can_save
            && !lacks("WatchdogNeededMemoryUsage", "Memory")
            && !lacks("WatchdogNeededDiskUsage", "Disk")
    }

    /// In seconds since 1970. `None` unless it has a job.
    fn job_start(&self) -> Option<u64> {
        self.ad["JobStart"].as_u64().filter(|_| self.ad["Activity"] != "Idle")
    }

    pub fn run(&self) -> Option<String> {
        Some(format!("{}/{}", self.ad["GlobalJobId"].as_str()?, self.job_start()?))
    }

    pub fn claim(&self, traces: &Traces) -> Option<Claim> {
        let started = self.job_start()?;
        let scratch = traces.scratch_of(&self.name);
        let container = scratch.and_then(|scratch| traces.container_of(scratch));
        let cgroups: Vec<_> =
            traces.cgroups_of(&self.name).chain(container.map(|it| it.cgroup)).collect();
        Some(Claim {
            global_id: self.text("GlobalJobId"),
            layer: container.and_then(|container| container.layer.clone()),
            deserves_grace: self.deserves_grace(),
            run: self.run()?,
            name: self.text("JobId")?,
            owner: self.text("RemoteUser"),
            group: self.text("AccountingGroup"),
            slot: SlotName(self.name.clone()),
            runs_without_a_cgroup: cgroups.is_empty()
                && scratch.is_some_and(|it| starters::runs_a_job(it.starter)),
            cgroups,
            scratch: scratch.map(|scratch| scratch.path.clone()),
            cores: self.cores.max(1),
            memory: self.memory,
            disk: self.disk,
            started: SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(started))?,
            // Unlike `NumJobStarts`, it counts this run and those that ended during input transfer.
            starts: self.ad["NumShadowStarts"].as_u64().and_then(|it| it.try_into().ok()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Cgroup, CgroupId};
    use starters::Scratch;

    const ADS: &str = r#"[
        {"Name": "slot1@node", "SlotID": 1, "Activity": "Idle", "Cpus": 3, "Memory": 9, "Disk": 9},
        {"Name": "slot1_1@node", "SlotID": 1, "Activity": "Busy", "Cpus": 1, "Memory": 128,
         "Disk": 51200, "JobId": "7.0", "GlobalJobId": "ap#7.0#1", "JobStart": 99,
         "NumShadowStarts": 3, "RemoteUser": "eve\u001b@node"}]"#;

    fn parse(ads: &str) -> Vec<Slot> {
        serde_json::from_str::<Vec<Value>>(ads).unwrap().into_iter().filter_map(Slot::of).collect()
    }

    fn claims(cgroups: [&str; 2]) -> Vec<Claim> {
        let cgroup = |id: usize| Cgroup { id: CgroupId(id as u64), path: cgroups[id].into() };
        let scratch =
            |slot: &str| Scratch { slot: Some(slot.into()), path: slot.into(), starter: 1 };
        let (cgroups, scratches) = ([0, 1].map(cgroup), ["slot1_11", "slot1_1"].map(scratch));
        parse(ADS)
            .iter()
            .filter_map(|slot| slot.claim(&Traces::new(&cgroups, &scratches, &[])))
            .collect()
    }

    #[test]
    fn a_backfill_slot_adds_nothing_but_a_partition_of_its_own() {
        let ads = r#"[
            {"Name": "slot1@n", "SlotID": 1, "Cpus": 4, "Memory": 9, "Disk": 9},
            {"Name": "slot2@n", "SlotID": 2, "Cpus": 4, "Memory": 9, "Disk": 9, "BackfillSlot": true}]"#;
        let sizes = |execute_of: fn(u32) -> PathBuf| -> Vec<_> {
            let provisions = provisions(&parse(ads), execute_of);
            provisions.iter().map(|slot| (slot.cores, slot.memory)).collect()
        };
        assert_eq!(sizes(|_| "execute".into()), [(4, Bytes::mib(9))]);
        assert_eq!(sizes(|id| id.to_string().into()), [(4, Bytes::mib(9)), (4, Bytes(0))]);
    }

    #[test]
    fn a_job_that_can_save_its_work_gets_one_grace_for_each_request() {
        let deserves = |attributes: &str| {
            let ads = ADS.replace("\"JobStart\"", &format!("{attributes}, \"JobStart\""));
            parse(&ads)[1].deserves_grace()
        };
        let uploads = r#""WhenToTransferOutput": "ON_EXIT_OR_EVICT""#;
        assert!(deserves(uploads) && deserves(r#""WantFTOnCheckpoint": true"#));
        assert!(!deserves(r#""WhenToTransferOutput": "ON_EXIT""#));
        let after =
            |needed| deserves(&format!(r#"{uploads}, "WatchdogNeededMemoryUsage": {needed}"#));
        assert_eq!([128, 129].map(after), [true, false]);
    }

    #[test]
    fn the_cgroup_of_an_ssh_session_is_the_jobs_too() {
        let claims = claims(["_scratch_slot1_1@node.slice", "_scratch_slot1_1@node"]);
        assert_eq!(claims[0].cgroups, [0, 1].map(CgroupId));
    }

    #[test]
    fn a_busy_slot_finds_its_own_cgroup_in_both_layouts() {
        let old = claims(["condor_scratch_slot1_1@node", "condor_scratch_slot1_11@node"]);
        let new = claims(["_scratch_slot1_1@node.slice", "_scratch_slot11_1@node.slice"]);
        assert_eq!(old, new);
        let [claim] = &old[..] else { panic!("{old:?}") };
        assert_eq!((&claim.cgroups[..], claim.run.as_str()), (&[CgroupId(0)][..], "ap#7.0#1/99"));
        assert_eq!((claim.memory, claim.disk), (Bytes::mib(128), Bytes::mib(50)));
        assert_eq!((claim.scratch.clone(), claim.starts), (Some("slot1_1".into()), Some(3)));
        assert_eq!(claim.owner, Some(Text::new("eve?@node")));
    }
}
