//! The measured state of the node and its jobs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Instant, SystemTime};

use anyhow::Result;
use tracing::debug;
use watchdog_ebpf::{Counts, NodeCounts};

use super::disk_account::DiskAccount;
use super::job::Job;
use super::outside::{Holding, Outside};
use super::partition::{Partition, Partitions};
use super::roster::Roster;
use crate::config::{Capacity, Config, Mode};
use crate::enforce::Enforcer;
use crate::measure::node_memory::{self};
use crate::model::{Bytes, Decision, DiskUse, JobKey, Level, NodeMemory, Reserve, Resource, Terms};
use crate::policy::thrashing::Detector;
use crate::probes::Counters;

pub struct Node {
    pub config: Config,
    pub disarmed_until: Option<Instant>,
    pub roster: Roster,
    pub partitions: Partitions,
    pub counts: NodeCounts,
    pub memory: NodeMemory,
    pub low_watermark: Bytes,
    memory_reserve: Reserve,
    pub thrashing: Detector,
    pub outside: Outside,
    /// Of the last step.
    pub decisions: BTreeMap<Resource, Decision>,
    /// The routine walks that are due, but wait for a running one to end.
    pub waiting_walks: VecDeque<JobKey>,
    pub started: Instant,
    /// At the last step.
    pub clock: SystemTime,
}

pub struct Reserves {
    memory: Reserve,
    partitions: Vec<Reserve>,
}

impl Node {
    pub fn new(config: Config) -> Result<Self> {
        let low_watermark = node_memory::low_watermark()?;
        let memory = node_memory::read(low_watermark)?;
        Ok(Self {
            memory_reserve: config.memory.reserve_of(memory.total)?,
            config,
            disarmed_until: None,
            roster: Roster::default(),
            partitions: Partitions::default(),
            counts: NodeCounts::default(),
            memory,
            low_watermark,
            thrashing: Detector::default(),
            outside: Outside::default(),
            decisions: BTreeMap::new(),
            waiting_walks: VecDeque::new(),
            started: Instant::now(),
            clock: SystemTime::now(),
        })
    }

    pub fn enforces(&self) -> bool {
        self.config.mode == Mode::Enforce && self.disarmed_until.is_none()
    }

    pub fn closes_admission(&self) -> bool {
        self.enforces() && self.decisions.values().any(|decision| decision.closes_admission)
    }

    /// Whether anything may fall due with no further change.
    pub fn has_timers(&self) -> bool {
        let lasts =
            |it: &Decision| it.closes_admission || it.outlook.is_warned || !it.waiting.is_empty();
        let is_unsettled = |job: &Job| {
            job.exit.is_some() || job.disk.is_none() || job.memory_is_in_doubt(self.memory.held)
        };
        self.disarmed_until.is_some()
            || self.thrashing.is_thrashing()
            || self.decisions.values().any(lasts)
            || self.roster.jobs.values().any(is_unsettled)
    }

    pub fn reserves_under(&self, config: &Config) -> Result<Reserves> {
        let of =
            |it: &Partition| config.disk.reserve_of(Bytes(it.level(Resource::Disk(0)).0.total));
        Ok(Reserves {
            memory: config.memory.reserve_of(self.memory.total)?,
            partitions: self.partitions.list.iter().map(of).collect::<Result<_>>()?,
        })
    }

    pub fn reconfigure(&mut self, config: Config, reserves: Reserves) {
        (self.config, self.memory_reserve) = (config, reserves.memory);
        for (partition, reserve) in self.partitions.list.iter_mut().zip(reserves.partitions) {
            partition.reserve = reserve;
        }
    }

    /// Returns whether any job has become exempt, or has ceased to be.
    pub fn apply_exemptions(&mut self, now: Instant) -> bool {
        let mut has_changed = false;
        for job in self.roster.jobs.values_mut() {
            let Some(claim) = &job.claim else { continue };
            let is_exempt = self.config.exempt.covers(claim.owner.as_ref(), claim.group.as_ref());
            if std::mem::replace(&mut job.is_exempt, is_exempt) == is_exempt {
                continue;
            }
            has_changed = true;
            job.counts = Counts::default();
            job.disk = job.disk.take().map(DiskAccount::with_new_counts);
            job.forget_verdict();
            self.outside.change_sides(job, now);
        }
        has_changed
    }

    pub fn resources(&self) -> Vec<Resource> {
        [Resource::Memory].into_iter().chain(self.partitions.resources()).collect()
    }

    pub fn partition(&self, resource: Resource) -> Option<&Partition> {
        self.partitions.list.get(resource.partition()?)
    }

    pub fn level(&self, resource: Resource) -> (Level, Reserve) {
        let memory = Level { total: self.memory.total.0, free: self.memory.available.0 };
        self.partition(resource).map_or((memory, self.memory_reserve), |it| it.level(resource))
    }

    pub fn is_near_reserve(&self, resource: Resource) -> bool {
        let (level, reserve) = self.level(resource);
        reserve.is_near(level.free)
    }

    /// Memory is not shared out by cores.
    pub fn cores(&self, resource: Resource) -> u32 {
        self.partition(resource).map_or(0, |partition| partition.cores)
    }

    pub fn capacity(&self, resource: Resource) -> Capacity {
        let (level, reserve) = self.level(resource);
        Capacity::of(level.total, reserve, self.cores(resource))
    }

    pub fn terms(&self, job: &Job, resource: Resource) -> Option<Terms> {
        let is_measured = match resource {
            Resource::Memory => job.memory.is_some(),
            _ => job.disk_on(resource).is_some(),
        };
        let claim = job.claim.as_ref().filter(|_| is_measured)?;
        Some(self.config.terms(claim, resource, self.capacity(resource), self.clock))
    }

    pub fn set_partitions(&mut self, partitions: Partitions) {
        if !partitions.is_same_as(&self.partitions) {
            self.partitions = partitions;
            self.outside.forget_the_partitions();
            self.roster.jobs.values_mut().for_each(|job| job.disk = None);
        }
    }

    /// Counts are read before the levels that they are paired with.
    pub fn measure_levels(&mut self, counters: &Counters) -> Result<()> {
        self.counts = counters.node()?;
        for (partition, counts) in self.partitions.list.iter_mut().zip(self.counts.partitions) {
            if let Err(error) = partition.measure(counts) {
                debug!("keeping the last figures: {error:#}");
            }
        }
        self.memory = node_memory::read(self.low_watermark)?;
        Ok(())
    }

    pub fn measure(
        &mut self,
        counters: &Counters,
        enforcer: &Enforcer,
        now: Instant,
    ) -> Result<()> {
        self.clock = SystemTime::now();
        self.measure_levels(counters)?;
        let uptime = now - self.started;
        if self.thrashing.is_due(uptime)
            && let Some(paging) = node_memory::paging(self.counts.total.major_faults)
        {
            self.thrashing.observe(uptime, paging);
        }

        let resources = self.resources();
        let paused = enforcer.paused();
        let is_tight = |&resource: &Resource| {
            let (level, reserve) = self.level(resource);
            let asks = paused.values().filter_map(|it| Some(it.on(resource)?.ask.at_most));
            reserve.is_near(asks.fold(level.free, u64::saturating_sub))
        };
        let is_urgent = self.thrashing.is_thrashing() || resources.iter().any(is_tight);
        // Only a fresh figure convicts, and the limit may be newer than the last one.
        let jobs = self.roster.jobs.iter().filter(|(_, job)| self.is_past_its_memory_limit(job));
        let suspects: BTreeSet<_> = jobs.map(|(key, _)| *key).collect();
        let (outside, held) = (&mut self.outside, self.memory.held);
        self.roster.jobs.retain(|key, job| {
            let before = Holding::of(job);
            job.take_counts(job.id().and_then(|id| counters.job(id)), now);
            let is_paused = job.id().is_some_and(|id| paused.contains_key(&id));
            job.measure_memory(is_urgent || is_paused || suspects.contains(key), held, now);
            job.follow_growth(now);
            if job.exit.is_some() && job.pending_order().is_none() && job.scratch_is_gone() {
                job.clear(now);
            }
            let stays = !job.can_be_forgotten(now);
            outside.note_drops(before, stays.then_some(job));
            stays
        });
        for resource in resources {
            self.outside.account(resource, self.level(resource), &mut self.roster.jobs, now);
        }
        Ok(())
    }

    fn is_past_its_memory_limit(&self, job: &Job) -> bool {
        let limit = self.terms(job, Resource::Memory).and_then(|terms| terms.limit);
        !job.is_exempt
            && !job.is_reported
            && limit.is_some()
            && job.amount(Resource::Memory) > limit
    }

    pub fn take_finding(&mut self, job: JobKey, found: DiskUse, is_complete: bool) {
        let Some(job) = self.roster.jobs.get_mut(&job) else { return };
        let before = Holding::of(job);
        if let Some(disk) = &mut job.disk {
            disk.take_finding(found, is_complete, Instant::now());
        }
        self.outside.note_drops(before, Some(job));
    }
}
