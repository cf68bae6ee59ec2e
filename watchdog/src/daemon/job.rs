//! One job as the daemon follows it, from its first trace to its last.

use std::time::{Duration, Instant};

use watchdog_ebpf::{Counts, JobLines};

use super::disk_account::DiskAccount;
use super::exit::Exit;
use super::history::History;
use super::slope::Slope;
use super::trend::Trend;
use crate::measure::cgroup::CgroupFiles;
use crate::measure::job_memory;
use crate::model::{Bytes, Cgroup, CgroupId, Claim, LargestFew, Resource, Text};
use crate::report::status::Activity;

/// Verdicts on other jobs wait no longer than this for a new job's request.
const REQUEST_PATIENCE: Duration = Duration::from_secs(10);
/// No probe sees memory being freed. So a job with no new charges is measured this often, once
/// the memory held on the node has moved by `NOTABLE_CHANGE`.
const QUIET_MEASURE_EVERY: Duration = Duration::from_secs(5);
const NOTABLE_CHANGE: Bytes = Bytes::mib(4);

pub struct Job {
    pub cgroup: Option<Cgroup>,
    pub claim: Option<Claim>,
    /// When the survey that brought the claim began.
    pub claim_as_of: Instant,
    /// When a survey first found it running, but with no cgroup.
    homeless_since: Option<Instant>,
    pub first_seen: Instant,
    /// It was there before the daemon, so what it holds is not recent growth.
    pub is_adopted: bool,
    pub counts: Counts,
    pub per_second: Activity,
    rated: (Instant, Counts),
    pub memory: Option<MemoryUse>,
    pub memory_trend: Trend,
    pub disk: Option<DiskAccount>,
    /// These two are in the order of `resources`.
    slopes: [Slope; 3],
    pub histories: [History; 3],
    pub exit: Option<Exit>,
    /// In observe mode: it would have been preempted, and is not judged again.
    pub is_reported: bool,
    pub is_exempt: bool,
    pub is_counted: bool,
    /// As they stand in the kernel.
    pub lines: Option<JobLines>,
}

#[derive(Clone, Copy)]
pub struct MemoryUse {
    pub amount: u64,
    pub measured: Instant,
    pub charged_then: u64,
    ended_threads_then: u64,
    /// `None` if the job had just changed: the kernel's figures can lag by a moment.
    held_on_node_then: Option<u64>,
}

impl Job {
    pub fn new(cgroup: Option<Cgroup>, is_adopted: bool, now: Instant) -> Self {
        Self {
            cgroup,
            claim: None,
            claim_as_of: now,
            homeless_since: None,
            first_seen: now,
            is_adopted,
            counts: Counts::default(),
            per_second: Activity::default(),
            rated: (now, Counts::default()),
            memory: None,
            memory_trend: Self::new_trend(is_adopted, now),
            disk: None,
            slopes: Default::default(),
            histories: Default::default(),
            exit: None,
            is_reported: false,
            is_exempt: false,
            is_counted: false,
            lines: None,
        }
    }

    pub fn new_trend(is_adopted: bool, first_seen: Instant) -> Trend {
        if is_adopted { Trend::default() } else { Trend::starting_at_zero(first_seen) }
    }

    pub fn id(&self) -> Option<CgroupId> {
        self.cgroup.as_ref().map(|cgroup| cgroup.id)
    }

    pub fn name(&self) -> Text {
        match (&self.claim, &self.cgroup) {
            (Some(claim), _) => claim.name.clone(),
            (None, cgroup) => Text::new(cgroup.as_ref().map(Cgroup::name).unwrap_or_default()),
        }
    }

    pub fn slot(&self) -> Option<Text> {
        self.claim.as_ref().map(|claim| Text::new(&claim.slot.0))
    }

    pub fn owner(&self) -> Option<Text> {
        self.claim.as_ref()?.owner.clone()
    }

    pub fn largest_processes(&self) -> LargestFew {
        job_memory::largest_processes(self.cgroup.iter().flat_map(Cgroup::processes))
    }

    pub fn take_claim(&mut self, claim: Claim, as_of: Instant) {
        let is_homeless = claim.has_process && claim.cgroup.is_none();
        self.homeless_since = self.homeless_since.or(Some(as_of)).filter(|_| is_homeless);
        (self.claim, self.claim_as_of) = (Some(claim), as_of);
    }

    /// One survey does not prove it: the cgroup may have been made while the question was out.
    pub fn may_run_outside_any_cgroup(&self) -> bool {
        self.homeless_since == Some(self.claim_as_of) && self.exit.is_none()
    }

    pub fn runs_outside_any_cgroup(&self) -> bool {
        self.homeless_since.is_some_and(|since| since < self.claim_as_of)
    }

    pub fn awaits_request(&self, now: Instant) -> bool {
        let is_complete = self.claim.is_some() && self.disk.is_some();
        !is_complete && self.exit.is_none() && now - self.first_seen < REQUEST_PATIENCE
    }

    /// The kernel had no room for its counts or its lines.
    pub fn lacks_lines(&self) -> bool {
        self.cgroup.is_some() && !self.is_exempt && self.lines.is_none()
    }

    pub fn resources(&self) -> [Option<Resource>; 3] {
        let partition = self.disk.as_ref().map(|disk| disk.partition);
        [Some(Resource::Memory), partition.map(Resource::Disk), partition.map(Resource::Inodes)]
    }

    pub fn disk_on(&self, resource: Resource) -> Option<&DiskAccount> {
        self.disk.as_ref().filter(|disk| Some(disk.partition) == resource.partition())
    }

    pub fn amount(&self, resource: Resource) -> Option<u64> {
        match resource {
            Resource::Memory => self.memory.map(|memory| memory.amount),
            _ => {
                self.disk_on(resource).and_then(|disk| disk.found().map(|_| disk.amount(resource)))
            }
        }
    }

    pub fn measured_at(&self, resource: Resource) -> Option<Instant> {
        match resource {
            Resource::Memory => self.memory.map(|memory| memory.measured),
            _ => self.disk_on(resource)?.measured_at(),
        }
    }

    pub fn trend(&self, resource: Resource) -> Option<&Trend> {
        match resource {
            Resource::Memory => Some(&self.memory_trend),
            _ => Some(self.disk_on(resource)?.trend(resource)),
        }
    }

    pub fn steady_rate(&self, resource: Resource) -> f64 {
        let index = self.resources().iter().position(|own| *own == Some(resource));
        index.map_or(0.0, |index| self.slopes[index].rate())
    }

    /// The probes' counts include page cache and files since deleted, so they only say whether the
    /// last measurement still holds.
    pub fn follow_growth(&mut self, now: Instant) {
        let sample = |resource| {
            let has_added = |disk: &DiskAccount| disk.added_since(resource, &self.counts) > 0;
            let is_stale = self.disk_on(resource).is_some_and(has_added);
            Some((if is_stale { self.measured_at(resource)? } else { now }, self.amount(resource)?))
        };
        let samples = self.resources().map(|resource| sample(resource?));
        for ((slope, history), sample) in
            self.slopes.iter_mut().zip(&mut self.histories).zip(samples)
        {
            match sample {
                Some((at, amount)) => {
                    slope.record(at, amount as i64);
                    history.record(now, amount);
                }
                None => *slope = Slope::default(),
            }
        }
    }

    pub fn take_counts(&mut self, counts: Option<Counts>, now: Instant) {
        self.is_counted = counts.is_some();
        let Some(counts) = counts else { return };
        self.counts = counts;
        let (then, before) = self.rated;
        let seconds = (now - then).as_secs_f64();
        if seconds >= 1.0 {
            self.per_second = activity(|count| {
                (count(&counts).saturating_sub(count(&before)) as f64 / seconds) as u64
            });
            self.rated = (now, counts);
        }
    }

    /// Whether it may have freed memory since it was measured.
    pub fn memory_is_in_doubt(&self, held_on_node: u64) -> bool {
        let is_calm = |then: u64| then.abs_diff(held_on_node) < NOTABLE_CHANGE.0;
        self.memory.is_some_and(|it| !self.is_counted || !it.held_on_node_then.is_some_and(is_calm))
    }

    /// Leaves a job alone whose last figure should still hold, unless `is_urgent`.
    pub fn measure_memory(&mut self, is_urgent: bool, held_on_node: u64, now: Instant) {
        let Counts { charged, ended_threads, .. } = self.counts;
        let unchanged = self.memory.filter(|memory| {
            (memory.charged_then, memory.ended_threads_then) == (charged, ended_threads)
        });
        let current = unchanged.filter(|memory| {
            !self.memory_is_in_doubt(held_on_node) || now - memory.measured < QUIET_MEASURE_EVERY
        });
        let Some(cgroup) = &self.cgroup else {
            self.memory = None;
            return;
        };
        if let Some(memory) = current.filter(|_| !is_urgent && self.exit.is_none()) {
            self.memory_trend.record(now, memory.amount as i64);
            return;
        }
        let used = job_memory::used(cgroup);
        // Asked after measuring, so that a job in mid-exit is not taken for a small one.
        let is_populated = cgroup.is_populated().unwrap_or(false);
        if is_populated {
            // New work in an emptied cgroup is not under the old verdict.
            self.exit.take_if(|exit| !exit.awaits_the_scheduler());
        } else if self.counts.charged > 0 || self.exit.is_some() {
            self.end(now);
        }
        self.memory = used.map(|used| MemoryUse {
            amount: used.0,
            measured: now,
            charged_then: charged,
            ended_threads_then: ended_threads,
            held_on_node_then: unchanged.map(|_| held_on_node),
        });
        self.memory_trend.record(now, used.map_or(0, |used| used.0 as i64));
    }
}

/// Fills in each field by applying `figure` to that field's counter.
pub fn activity(figure: impl Fn(fn(&Counts) -> u64) -> u64) -> Activity {
    Activity {
        minor_faults: figure(|counts| counts.minor_faults),
        major_faults: figure(|counts| counts.major_faults),
        charged: figure(|counts| counts.charged),
        written: figure(|counts| counts.written),
        files: figure(|counts| counts.files),
    }
}
