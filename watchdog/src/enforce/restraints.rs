//! Brings each cgroup's settings to the restraint that it is to have, and back.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use tracing::{debug, warn};

use super::changes::Changes;
use super::freezer::Freezer;
use super::slowing::Slowing;
use super::stalls::StalledReaders;
use super::throttle::MemoryThrottle;
use crate::model::{Cgroup, CgroupId, JobState, Restraint, Shortfall, Unresumed};

pub struct Restraints {
    changes: Changes,
    freezer: Freezer,
    stalled_readers: StalledReaders,
    in_force: BTreeMap<CgroupId, InForce>,
}

struct InForce {
    cgroup: Cgroup,
    slowing: Slowing,
    throttle: MemoryThrottle,
    /// Why it cannot be slowed. That stands for the whole pause, unless it cannot be frozen either.
    hindrance: Option<String>,
    /// A failure is logged once in each pause.
    has_failed: bool,
}

impl Restraints {
    pub fn new(changes: Changes) -> Result<Self> {
        Ok(Self {
            freezer: Freezer::new(changes.clone())?,
            changes,
            stalled_readers: StalledReaders::default(),
            in_force: BTreeMap::new(),
        })
    }

    /// To be called again and again during a pause, so what fails is tried anew.
    pub fn apply(&mut self, cgroup: &Cgroup, wanted: Restraint, now: Instant) -> Option<Shortfall> {
        let changes = &self.changes;
        let own = self.in_force.entry(cgroup.id).or_insert_with(|| InForce {
            cgroup: cgroup.clone(),
            slowing: Slowing::default(),
            throttle: MemoryThrottle::default(),
            hindrance: None,
            has_failed: false,
        });
        // It has its time until a stalled reader is through, unless it is running away in that call.
        let stalls_others = wanted == Restraint::SLOW && self.stalled_readers.wait_for(cgroup);
        let slows = wanted.slows && !stalls_others;
        if slows && own.hindrance.is_none() {
            own.hindrance =
                own.slowing.apply(changes, cgroup, now).err().map(|it| format!("{it:#}"));
        }
        if own.slowing.has_a_queue {
            self.stalled_readers.search_if_due(now);
        }
        let must_freeze = wanted.freezes || own.hindrance.is_some();
        let frozen = if must_freeze { self.freezer.freeze(cgroup) } else { Ok(()) };
        // A thread needs time to get to where it freezes, and drops its locks on the way.
        let needs_its_time = frozen.is_ok() && (!slows || own.hindrance.is_some());
        let lifted = if needs_its_time { own.slowing.lift(changes, cgroup) } else { Ok(()) };
        let throttled = if wanted.throttles_memory {
            own.throttle.apply(changes, cgroup)
        } else {
            own.throttle.lift(changes, cgroup)
        };
        if let Err(error) = lifted.and(throttled) {
            debug!("trying {:?} again at the next step: {error:#}", cgroup.path);
        }

        let Err(error) = frozen else { return own.hindrance.clone().map(Shortfall::FrozenInstead) };
        if !std::mem::replace(&mut own.has_failed, true) {
            warn!("cannot freeze {:?}, so only the brake holds it: {error:#}", cgroup.path);
        }
        own.hindrance = None;
        Some(Shortfall::NotHeld)
    }

    /// Lifts as much as it can. After a failure it can be called again.
    pub fn lift(&mut self, cgroup: CgroupId) -> Result<(), Unresumed> {
        let Some(own) = self.in_force.get_mut(&cgroup) else { return Ok(()) };
        let leaves_it = |state| move |error| Unresumed { state, error: format!("{error:#}") };
        let throttle = own.throttle.lift(&self.changes, &own.cgroup);
        let slowing = own.slowing.lift(&self.changes, &own.cgroup);
        self.freezer.thaw(cgroup).map_err(leaves_it(JobState::Frozen))?;
        slowing.and(throttle).map_err(leaves_it(JobState::Slowed))?;
        self.in_force.remove(&cgroup);
        Ok(())
    }
}
