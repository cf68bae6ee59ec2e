//! The only code that slows, freezes, signals or resumes a job. It decides nothing, and keeps only what it needs to
//! undo its own acts.

mod changes;
mod freezer;
mod listings;
mod oom_kill;
mod oom_scores;
mod parents;
mod release;
mod reservations;
mod restraints;
mod signals;
mod slowing;
mod stalls;
mod threads;
mod throttle;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result};
use watchdog_ebpf::{Alert, Call, CallState, Stop, StopKey};

use crate::model::{Answer, Cgroup, CgroupId, JobState, Restraint, Shortfall, Stopped, Unresumed};
use crate::probes::{Alerts, Calls, PauseMaps, Stops};
use changes::{Changes, SWAP_MAX, unless_gone, warn_unless_done};
use listings::Listings;
pub use oom_kill::oom_kill;
pub use oom_scores::rank_for_the_oom_killer;
use parents::Parents;
pub use release::{Released, give_the_jobs_their_time, has_a_dying_daemon, release};
use reservations::CallsUnderWay;
use restraints::Restraints;
pub use signals::{kill, signal};

/// What the probes have done in one cgroup, as last collected.
#[derive(Default)]
struct Braked {
    /// They stay in the kernel until the resume, so that each wakes the daemon only once.
    alerts: Vec<Alert>,
    /// The notes of the processes that they stopped.
    notes: Vec<(StopKey, Stop)>,
    /// Those of them whose SIGCONT has failed. They are no news to the guard.
    overdue: Vec<StopKey>,
    /// By thread.
    held_calls: Vec<(u32, Call)>,
    /// Of the processes that have been continued so far.
    parents: Parents,
}

pub struct Enforcer {
    alerts: Alerts,
    stops: Stops,
    listings: Listings,
    calls: Calls,
    under_way: CallsUnderWay,
    braked: BTreeMap<CgroupId, Braked>,
    restraints: Restraints,
    /// Those whose swap limit was last seen to.
    swap_set_on: Vec<Cgroup>,
    /// Of the processes that have been resumed lately.
    parents: Parents,
    /// Until then, the notes that it collects are of an earlier daemon's pauses.
    has_taken_over: bool,
    has_slowed_a_job: bool,
}

fn set_swap(base: &Cgroup, is_allowed: bool) {
    let changes = Changes::default();
    if is_allowed {
        warn_unless_done(base, "restore the swap limit of", changes.restore(base, SWAP_MAX));
    } else {
        let outcome = unless_gone(changes.set(base, SWAP_MAX, "0"));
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
            braked: BTreeMap::new(),
            restraints: Restraints::new(Changes::default())?,
            swap_set_on: Vec::new(),
            parents: Parents::default(),
            has_taken_over: false,
            has_slowed_a_job: false,
        })
    }

    /// Ends an earlier daemon's pauses. After a failure it can be called again.
    pub fn take_over(&mut self) -> Released {
        if !std::mem::replace(&mut self.has_taken_over, true) {
            (self.braked, self.listings) = (BTreeMap::new(), Listings::default());
        }
        release::take_over(|cgroup| self.braked.contains_key(&cgroup))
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
        !self.braked.is_empty()
    }

    pub fn calls(&mut self) -> &mut Calls {
        &mut self.calls
    }

    /// Takes in what the probes have stopped. Each cgroup that this names must be resumed some time.
    ///
    /// `notes_made` is the probes' count, read just before.
    pub fn collect(&mut self, notes_made: u64) -> Stopped {
        let mut stopped = Stopped::default();
        stopped.reservations.under_way = self.under_way.sums(&mut self.calls);
        let now = Instant::now();
        if self.braked.is_empty() && self.listings.would_be_empty(notes_made, now) {
            return stopped;
        }
        for braked in self.braked.values_mut() {
            braked.alerts.clear();
            braked.notes.clear();
            braked.held_calls.clear();
        }
        for alert in self.alerts.list() {
            stopped.alerts.push((CgroupId(alert.job), alert.target.into()));
            self.braked.entry(CgroupId(alert.job)).or_default().alerts.push(alert);
        }
        for (key, stop) in self.stops.list() {
            let braked = self.braked.entry(CgroupId(stop.job)).or_default();
            braked.notes.push((key, stop));
            if !braked.overdue.contains(&key) {
                stopped.processes.push((CgroupId(stop.job), stop.target.into()));
            }
        }
        self.listings.take(self.braked.is_empty(), notes_made, now);
        if self.braked.is_empty() {
            return stopped;
        }
        for (thread, call) in self.calls.list() {
            if let Some(braked) = self.braked.get_mut(&CgroupId(call.job))
                && call.state == CallState::HELD
            {
                braked.held_calls.push((thread, call));
                stopped.calls.push((thread, call));
            }
        }
        stopped
    }

    /// A cgroup that is frozen for good needs no signal to hold it.
    pub fn restrain(&mut self, cgroup: &Cgroup, restraint: Restraint) -> Option<Shortfall> {
        self.braked.entry(cgroup.id).or_default();
        if restraint.slows && !std::mem::replace(&mut self.has_slowed_a_job, true) {
            slowing::set_the_standing_quota();
        }
        let shortfall = self.restraints.apply(cgroup, restraint, Instant::now());
        if restraint.freezes && shortfall != Some(Shortfall::NotHeld) {
            // The next step tries again.
            let _ = self.continue_the_stopped(cgroup.id);
        }
        shortfall
    }

    /// A note goes only after its signal, so that neither a failure nor a crash loses one.
    fn continue_the_stopped(&mut self, cgroup: CgroupId) -> Result<()> {
        let Some(braked) = self.braked.get_mut(&cgroup) else { return Ok(()) };
        let mut outcome = Ok(());
        braked.overdue.clear();
        for (key, stop) in braked.notes.drain(..) {
            match parents::resume(key, stop, &mut braked.parents) {
                Ok(_) => self.stops.remove(&key),
                Err(error) => {
                    braked.overdue.push(key);
                    outcome = Err(error).with_context(|| format!("resuming process {}", key.pid));
                }
            }
        }
        braked.parents.wake();
        outcome
    }

    /// Keeps the next resume from giving this thread's call its pass.
    pub fn answer(&mut self, thread: u32, answer: Answer) {
        for braked in self.braked.values_mut() {
            for (_, call) in braked.held_calls.extract_if(.., |(held, _)| *held == thread) {
                if answer == Answer::NoSpace {
                    // A thread that has ended needs no answer.
                    let _ = self.calls.answer(thread, call, CallState::REFUSED);
                }
            }
        }
    }

    /// Undoes as much as it can. After a failure it can be called again.
    pub fn resume(&mut self, cgroup: CgroupId) -> Result<(), Unresumed> {
        let Some(braked) = self.braked.get_mut(&cgroup) else { return Ok(()) };
        for (thread, call) in braked.held_calls.drain(..) {
            if self.calls.answer(thread, call, CallState::PASSED).is_ok() {
                self.under_way.add(thread, &call);
            }
        }
        braked.alerts.drain(..).for_each(|alert| self.alerts.remove(&alert));
        let lifted = self.restraints.lift(cgroup);
        let continued = self
            .continue_the_stopped(cgroup)
            .map_err(|error| Unresumed { state: JobState::Stopped, error: format!("{error:#}") });
        lifted.and(continued)?;
        self.parents.absorb(self.braked.remove(&cgroup).unwrap_or_default().parents);
        Ok(())
    }

    pub fn wake_parents(&mut self, is_last: bool) {
        self.parents.wake();
        if is_last {
            self.parents = Parents::default();
        }
    }
}
