//! The only code that signals, freezes or thaws. It decides nothing, and keeps only what it needs to
//! undo its own acts.

mod changes;
mod freezer;
mod listings;
mod oom_kill;
mod parents;
mod release;
mod reservations;
mod signals;
mod throttle;

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use tracing::warn;
use watchdog_ebpf::{Alert, Call, CallState, Stop, StopKey};

use crate::model::{Answer, Cgroup, CgroupId, Stopped, ThrottleStage};
use crate::probes::{Alerts, Calls, PauseMaps, Stops};
use changes::{SWAP_MAX, unless_gone, warn_unless_done};
use freezer::Freezer;
use listings::Listings;
pub use oom_kill::oom_kill;
use parents::Parents;
pub use release::{Released, release, take_over};
use reservations::CallsUnderWay;
pub use signals::{kill, quit};
use throttle::Throttle;

/// What there is to undo in one cgroup.
#[derive(Default)]
struct Restraints {
    /// They stay in the kernel until the resume, so that each wakes the daemon only once.
    alerts: Vec<Alert>,
    /// The probes' notes of the processes that they stopped, as last collected.
    notes: Vec<(StopKey, Stop)>,
    /// By thread.
    held_calls: Vec<(u32, Call)>,
    /// Of the processes that have been handed to the freezer.
    parents: Parents,
    throttle: Throttle,
    /// A failure is logged once in each pause.
    has_failed_to_freeze: bool,
}

pub struct Enforcer {
    alerts: Alerts,
    stops: Stops,
    listings: Listings,
    calls: Calls,
    under_way: CallsUnderWay,
    freezer: Freezer,
    restrained: BTreeMap<CgroupId, Restraints>,
    /// Those whose swap limit was last seen to.
    swap_set_on: Vec<Cgroup>,
    /// Of the processes that have been resumed lately.
    parents: Parents,
}

fn set_swap(base: &Cgroup, is_allowed: bool) {
    if is_allowed {
        warn_unless_done(base, "restore the swap limit of", changes::restore(base, SWAP_MAX));
    } else {
        let outcome = unless_gone(changes::set(base, SWAP_MAX, "0"));
        warn_unless_done(base, "keep jobs out of swap in", outcome);
    }
}

impl Enforcer {
    pub fn new(PauseMaps { alerts, stops, calls, reservations }: PauseMaps) -> Result<Self> {
        Ok(Self {
            alerts,
            stops,
            listings: Listings::default(),
            calls,
            under_way: CallsUnderWay(reservations),
            freezer: Freezer::new()?,
            restrained: BTreeMap::new(),
            swap_set_on: Vec::new(),
            parents: Parents::default(),
        })
    }

    /// For when all that it has collected has been released by other means.
    pub fn forget_all(&mut self) {
        self.restrained.clear();
        self.listings = Listings::default();
    }

    /// Set on the jobs' common parent, a ban covers a new job from its first page. A container
    /// needs one of its own, whose note has to go with it.
    pub fn set_swap(&mut self, cgroups: Vec<Cgroup>, is_allowed: bool) {
        let gone = self.swap_set_on.iter().filter(|earlier| !cgroups.contains(earlier));
        gone.for_each(|cgroup| set_swap(cgroup, true));
        cgroups.iter().for_each(|cgroup| set_swap(cgroup, is_allowed));
        self.swap_set_on = cgroups;
    }

    pub fn restrains_any(&self) -> bool {
        !self.restrained.is_empty()
    }

    pub fn calls(&mut self) -> &mut Calls {
        &mut self.calls
    }

    /// Takes in what the probes have stopped. Each cgroup that this names must be resumed some time.
    ///
    /// `notes_made` is the probes' count, read just before.
    pub fn collect(&mut self, notes_made: u64) -> Stopped {
        let mut stopped =
            Stopped { under_way: self.under_way.sums(&mut self.calls), ..Stopped::default() };
        let now = Instant::now();
        if self.restrained.is_empty() && self.listings.would_be_empty(notes_made, now) {
            return stopped;
        }
        for restraints in self.restrained.values_mut() {
            restraints.alerts.clear();
            restraints.notes.clear();
            restraints.held_calls.clear();
        }
        for alert in self.alerts.list() {
            stopped.alerts.push((CgroupId(alert.job), alert.target.into()));
            self.restrained.entry(CgroupId(alert.job)).or_default().alerts.push(alert);
        }
        for (key, stop) in self.stops.list() {
            stopped.processes.push((CgroupId(stop.job), stop.target.into()));
            self.restrained.entry(CgroupId(stop.job)).or_default().notes.push((key, stop));
        }
        self.listings.take(self.restrained.is_empty(), notes_made, now);
        if self.restrained.is_empty() {
            return stopped;
        }
        for (thread, call) in self.calls.list() {
            if let Some(restraints) = self.restrained.get_mut(&CgroupId(call.job))
                && call.state == CallState::HELD
            {
                restraints.held_calls.push((thread, call));
                stopped.calls.push((thread, call));
            }
        }
        stopped
    }

    /// Returns whether that worked.
    pub fn freeze(&mut self, cgroup: &Cgroup) -> bool {
        let restraints = self.restrained.entry(cgroup.id).or_default();
        if let Err(error) = self.freezer.freeze(cgroup) {
            if !restraints.has_failed_to_freeze {
                warn!("cannot freeze {:?}, so only the brake holds it: {error:#}", cgroup.path);
            }
            restraints.has_failed_to_freeze = true;
            return false;
        }
        true
    }

    /// For a cgroup that is frozen, and so needs no signal to hold it.
    pub fn continue_the_stopped(&mut self, cgroup: CgroupId) {
        if let Some(restraints) = self.restrained.get_mut(&cgroup) {
            signals::resume(&mut self.stops, restraints.notes.drain(..), &mut restraints.parents);
        }
    }

    pub fn throttle(&mut self, cgroup: &Cgroup, stage: ThrottleStage) {
        self.restrained.entry(cgroup.id).or_default().throttle.add(cgroup, stage);
    }

    pub fn unthrottle(&mut self, cgroup: CgroupId) {
        if let Some(restraints) = self.restrained.get_mut(&cgroup) {
            restraints.throttle.lift();
        }
    }

    /// Keeps the next resume from giving this thread's call its pass.
    pub fn answer(&mut self, thread: u32, answer: Answer) {
        for restraints in self.restrained.values_mut() {
            for (_, call) in restraints.held_calls.extract_if(.., |(held, _)| *held == thread) {
                if answer == Answer::NoSpace {
                    // A thread that has ended needs no answer.
                    let _ = self.calls.answer(thread, call, CallState::REFUSED);
                }
            }
        }
    }

    pub fn resume(&mut self, cgroup: CgroupId) {
        let Some(mut restraints) = self.restrained.remove(&cgroup) else { return };
        for (thread, call) in restraints.held_calls {
            if self.calls.answer(thread, call, CallState::PASSED).is_ok() {
                self.under_way.add(thread, &call);
            }
        }
        restraints.alerts.iter().for_each(|alert| self.alerts.remove(alert));
        restraints.throttle.lift();
        signals::resume(&mut self.stops, restraints.notes, &mut restraints.parents);
        self.parents.absorb(restraints.parents);
        if let Err(error) = self.freezer.thaw(cgroup) {
            warn!("cannot thaw cgroup {}: {error:#}", cgroup.0);
        }
    }

    pub fn wake_parents(&mut self, is_last: bool) {
        self.parents.wake();
        if is_last {
            self.parents = Parents::default();
        }
    }
}
