//! The measured state of the node and its jobs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Instant, SystemTime};

use anyhow::Result;
use tracing::debug;
use watchdog_ebpf::{Counts, NodeCounts};

use super::disk_account::DiskAccount;
use super::job::Job;
use super::partition::{Partition, Partitions};
use super::roster::Roster;
use super::slope::Slope;
use super::trend::Trend;
use crate::config::{Capacity, Config, Mode};
use crate::enforce::Enforcer;
use crate::measure::filesystem::Level;
use crate::measure::node_memory::{self, NodeMemory};
use crate::measure::scratch::DiskUse;
use crate::model::{Bytes, Decision, JobKey, Reserve, Resource, Terms};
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
    outside: BTreeMap<Resource, Outside>,
    /// Of the last step.
    pub decisions: BTreeMap<Resource, Decision>,
    /// The routine walks that are due, but wait for a running one to end.
    pub waiting_walks: VecDeque<JobKey>,
    pub started: Instant,
    /// At the last step.
    pub clock: SystemTime,
}

/// The use of one resource by everything but the jobs.
#[derive(Default)]
struct Outside {
    trend: Trend,
    slope: Slope,
    /// The level that walks of the jobs have already failed to account for.
    explained: Option<i64>,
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
            outside: BTreeMap::new(),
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
            // What it has long held changes sides with it, and is growth on neither.
            for (&resource, outside) in &mut self.outside {
                let growth = job.trend(resource).map_or(0, |trend| trend.growth(now));
                let settled = job.amount(resource).unwrap_or(0).saturating_sub(growth) as i64;
                outside.trend.shift(if is_exempt { settled } else { -settled });
                outside.explained = None;
            }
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

    /// It is found by subtraction, and rises with every job that starts, so it has to last.
    pub fn outside_rate(&self, resource: Resource) -> f64 {
        self.outside.get(&resource).map_or(0.0, |outside| outside.slope.lasting_rate())
    }

    pub fn outside_growth(&self, resource: Resource, now: Instant) -> u64 {
        self.outside.get(&resource).map_or(0, |outside| outside.trend.growth(now))
    }

    pub fn set_partitions(&mut self, partitions: Partitions) {
        if !partitions.is_same_as(&self.partitions) {
            self.partitions = partitions;
            self.outside.retain(|resource, _| *resource == Resource::Memory);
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
            before.note_drops(stays.then_some(job), outside);
            stays
        });
        resources.into_iter().for_each(|resource| self.account_outside(resource, now));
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
        before.note_drops(Some(job), &mut self.outside);
    }

    fn account_outside(&mut self, resource: Resource, now: Instant) {
        let (level, reserve) = self.level(resource);
        let jobs = &mut self.roster.jobs;
        let measured: u64 = jobs.values().filter_map(|job| present(job, resource)).sum();
        let at_most = level.total as i64 - level.free as i64 - measured as i64;
        let outside = self.outside.entry(resource).or_default();
        outside.trend.record(now, at_most);

        let counted = jobs
            .values()
            .filter_map(|job| Some(job.disk_on(resource)?.added_since(resource, &job.counts)));
        let at_least = at_most.saturating_sub_unsigned(counted.sum());
        outside.slope.record(now, at_least);
        let explained = outside.explained.get_or_insert(at_most);
        if at_least > *explained + reserve.floor() as i64 / 2 {
            let disks = jobs.values_mut().filter_map(|job| job.disk.as_mut());
            disks
                .filter(|disk| Some(disk.partition) == resource.partition())
                .for_each(|disk| disk.is_suspect = true);
            *explained = at_most;
        }
        *explained = at_most.min(*explained);
    }
}

/// What a job holds, as far as is known. It keeps its last walk after its scratch has gone, and an
/// exempt job belongs to the outside.
fn present(job: &Job, resource: Resource) -> Option<u64> {
    let is_there = resource == Resource::Memory || !job.is_cleared();
    job.amount(resource).filter(|_| is_there && !job.is_exempt)
}

/// A job's figures before an update.
struct Holding([Option<(Resource, Instant, u64)>; 3]);

impl Holding {
    fn of(job: &Job) -> Self {
        let figure =
            |resource| Some((resource, job.measured_at(resource)?, present(job, resource)?));
        Self(job.resources().map(|resource| figure(resource?)))
    }

    fn note_drops(self, job: Option<&Job>, outside: &mut BTreeMap<Resource, Outside>) {
        for (resource, since, before) in self.0.into_iter().flatten() {
            let drop =
                before.saturating_sub(job.and_then(|job| present(job, resource)).unwrap_or(0));
            if drop > 0
                && let Some(outside) = outside.get_mut(&resource)
            {
                outside.trend.undo_dip(since, drop);
                outside.explained = outside.explained.map(|it| it.saturating_add_unsigned(drop));
            }
        }
    }
}
