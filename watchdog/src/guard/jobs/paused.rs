//! One job's pause, and the calls of its that are held at the gate.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use watchdog_ebpf::Call;

use super::throttle::Throttle;
use crate::guard::evidence::held_calls;
use crate::model::{Ask, DiskUse, Pause, Resource};

/// What the daemon holds a paused job with.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    /// Only the kernel's signals hold it, which the job could undo.
    Nothing,
    Slowed,
    /// It is condemned.
    Frozen,
    /// It cannot be slowed.
    FrozenInstead,
    /// It can be neither slowed nor frozen.
    Failed,
}

pub struct Paused {
    pub hold: Hold,
    /// The kernel has sent one of its processes SIGSTOP.
    pub is_stopped: bool,
    pub since: Instant,
    /// When the pause began, or a further call was held.
    pub changed: Instant,
    /// Those that it waits for, or that the probes have paused it for.
    pub resources: BTreeSet<Resource>,
    /// Those on which its counts have reached its limit in this pause.
    pub at_its_limit: BTreeSet<Resource>,
    /// By thread.
    calls: BTreeMap<u32, Call>,
    pub throttle: Throttle,
}

impl Paused {
    pub fn new(now: Instant) -> Self {
        Self {
            hold: Hold::Nothing,
            is_stopped: false,
            since: now,
            changed: now,
            resources: BTreeSet::new(),
            at_its_limit: BTreeSet::new(),
            calls: BTreeMap::new(),
            throttle: Throttle::default(),
        }
    }

    /// For the pause of a cgroup that has turned out to be the same job's.
    pub fn absorb(&mut self, other: Self) {
        self.since = self.since.min(other.since);
        self.changed = self.changed.max(other.changed);
        self.hold = self.hold.max(other.hold);
        self.is_stopped |= other.is_stopped;
        self.resources.extend(other.resources);
        self.calls.extend(other.calls);
        if other.throttle.is_on() {
            self.throttle = other.throttle;
        }
    }

    /// Takes all that are held now.
    pub fn take_calls(&mut self, calls: BTreeMap<u32, Call>, now: Instant) {
        for (thread, call) in &calls {
            self.resources.insert(call.target.into());
            if self.calls.get(thread).is_none_or(|earlier| earlier.place != call.place) {
                self.changed = now;
            }
        }
        self.calls = calls;
    }

    pub fn is_for(&self, partition: usize) -> bool {
        self.resources.iter().any(|resource| resource.partition() == Some(partition))
    }

    pub fn on(&self, resource: Resource, now: Instant) -> Option<Pause> {
        let pause = || Pause {
            lasted: now - self.since,
            ask: self.ask(resource),
            largest_call: self.calls_on(resource).map(|call| call.growth.at_most).fold(0, u64::max),
        };
        self.resources.contains(&resource).then(pause)
    }

    pub fn ask(&self, resource: Resource) -> Ask {
        held_calls::of(self.calls_on(resource))
    }

    /// The walk must have begun at `changed` or later.
    pub fn ask_beyond(&self, resource: Resource, walk: &DiskUse) -> Ask {
        held_calls::checked(self.calls_on(resource), walk)
    }

    /// By inode number.
    pub fn files_on(&self, partition: usize) -> BTreeSet<u64> {
        self.calls_on(Resource::Disk(partition)).map(|call| call.place.number).collect()
    }

    pub fn calls_by_thread(&self, resource: Resource) -> impl Iterator<Item = (u32, Call)> {
        let calls = self.calls.iter().map(|(thread, call)| (*thread, *call));
        calls.filter(move |(_, call)| Resource::from(call.target) == resource)
    }

    fn calls_on(&self, resource: Resource) -> impl Iterator<Item = Call> {
        self.calls_by_thread(resource).map(|(_, call)| call)
    }
}
