//! Keeps the list of jobs in step with the cgroups that exist and the claims that the scheduler reports.

use std::collections::BTreeMap;
use std::time::Instant;

use watchdog_ebpf::JobLines;

use super::cgroups::Member;
use super::job::Job;
use super::paused::Paused;
use crate::guard::evidence::{Partitions, UnclaimedCounts};
use crate::model::{Cgroup, CgroupId, Claim, JobKey, MountId};

#[derive(Default)]
pub struct Roster {
    pub jobs: BTreeMap<JobKey, Job>,
    owners: BTreeMap<CgroupId, JobKey>,
    next_key: u64,
    /// Until the first census or listing, whatever turns up was there before the daemon.
    has_had_census: bool,
    has_had_listing: bool,
}

impl Roster {
    pub fn key_of(&self, cgroup: CgroupId) -> Option<JobKey> {
        self.owners.get(&cgroup).copied()
    }

    pub fn owner_of(&mut self, cgroup: CgroupId) -> Option<&mut Job> {
        self.jobs.get_mut(self.owners.get(&cgroup)?)
    }

    /// Those that still have a process, or have yet to get one.
    pub fn present(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().filter(|job| !job.life.has_ended())
    }

    pub fn pauses(&self) -> impl Iterator<Item = &Paused> {
        self.jobs.values().filter_map(|job| job.paused.as_deref())
    }

    pub fn unclaimed_counts(&self) -> UnclaimedCounts {
        let unclaimed = self.jobs.values().filter(|job| job.claim.is_none());
        let members = unclaimed.flat_map(|job| &job.cgroups.members);
        let writers = members.filter(|member| member.counts.written + member.counts.files > 0);
        UnclaimedCounts::new(writers.map(|member| (member.cgroup.id, member.counts)).collect())
    }

    fn member(&mut self, cgroup: CgroupId) -> Option<&mut Member> {
        self.owner_of(cgroup)?.cgroups.members.iter_mut().find(|member| member.cgroup.id == cgroup)
    }

    pub fn take_drawn_lines(&mut self, drawn: &[(CgroupId, JobLines)]) {
        for &(cgroup, lines) in drawn {
            if let Some(member) = self.member(cgroup) {
                member.lines = Some(lines);
            }
        }
    }

    /// Refused lines are drawn again at every step, so each answer lists them all.
    pub fn take_refused_lines(&mut self, refused: &[CgroupId]) {
        for member in self.jobs.values_mut().flat_map(|job| &mut job.cgroups.members) {
            member.were_lines_refused = refused.contains(&member.cgroup.id);
            if member.were_lines_refused {
                member.lines = None;
            }
        }
    }

    fn add(&mut self, job: Job) -> JobKey {
        self.next_key += 1;
        self.jobs.insert(JobKey(self.next_key), job);
        JobKey(self.next_key)
    }

    fn give(&mut self, member: Member, key: JobKey) {
        if let Some(job) = self.jobs.get_mut(&key) {
            self.owners.insert(member.cgroup.id, key);
            job.add_cgroup(member);
        }
    }

    /// A job that loses its last cgroup has ended.
    fn take_away(&mut self, cgroup: CgroupId, now: Instant) -> Option<Member> {
        let job = self.jobs.get_mut(&self.owners.remove(&cgroup)?)?;
        let member = job.cgroups.remove(cgroup);
        if job.cgroups.is_empty() {
            job.end(now);
        }
        member
    }

    /// A new cgroup is a job of its own until a claim says whose it is. Returns those that are gone.
    pub fn take_cgroups(
        &mut self,
        mut found: BTreeMap<CgroupId, Cgroup>,
        now: Instant,
    ) -> Vec<CgroupId> {
        let gone: Vec<_> =
            self.owners.keys().copied().filter(|id| found.remove(id).is_none()).collect();
        for &cgroup in &gone {
            self.take_away(cgroup, now);
        }
        for cgroup in found.into_values() {
            let key = self.add(Job::new(!self.has_had_listing, now));
            self.give(Member::new(cgroup), key);
        }
        self.has_had_listing = true;
        gone
    }

    /// A job that has no cgroup is known only by its claim.
    pub fn end_those_without(&mut self, claims: &[Claim], now: Instant) {
        let is_running =
            |own: &Claim| claims.iter().any(|claim| claim.identity() == own.identity());
        for job in
            self.jobs.values_mut().filter(|job| job.cgroups.is_empty() && !job.life.has_ended())
        {
            if job.claim.as_ref().is_some_and(|claim| !is_running(claim)) {
                job.end(now);
            }
        }
    }

    pub fn take_claims(&mut self, claims: Vec<Claim>, as_of: Instant, now: Instant) {
        for claim in claims {
            let holder =
                self.unchanged_holder_of(&claim).or_else(|| self.new_holder_of(&claim, now));
            if let Some(job) = holder.and_then(|key| self.jobs.get_mut(&key)) {
                job.take_claim(claim, as_of);
            }
        }
        self.has_had_census = true;
    }

    /// Most claims are where they were, and a search for each would be quadratic.
    fn unchanged_holder_of(&self, claim: &Claim) -> Option<JobKey> {
        let key = self.key_of(*claim.cgroups.first()?)?;
        let earlier = self.jobs.get(&key)?.claim.as_ref()?;
        (earlier.identity() == claim.identity() && earlier.cgroups == claim.cgroups).then_some(key)
    }

    fn new_holder_of(&mut self, claim: &Claim, now: Instant) -> Option<JobKey> {
        let has_the_run =
            |job: &Job| job.claim.as_ref().is_some_and(|own| own.identity() == claim.identity());
        let same_run = self.jobs.iter().rfind(|(_, job)| has_the_run(job)).map(|(key, _)| *key);
        if claim.cgroups.is_empty() {
            return same_run.or_else(|| Some(self.add(Job::new(!self.has_had_census, now))));
        }
        // If a cgroup went while the question was out, the claim may be its successor's.
        let owners: Vec<_> =
            claim.cgroups.iter().map(|&id| self.key_of(id)).collect::<Option<_>>()?;
        // The run may be known already: from its input, or from before a checkpoint. If each owner
        // has another claim, a cgroup with an unkillable process has passed to the slot's next job.
        let unclaimed = owners.iter().copied().find(|key| self.jobs[key].claim.is_none());
        let holder = same_run.or(unclaimed).unwrap_or_else(|| self.add(Job::new(false, now)));
        for (&cgroup, owner) in claim.cgroups.iter().zip(owners) {
            if owner != holder {
                self.move_cgroup(cgroup, owner, holder, now);
            }
        }
        Some(holder)
    }

    fn move_cgroup(&mut self, cgroup: CgroupId, from: JobKey, to: JobKey, now: Instant) {
        let Some(member) = self.take_away(cgroup, now) else { return };
        self.give(member, to);
        // A job with no claim only stood in for the one that the cgroup now belongs to.
        if self.jobs.get(&from).is_some_and(|job| job.claim.is_none()) {
            let paused = self.jobs.remove(&from).and_then(|stand_in| stand_in.paused);
            if let Some((job, paused)) = self.jobs.get_mut(&to).zip(paused) {
                job.pause(paused.since).absorb(*paused);
            }
        }
    }

    /// Opens the account of a job whose scratch directory has been found on a guarded partition.
    pub fn locate_scratch(
        &mut self,
        key: JobKey,
        mount: Option<MountId>,
        partitions: &Partitions,
        now: Instant,
    ) {
        let Some(job) = self.jobs.get_mut(&key) else { return };
        if job.disk.is_some() || job.life.has_ended() {
            return;
        }
        let partition = mount.and_then(|mount| partitions.on(mount));
        job.has_own_volume = mount.is_some() && partition.is_none();
        let Some(partition) = partition else { return };
        job.open_disk_account(partition);

        // A job that had the same directory before has lost it.
        let path = job.disk.as_ref().map(|disk| disk.path.clone().into_os_string());
        for (_, other) in self.jobs.iter_mut().filter(|(other, _)| **other != key) {
            if other.disk.as_ref().map(|disk| disk.path.as_os_str()) == path.as_deref() {
                other.life.note_scratch_gone(now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::model::{Action, Bytes, Order, SlotName, Subject, Text};

    fn claim(run: &str, cgroups: &[u64]) -> Claim {
        Claim {
            run: run.into(),
            name: Text::new(run),
            owner: None,
            group: None,
            slot: SlotName("slot1@node".into()),
            cgroups: cgroups.iter().copied().map(CgroupId).collect(),
            scratch: None,
            cores: 1,
            memory: Bytes(1),
            disk: Bytes(1),
            started: SystemTime::UNIX_EPOCH,
            starts: None,
            runs_without_a_cgroup: false,
            global_id: None,
            layer: None,
            deserves_grace: false,
        }
    }

    fn listing(ids: &[u64]) -> BTreeMap<CgroupId, Cgroup> {
        let cgroup = |&id: &u64| Cgroup { id: CgroupId(id), path: id.to_string().into() };
        ids.iter().map(cgroup).map(|cgroup| (cgroup.id, cgroup)).collect()
    }

    #[test]
    fn a_job_that_inherits_a_cgroup_does_not_inherit_its_verdict() {
        let (mut roster, now) = (Roster::default(), Instant::now());
        roster.take_cgroups(listing(&[7]), now);
        roster.take_claims(vec![claim("first", &[7])], now, now);
        let Claim { slot, run, .. } = claim("first", &[7]);
        let order = Order {
            slot,
            run,
            action: Action::Hold,
            reason: String::new(),
            is_for_memory: true,
            is_soft: false,
            subject: Subject::default(),
        };
        roster.jobs.values_mut().for_each(|job| job.condemn(order.clone(), now));

        roster.take_claims(vec![claim("second", &[7])], now, now);
        assert_eq!(roster.owner_of(CgroupId(7)).unwrap().name(), Text::new("second"));
        assert!(roster.jobs.values().all(|job| job.life.pending_verdict().is_none()));
    }

    #[test]
    fn the_ranks_of_a_parallel_job_are_each_a_job() {
        let (mut roster, now) = (Roster::default(), Instant::now());
        let rank =
            |slot: &str, cgroup| Claim { slot: SlotName(slot.into()), ..claim("run", &[cgroup]) };
        roster.take_cgroups(listing(&[7, 8]), now);
        roster.take_claims(vec![rank("slot1", 7), rank("slot2", 8)], now, now);
        let slots =
            [7, 8].map(|id| roster.owner_of(CgroupId(id)).unwrap().claim.clone().unwrap().slot.0);
        assert_eq!(slots, ["slot1", "slot2"]);
    }

    #[test]
    fn a_job_gains_and_loses_cgroups_and_ends_with_its_last() {
        let (mut roster, now) = (Roster::default(), Instant::now());
        roster.take_cgroups(listing(&[7]), now);
        roster.take_claims(vec![claim("run", &[7])], now, now);
        roster.take_cgroups(listing(&[7, 8]), now);
        roster.take_claims(vec![claim("run", &[7, 8])], now, now);
        assert_eq!((roster.jobs.len(), roster.key_of(CgroupId(8))), (1, Some(JobKey(1))));

        roster.take_cgroups(listing(&[8]), now);
        assert_eq!(roster.present().count(), 1);
        roster.take_cgroups(listing(&[]), now);
        assert_eq!(roster.present().count(), 0);
    }
}
