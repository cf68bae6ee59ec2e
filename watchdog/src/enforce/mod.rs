//! The only code that signals, freezes or thaws. It owns one state for each job that is not running.

mod ask;
mod changes;
mod freezer;
mod signals;
mod throttle;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::Result;
use tracing::warn;
use watchdog_ebpf::{Call, CallState, Stop, StopKey};

use crate::model::{Ask, Cgroup, CgroupId, DiskUse, JobState, Pause, Resource};
use crate::probes::{Calls, Stops};
use changes::{SWAP_MAX, unless_gone};
use freezer::Freezer;
pub use signals::{kill, quit};
use throttle::Throttle;

pub struct Paused {
    pub state: JobState,
    pub since: Instant,
    /// When the pause began, or a further call was held.
    pub changed: Instant,
    pub resources: BTreeSet<Resource>,
    notes: Vec<(StopKey, Stop)>,
    calls: BTreeMap<u32, Call>,
    /// A failure is logged once in each pause.
    has_failed_to_freeze: bool,
    throttle: Option<Throttle>,
}

impl Paused {
    fn new() -> Self {
        let now = Instant::now();
        Self {
            state: JobState::Stopped,
            since: now,
            changed: now,
            resources: BTreeSet::new(),
            notes: Vec::new(),
            calls: BTreeMap::new(),
            has_failed_to_freeze: false,
            throttle: None,
        }
    }

    pub fn is_throttled(&self) -> bool {
        self.throttle.as_ref().is_some_and(Throttle::is_on)
    }

    pub fn on(&self, resource: Resource) -> Option<Pause> {
        let ask = ask::of(self.calls_on(resource));
        self.resources.contains(&resource).then(|| Pause { lasted: self.since.elapsed(), ask })
    }

    /// The walk must have begun at `changed` or later.
    pub fn ask_beyond(&self, resource: Resource, walk: &DiskUse) -> Ask {
        ask::checked(self.calls_on(resource), walk)
    }

    /// By inode number.
    pub fn files_on(&self, partition: usize) -> BTreeSet<u64> {
        self.calls_on(Resource::Disk(partition)).map(|call| call.place.number).collect()
    }

    fn calls_on(&self, resource: Resource) -> impl Iterator<Item = Call> {
        self.calls.values().copied().filter(move |call| Resource::from(call.target) == resource)
    }
}

pub struct Enforcer {
    stops: Stops,
    calls: Calls,
    freezer: Freezer,
    paused: BTreeMap<CgroupId, Paused>,
}

pub struct Released {
    pub processes: usize,
    pub settings: usize,
}

/// Undoes all that the two records list. It needs no daemon.
pub fn release() -> Result<Released> {
    let settings = changes::restore_all();
    let processes = Stops::pinned()?.map_or(0, |mut stops| {
        let notes = stops.list();
        signals::resume(&mut stops, notes)
    });
    Ok(Released { processes, settings: settings? })
}

/// Set on the jobs' common parent, this covers a new job from its first page.
pub fn forbid_swap(base: &Cgroup) {
    report(base, "keep jobs out of swap in", unless_gone(changes::set(base, SWAP_MAX, "0")));
}

pub fn allow_swap(base: &Cgroup) {
    report(base, "restore the swap limit of", changes::restore(base, SWAP_MAX));
}

fn report<T, E: Into<anyhow::Error>>(
    cgroup: &Cgroup,
    action: &str,
    result: Result<T, E>,
) -> Option<T> {
    let complain = |error: E| warn!("cannot {action} {:?}: {:#}", cgroup.path, error.into());
    result.map_err(complain).ok()
}

impl Enforcer {
    pub fn new(stops: Stops, calls: Calls) -> Result<Self> {
        Ok(Self { stops, calls, freezer: Freezer::new()?, paused: BTreeMap::new() })
    }

    pub fn calls(&mut self) -> &mut Calls {
        &mut self.calls
    }

    pub fn paused(&self) -> &BTreeMap<CgroupId, Paused> {
        &self.paused
    }

    /// Takes in what the probes have stopped, and returns the jobs that were running until now.
    pub fn collect(&mut self) -> Vec<CgroupId> {
        let mut new = Vec::new();
        self.paused.values_mut().for_each(|paused| paused.notes.clear());
        for (key, stop) in self.stops.list() {
            let paused = self.paused.entry(CgroupId(stop.job)).or_insert_with(|| {
                new.push(CgroupId(stop.job));
                Paused::new()
            });
            paused.resources.insert(Resource::from(stop.target));
            paused.notes.push((key, stop));
        }
        if self.paused.is_empty() {
            return new;
        }
        let earlier = self.paused.values_mut().flat_map(|it| std::mem::take(&mut it.calls));
        let earlier: BTreeMap<_, _> = earlier.collect();
        for (thread, call) in self.calls.list() {
            if let Some(paused) = self.paused.get_mut(&CgroupId(call.job))
                && call.state == CallState::HELD
            {
                paused.resources.insert(Resource::from(call.target));
                paused.calls.insert(thread, call);
                if earlier.get(&thread).is_none_or(|earlier| earlier.place != call.place) {
                    paused.changed = Instant::now();
                }
            }
        }
        new
    }

    /// Hands the job from the signal to the freezer, which it cannot undo.
    pub fn freeze(&mut self, job: &Cgroup) {
        let paused = self.paused.entry(job.id).or_insert_with(Paused::new);
        if let Err(error) = self.freezer.freeze(job) {
            if !std::mem::replace(&mut paused.has_failed_to_freeze, true) {
                warn!("cannot freeze {:?}, so only the brake holds it: {error:#}", job.path);
            }
            return;
        }
        if paused.state == JobState::Stopped {
            paused.state = JobState::Frozen;
        }
        signals::resume(&mut self.stops, paused.notes.drain(..));
    }

    pub fn condemn(&mut self, job: &Cgroup) {
        self.paused.entry(job.id).or_insert_with(Paused::new).state = JobState::Condemned;
        self.freeze(job);
    }

    /// Takes a paused job's latest memory use, and slows the job if that is still rising.
    pub fn contain(&mut self, job: &Cgroup, memory: u64) {
        if let Some(paused) = self.paused.get_mut(&job.id) {
            paused.throttle.get_or_insert_with(|| Throttle::new(job, memory)).follow(memory);
        }
    }

    pub fn resume(&mut self, job: CgroupId) -> Option<Paused> {
        let mut paused = self.paused.remove(&job)?;
        for (&thread, &call) in &paused.calls {
            if let Err(error) = self.calls.pass(thread, call) {
                warn!("cannot give thread {thread} its pass: {error:#}");
            }
        }
        paused.throttle.iter_mut().for_each(Throttle::lift);
        signals::resume(&mut self.stops, paused.notes.drain(..));
        if let Err(error) = self.freezer.thaw(job) {
            warn!("cannot thaw cgroup {}: {error:#}", job.0);
        }
        Some(paused)
    }

    /// Drops the gate's entries for threads that have ended.
    pub fn sweep(&mut self) {
        for (thread, _) in self.calls.list() {
            if procfs::process::Process::new(thread as i32).is_err() {
                self.calls.remove(thread);
            }
        }
    }
}
