//! The measured state of the node and its jobs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use watchdog_ebpf::NodeCounts;

use super::budget::Budget;
use super::evidence::{Caps, Outside, Partition, Partitions, ThrashingDetector};
use super::jobs::{Job, Roster, Urgency};
use crate::config::{Capacity, Config, Mode};
use crate::model::{
    ActivityReading, Capability, Confinement, Decision, Grants, JobReadings, Level, Loans, Missing,
    NodeMemory, NodeReading, Reservations, Reserve, Resource, Terms, lacks,
};

pub struct Node {
    pub config: Config,
    pub disarmed_until: Option<Instant>,
    pub gate_is_live: bool,
    /// What the probes cannot do on this kernel.
    pub missing: Vec<Missing>,
    pub roster: Roster,
    pub caps: Caps,
    pub partitions: Partitions,
    pub counts: NodeCounts,
    pub memory: NodeMemory,
    confinements: Vec<Confinement>,
    /// What the jobs have lazily freed and written again. The kernel counts it as available.
    rewritten: u64,
    memory_reserve: Reserve,
    pub thrashing: ThrashingDetector,
    pub outside: Outside,
    pub reservations: Reservations,
    /// What victims have made that stays, until the shortage ends.
    pub left_behind: BTreeMap<Resource, u64>,
    /// These two are `None` unless the node lends memory. The grants are the oldest first.
    pub grants: Option<Grants>,
    pub loans: Option<Loans>,
    /// Those of the last step.
    pub decisions: BTreeMap<Resource, Decision>,
    /// Why the last step was given up.
    pub read_error: Option<String>,
    pub started: Instant,
    /// The time of day at the last reading, and when that was.
    pub clock: SystemTime,
    clock_read: Instant,
}

impl Node {
    pub fn new(
        config: Config,
        memory: NodeMemory,
        gate_is_live: bool,
        clock: SystemTime,
        now: Instant,
    ) -> Result<Self> {
        Ok(Self {
            memory_reserve: config.memory.reserve_of(memory.total, memory.cpus)?,
            config,
            disarmed_until: None,
            gate_is_live,
            missing: Vec::new(),
            roster: Roster::default(),
            caps: Caps::default(),
            partitions: Partitions::default(),
            counts: NodeCounts::default(),
            memory,
            confinements: Vec::new(),
            reservations: Reservations::default(),
            left_behind: BTreeMap::new(),
            rewritten: 0,
            thrashing: ThrashingDetector::default(),
            outside: Outside::default(),
            grants: None,
            loans: None,
            decisions: BTreeMap::new(),
            read_error: None,
            started: now,
            clock,
            clock_read: now,
        })
    }

    pub fn uptime(&self, now: Instant) -> Duration {
        now - self.started
    }

    pub fn lacks(&self, capability: Capability) -> bool {
        lacks(&self.missing, capability)
    }

    /// Whether the probes leave something unseen, so that the daemon has to look every second.
    pub fn needs_polling(&self) -> bool {
        use Capability::{JobCgroups, Threads};
        self.missing.iter().any(|Missing { capability, .. }| {
            capability.is_a_brake() || [JobCgroups, Threads].contains(capability)
        })
    }

    pub fn jobs_may_swap(&self) -> bool {
        self.config.memory.job_swap || self.caps.need_swap()
    }

    pub fn enforces(&self) -> bool {
        self.config.mode == Mode::Enforce && self.disarmed_until.is_none()
    }

    /// As a time of day.
    pub fn end_of_disarmament(&self, now: Instant) -> Option<String> {
        let end = self.clock + (self.disarmed_until?.max(now) - self.clock_read);
        Some(humantime::format_rfc3339_seconds(end).to_string())
    }

    pub fn closes_admission(&self) -> bool {
        self.enforces() && self.decisions.values().any(|decision| decision.closes_admission)
    }

    pub fn resources(&self) -> Vec<Resource> {
        [Resource::Memory].into_iter().chain(self.partitions.resources()).collect()
    }

    pub fn partition(&self, resource: Resource) -> Option<&Partition> {
        self.partitions.list.get(resource.partition()?)
    }

    pub fn level(&self, resource: Resource) -> (Level, Reserve) {
        match (resource, self.partition(resource)) {
            (Resource::Memory, _) => {
                let free = self.available_memory().saturating_sub(self.rewritten);
                (Level { total: self.memory.total.0, free }, self.memory_reserve)
            }
            (_, Some(partition)) => partition.level(resource),
            // A pause or a verdict can outlast the partition that it is about.
            (_, None) => (Level { total: 0, free: 0 }, Reserve(0)),
        }
    }

    /// The cgroup above the jobs that leaves them less memory than the node does, if one does.
    pub fn binding_limit(&self) -> Option<&Confinement> {
        let tightest = self.confinements.iter().min_by_key(|confinement| confinement.headroom);
        tightest.filter(|confinement| confinement.headroom < self.memory.available.0)
    }

    /// As the kernel counts it.
    pub fn available_memory(&self) -> u64 {
        self.binding_limit().map_or(self.memory.available.0, |confinement| confinement.headroom)
    }

    /// Sizes can change under a running daemon. A reserve that no longer fits is cut to a half.
    fn follow_the_sizes(&mut self) {
        let limits = self.confinements.iter().map(|confinement| confinement.limit);
        let total = limits.fold(self.memory.total, Ord::min);
        self.memory_reserve =
            self.config.memory.reserve_of(total, self.memory.cpus).unwrap_or(Reserve(total.0 / 2));
        for partition in &mut self.partitions.list {
            partition.follow_its_size(&self.config.disk, self.memory.cpus);
        }
    }

    pub fn is_tight(&self, resource: Resource) -> bool {
        let (level, reserve) = self.level(resource);
        reserve.is_near(level.free)
    }

    /// Whether the jobs have brought a partition near its reserve with space that no walk finds.
    pub fn hides_much(&self, resource: Resource) -> bool {
        matches!(resource, Resource::Disk(_))
            && self.outside.unfound(resource) > self.level(resource).1.ration()
    }

    /// Whether a verdict could hang on pages that the job shares with others, or locks for them.
    pub fn is_sharing_in_doubt(&self, job: &Job) -> bool {
        let may_lock_much = self.memory.locked_files > self.memory_reserve.ration();
        job.memory.has_locked_files()
            || (job.memory_urgency == Urgency::Verdict && job.memory.maps_shared_memory())
            || (may_lock_much && self.is_tight(Resource::Memory) && job.memory.amount().is_some())
    }

    pub fn is_any_tight(&self) -> bool {
        self.resources().into_iter().any(|resource| self.is_tight(resource))
    }

    pub fn has_a_paused_job(&self) -> bool {
        self.roster.pauses().next().is_some()
    }

    pub fn budget(&self) -> Budget {
        Budget { jobs: self.roster.jobs.len() as u32 }
    }

    pub fn notable_change(&self, resource: Resource) -> u64 {
        let (level, reserve) = self.level(resource);
        self.budget().notable_change(level.free, reserve)
    }

    /// Memory is not shared out by cores.
    pub fn cores(&self, resource: Resource) -> u32 {
        self.partition(resource).map_or(0, |partition| partition.cores)
    }

    pub fn capacity(&self, resource: Resource) -> Capacity {
        let (level, reserve) = self.level(resource);
        Capacity::of(level.total, reserve, self.cores(resource))
    }

    /// `None` unless the job's request is known, and there is a way to measure it.
    pub fn terms(&self, job: &Job, resource: Resource) -> Option<Terms> {
        if resource == Resource::Memory && job.memory.amount().is_none() {
            return None;
        }
        job.terms(resource, |claim| {
            self.config.terms(claim, resource, self.capacity(resource), self.clock)
        })
    }

    /// Changes nothing if one of the new reserves does not fit.
    pub fn reconfigure(&mut self, config: Config) -> Result<()> {
        config.memory.reserve_of(self.memory.total, self.memory.cpus)?;
        self.partitions.require_room_for_the_reserves(&config.disk)?;
        self.config = config;
        self.follow_the_sizes();
        Ok(())
    }

    pub fn set_partitions(&mut self, partitions: Partitions) {
        if partitions.is_same_as(&self.partitions) {
            self.partitions.take_the_images_of(partitions);
        } else {
            self.partitions = partitions;
            self.outside.forget_the_partitions();
            self.roster.jobs.values_mut().for_each(|job| {
                job.disk = None;
                job.elimination.start_from(job.counts.written);
            });
        }
    }

    /// Returns whether any job has become exempt, or has ceased to be.
    pub fn apply_exemptions(&mut self, now: Instant) -> bool {
        let mut has_changed = false;
        for job in self.roster.jobs.values_mut() {
            let Some(claim) = &job.claim else { continue };
            let is_exempt = self.config.exempt.covers(claim.owner.as_ref(), claim.group.as_ref());
            if is_exempt == job.is_exempt {
                continue;
            }
            has_changed = true;
            job.set_exempt(is_exempt);
            // What it has long held goes with it, and is growth on neither side.
            for resource in job.resources().into_iter().flatten() {
                let Some(amount) = job.amount(resource) else { continue };
                let settled = amount.saturating_sub(job.growth(resource, now)) as i64;
                self.outside.shift(resource, if is_exempt { settled } else { -settled });
            }
        }
        has_changed
    }

    pub fn take_reading(&mut self, reading: &NodeReading, now: Instant) {
        (self.clock, self.clock_read) = (reading.clock, now);
        (self.counts, self.memory) = (reading.counts, reading.memory);
        let figures = reading.spaces.iter().zip(reading.counts.partitions);
        let is_all_counted = !Capability::TAKING_SPACE.iter().any(|it| self.lacks(*it));
        for (partition, (space, counts)) in self.partitions.list.iter_mut().zip(figures) {
            // One that could not be measured keeps its last figures.
            if let Some(space) = space {
                partition.take_reading(*space, counts, is_all_counted);
            }
        }
        self.confinements.clone_from(&reading.confinements);
        self.follow_the_sizes();
    }

    pub fn take_reservations(&mut self, reservations: Reservations) {
        for (index, partition) in self.partitions.list.iter_mut().enumerate() {
            partition.take_calls_under_way(reservations.of(Resource::Disk(index)));
        }
        self.reservations = reservations;
    }

    pub fn take_activity(&mut self, activity: ActivityReading, now: Instant) {
        if let Some(paging) = activity.paging {
            self.thrashing.observe(self.uptime(now), paging);
        }
        let mut counts = activity.counts.into_iter();
        for job in self.roster.jobs.values_mut() {
            job.take_counts(&mut counts, now);
            job.forget_its_terms();
        }
    }

    pub fn take_job_readings(&mut self, mut readings: JobReadings, now: Instant) {
        let (outside, held_on_node) = (&mut self.outside, self.memory.held);
        self.roster.jobs.retain(|key, job| {
            let before = job.holding();
            job.take_memory(readings.memory.remove(key), held_on_node, now);
            job.follow_growth(now);
            let is_scratch_gone = readings.scratch_mounts.get(key) == Some(&None);
            if job.disk.is_none() || is_scratch_gone {
                job.life.note_scratch_gone(now);
            }
            let stays = !job.can_be_forgotten(now);
            outside.note_drops(before, stays.then(|| job.holding()));
            stays
        });
        self.rewritten = self.roster.jobs.values().map(|job| job.memory.rewritten()).sum();
        for (key, mount) in readings.scratch_mounts {
            self.roster.locate_scratch(key, mount, &self.partitions, now);
        }
        (0..self.partitions.list.len()).for_each(|index| self.eliminate(index, now));
        for resource in self.resources() {
            self.account_for_the_outside(resource, now);
        }
    }

    fn eliminate(&mut self, index: usize, now: Instant) {
        let interval = self.partitions.list[index].follow_its_losses(now);
        let is_the_only_one = self.partitions.list.len() == 1;
        let (mut by_jobs, mut unseen_of_jobs) = (0, 0);
        for job in self.roster.jobs.values_mut() {
            if job.disk.as_ref().map_or(is_the_only_one, |disk| disk.partition == index) {
                unseen_of_jobs += job.elimination.unseen();
                by_jobs += job.elimination.follow(interval, job.counts.written, now);
                job.disk
                    .iter_mut()
                    .for_each(|disk| disk.lower_its_proof(job.elimination.at_least()));
            } else if job.disk.is_none() {
                job.elimination.start_from(job.counts.written);
            }
        }
        let added = interval.left_for_outsiders(by_jobs, unseen_of_jobs);
        self.outside.allow_for_outsiders(Resource::Disk(index), added);
    }

    fn account_for_the_outside(&mut self, resource: Resource, now: Instant) {
        let (mut measured, mut counted_since) = (0, 0);
        for job in self.roster.jobs.values() {
            if let Some(amount) = job.present_amount(resource) {
                measured += amount;
            }
            if let Some(disk) = job.disk_on(resource) {
                counted_since += disk.yet_to_be_found(resource, &job.counts);
            } else if job.disk.is_none() && resource != Resource::Memory && job.awaits_request(now)
            {
                counted_since += job.count(resource);
            }
        }
        let level = self.level(resource);
        let has_unexplained_growth =
            self.outside.account(resource, level, measured, counted_since, now);
        if has_unexplained_growth || self.lacks(Capability::Writes) {
            let disks = self.roster.jobs.values_mut().filter_map(|job| job.disk.as_mut());
            for disk in disks.filter(|disk| Some(disk.partition) == resource.partition()) {
                disk.is_suspect = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Bytes;

    fn memory(total: Bytes) -> NodeMemory {
        NodeMemory {
            total,
            available: total,
            gauge: 0,
            held: 0,
            locked_files: 0,
            low_watermark: Bytes(0),
            cpus: 2,
        }
    }

    /// The headroom and the reserve in GiB, on a node that started with 40 GiB.
    fn after_reading(total_gib: u64, limit_gib: Option<u64>) -> (u64, u64) {
        let (clock, now) = (SystemTime::UNIX_EPOCH, Instant::now());
        let mut node =
            Node::new(Config::default(), memory(Bytes::gib(40)), true, clock, now).unwrap();
        let confinement =
            |limit: Bytes| Confinement { cgroup: "service".into(), limit, headroom: limit.0 };
        let reading = NodeReading {
            clock,
            counts: NodeCounts::default(),
            spaces: Vec::new(),
            memory: memory(Bytes::gib(total_gib)),
            confinements: limit_gib.map(Bytes::gib).map(confinement).into_iter().collect(),
        };
        node.take_reading(&reading, now);
        let (level, reserve) = node.level(Resource::Memory);
        (level.free >> 30, reserve.0 >> 30)
    }

    #[test]
    fn the_reserve_follows_memory_that_comes_online() {
        assert_eq!([40, 100].map(|total| after_reading(total, None)), [(40, 2), (100, 5)]);
    }

    #[test]
    fn a_limit_above_the_jobs_counts_only_if_it_is_the_lower() {
        assert_eq!([20, 60].map(|limit| after_reading(40, Some(limit))), [(20, 1), (40, 2)]);
    }
}
