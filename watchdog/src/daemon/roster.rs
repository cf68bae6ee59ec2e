//! Keeps the list of jobs in step with the cgroups that exist and the claims that the scheduler reports.

use std::collections::BTreeMap;
use std::time::Instant;

use super::disk_account::DiskAccount;
use super::job::Job;
use super::partition::Partitions;
use crate::model::{Cgroup, CgroupId, Claim, JobKey};

#[derive(Default)]
pub struct Roster {
    pub jobs: BTreeMap<JobKey, Job>,
    next_key: u64,
    /// Until the first census, whatever turns up was there before the daemon.
    has_had_census: bool,
    has_had_scan: bool,
}

impl Roster {
    pub fn by_cgroup(&self, id: CgroupId) -> Option<&Job> {
        self.jobs.values().find(|job| job.id() == Some(id))
    }

    /// Those that still have a process, or have yet to get one.
    pub fn present(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().filter(|job| job.exit.as_ref().is_none_or(|it| it.emptied.is_none()))
    }

    pub fn cgroups(&self) -> Vec<Cgroup> {
        self.jobs.values().filter_map(|job| job.cgroup.clone()).collect()
    }

    fn add(&mut self, job: Job) -> JobKey {
        self.next_key += 1;
        self.jobs.insert(JobKey(self.next_key), job);
        JobKey(self.next_key)
    }

    /// Returns the ids of the cgroups that are gone.
    pub fn take_cgroups(
        &mut self,
        mut found: BTreeMap<CgroupId, Cgroup>,
        now: Instant,
    ) -> Vec<CgroupId> {
        let mut gone = Vec::new();
        for job in self.jobs.values_mut() {
            if let Some(cgroup) = job.cgroup.take_if(|cgroup| found.remove(&cgroup.id).is_none()) {
                job.end(now);
                gone.push(cgroup.id);
            }
        }
        for cgroup in found.into_values() {
            self.add(Job::new(Some(cgroup), !self.has_had_scan, now));
        }
        self.has_had_scan = true;
        gone
    }

    pub fn take_claims(&mut self, claims: Vec<Claim>, as_of: Instant, partitions: &Partitions) {
        let now = Instant::now();
        let is_running = |run: &str| claims.iter().any(|claim| claim.run == run);
        for job in self.jobs.values_mut().filter(|job| job.cgroup.is_none()) {
            if job.claim.as_ref().is_some_and(|claim| !is_running(&claim.run)) {
                job.end(now);
            }
        }
        let owners = self.jobs.iter().filter_map(|(key, job)| Some((job.id()?, *key)));
        let owners: BTreeMap<_, _> = owners.collect();
        for claim in claims {
            // Most claims are where they were, and a search for each would be quadratic.
            let had_it = |key: &JobKey| {
                let earlier = self.jobs.get(key).and_then(|job| job.claim.as_ref());
                earlier.is_some_and(|it| it.run == claim.run && it.cgroup == claim.cgroup)
            };
            let known = claim.cgroup.and_then(|id| owners.get(&id).copied()).filter(had_it);
            if let Some(key) = known.or_else(|| self.holder_of(&claim, now)) {
                self.attach_scratch(key, &claim, partitions, now);
                if let Some(job) = self.jobs.get_mut(&key) {
                    job.take_claim(claim, as_of);
                }
            }
        }
        self.has_had_census = true;
    }

    fn holder_of(&mut self, claim: &Claim, now: Instant) -> Option<JobKey> {
        let find = |is_it: &dyn Fn(&Job) -> bool| {
            self.jobs.iter().rfind(|(_, job)| is_it(job)).map(|(key, _)| *key)
        };
        let same_run = find(&|job| job.claim.as_ref().is_some_and(|it| it.run == claim.run));
        let Some(cgroup) = claim.cgroup else {
            let is_adopted = !self.has_had_census;
            return same_run.or_else(|| Some(self.add(Job::new(None, is_adopted, now))));
        };
        // If the cgroup went while the question was out, the claim may be its successor's.
        let owner = find(&|job| job.id() == Some(cgroup))?;
        if same_run == Some(owner) {
            return Some(owner);
        }
        let job = self.jobs.get_mut(&owner)?;
        if job.claim.is_some() {
            // A cgroup with an unkillable process in it passes to the next job on the slot.
            let cgroup = job.cgroup.take();
            job.end(now);
            return Some(self.add(Job::new(cgroup, false, now)));
        }
        // The run was known before it had this cgroup: from its input, or before a checkpoint.
        if let Some(earlier) = same_run.and_then(|key| self.jobs.remove(&key)) {
            let job = self.jobs.get_mut(&owner)?;
            if let Some(order) = earlier.pending_order() {
                job.condemn(order.clone(), now);
            }
            job.disk = earlier.disk.map(DiskAccount::with_new_counts);
        }
        Some(owner)
    }

    fn attach_scratch(
        &mut self,
        key: JobKey,
        claim: &Claim,
        partitions: &Partitions,
        now: Instant,
    ) {
        let is_wanted = self.jobs.get(&key).is_some_and(|job| job.disk.is_none());
        let Some(path) = claim.scratch.as_ref().filter(|_| is_wanted) else { return };
        let Some(partition) = partitions.holding(path) else { return };
        for (other, job) in &mut self.jobs {
            if *other == key {
                let (is_adopted, first_seen) = (job.is_adopted, job.first_seen);
                let trend = || Job::new_trend(is_adopted, first_seen);
                job.disk = Some(DiskAccount::new(path.clone(), partition, trend));
            } else if job
                .disk
                .as_ref()
                .is_some_and(|disk| disk.path.as_os_str() == path.as_os_str())
            {
                job.clear(now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::model::Order;
    use crate::model::{Action, Bytes, SlotName, Text};

    fn claim(run: &str) -> Claim {
        Claim {
            run: run.into(),
            name: Text::new(run),
            owner: None,
            group: None,
            slot: SlotName("slot1@node".into()),
            cgroup: Some(CgroupId(7)),
            scratch: None,
            cores: 1,
            memory: Bytes(1),
            disk: Bytes(1),
            started: SystemTime::UNIX_EPOCH,
            starts: None,
            has_process: true,
        }
    }

    #[test]
    fn a_job_that_inherits_a_cgroup_does_not_inherit_its_verdict() {
        let (mut roster, now) = (Roster::default(), Instant::now());
        let cgroup = Cgroup { id: CgroupId(7), path: "slot1@node".into() };
        roster.take_cgroups([(cgroup.id, cgroup)].into(), now);
        roster.take_claims(vec![claim("first")], now, &Partitions::default());
        let Claim { slot, run, .. } = claim("first");
        let order = Order { slot, run, action: Action::Hold, reason: String::new(), subcode: 102 };
        roster.jobs.values_mut().for_each(|job| job.condemn(order.clone(), now));

        roster.take_claims(vec![claim("second")], now, &Partitions::default());
        assert_eq!(roster.by_cgroup(CgroupId(7)).unwrap().name(), Text::new("second"));
        assert!(roster.jobs.values().all(|job| job.pending_order().is_none()));
    }
}
