//! Takes in what the probes have paused, and slows, freezes or resumes each such job.
//!
//! A job that may run again is only slowed, as a freeze interrupts every blocked call in it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::answers;
use super::resumes::Resumes;
use crate::guard::effect::Effect;
use crate::guard::events;
use crate::guard::jobs::{Hold, Job, Paused, Roster, Throttle};
use crate::guard::node::Node;
use crate::guard::snapshot::Judgement;
use crate::model::{CgroupId, JobKey, Resource, Restraint, Ruling, Shortfall, Stopped};

/// The cgroups in which there is something to undo. Each is resumed unless its job stays paused,
/// so none is left behind when it changes hands, or turns out to be no job's.
#[derive(Default)]
pub struct PausedCgroups(BTreeSet<CgroupId>);

impl PausedCgroups {
    /// Returns the jobs that were running until now.
    pub fn take_stops(
        &mut self,
        roster: &mut Roster,
        stopped: &Stopped,
        now: Instant,
    ) -> Vec<JobKey> {
        let mut newly_paused = Vec::new();
        for (cgroup, resource) in stopped.causes() {
            self.0.insert(cgroup);
            let Some(key) = roster.key_of(cgroup) else { continue };
            let Some(job) = roster.jobs.get_mut(&key) else { continue };
            if job.paused.is_none() {
                newly_paused.push(key);
            }
            job.pause(now).resources.insert(resource);
        }
        for &(cgroup, _) in &stopped.processes {
            if let Some(job) = roster.owner_of(cgroup) {
                job.pause(now).is_stopped = true;
            }
        }
        let mut calls_by_job = BTreeMap::<_, BTreeMap<_, _>>::new();
        for &(thread, call) in &stopped.calls {
            calls_by_job.entry(roster.key_of(CgroupId(call.job))).or_default().insert(thread, call);
        }
        for (&key, job) in &mut roster.jobs {
            if let Some(paused) = &mut job.paused {
                paused.take_calls(calls_by_job.remove(&Some(key)).unwrap_or_default(), now);
            }
        }
        newly_paused
    }

    /// This comes before any measurement, as such a job is still running towards its line. One that
    /// the kernel has stopped already can wait for its ruling.
    pub fn slow_the_alerted(
        &mut self,
        node: &mut Node,
        stopped: &Stopped,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        if !node.enforces() {
            return;
        }
        for &(cgroup, _) in &stopped.alerts {
            let is_running = |job: &&mut Job| {
                let is_free = |paused: &Paused| !paused.is_stopped && paused.hold == Hold::Nothing;
                !job.is_exempt
                    && job.paused.as_deref().is_some_and(is_free)
                    && !is_losing_a_payload(job)
            };
            if let Some(job) = node.roster.owner_of(cgroup).filter(is_running) {
                self.restrain(job, Restraint::SLOW, now, effects);
            }
        }
    }

    fn restrain(
        &mut self,
        job: &mut Job,
        restraint: Restraint,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        let paused = job.pause(now);
        // Only a resume ends a freeze. A failure is reported anew if it lasts.
        paused.hold = match paused.hold {
            Hold::FrozenInstead => Hold::FrozenInstead,
            _ if restraint.freezes => Hold::Frozen,
            _ if restraint.slows => Hold::Slowed,
            _ => Hold::Nothing,
        };
        self.0.extend(job.cgroups.ids());
        effects.extend(job.cgroups.list().into_iter().map(|it| Effect::Restrain(it, restraint)));
    }

    pub fn pause_and_resume(
        &mut self,
        node: &mut Node,
        resumes: &mut Resumes,
        judgement: &Judgement,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        let is_enforced = node.enforces();
        // A throttle would push a job that may swap into swap.
        let may_throttle = !node.jobs_may_swap();
        let earlier = std::mem::take(&mut self.0);
        let mut resumed = Vec::new();
        for (&key, job) in &mut node.roster.jobs {
            if job.cgroups.is_empty() {
                job.paused = None;
                continue;
            }
            // A victim that is to run on all the same has to wait for the next step's wider lines.
            let rulings = || judgement.decisions().map(|(_, decision)| decision.ruling(key));
            let is_accused = job.life.is_accused();
            let stays_paused = job.life.pending_verdict().is_some()
                || is_losing_a_payload(job)
                || (is_enforced
                    && job.paused.is_some()
                    && (is_accused || rulings().any(Ruling::pauses)));
            if stays_paused {
                let slows = is_accused || rulings().any(Ruling::slows);
                let restraint = restraint_for(job, slows, may_throttle, node.memory.cpus, now);
                self.restrain(job, restraint, now, effects);
            } else if let Some(paused) = job.paused.take() {
                job.account.pauses += 1;
                job.account.paused += now - paused.since;
                resumed.push((key, paused));
            }
        }
        for (key, paused) in &resumed {
            answers::for_job(node, *key, paused, judgement, effects);
        }
        resumes.resume(&earlier - &self.0, |cgroup| self.0.contains(cgroup), now, effects);
        for (key, paused) in resumed {
            effects.push(events::resume(node, &node.roster.jobs[&key], &paused, now).into());
        }
    }
}

/// For the jobs that have to wait, though the probes have not paused them.
pub fn begin_by_the_rulings(roster: &mut Roster, judgement: &Judgement, now: Instant) {
    for (resource, decision) in judgement.decisions() {
        for (key, _) in decision.rulings.iter().filter(|(_, ruling)| ruling.slows()) {
            if let Some(job) = roster.jobs.get_mut(key) {
                job.pause(now).resources.insert(resource);
            }
        }
    }
}

fn is_losing_a_payload(job: &Job) -> bool {
    job.pilot.as_ref().is_some_and(|pilot| pilot.is_losing_a_payload())
}

fn restraint_for(
    job: &mut Job,
    slows: bool,
    may_throttle: bool,
    cpus: u32,
    now: Instant,
) -> Restraint {
    let (is_condemned, memory) = (job.life.pending_verdict().is_some(), job.memory.amount());
    if !is_condemned && (!slows || is_losing_a_payload(job)) {
        // Its held calls stay held. A payload needs time to die, and is frozen by itself.
        return Restraint::default();
    }
    let paused = job.pause(now);
    // A job that is only slowed grows on by its creep, and one that waits for disk may need memory.
    let should_stand_still = is_condemned
        || (paused.resources.contains(&Resource::Memory)
            && (paused.is_stopped || paused.hold == Hold::FrozenInstead));
    match memory {
        _ if !may_throttle || !should_stand_still => paused.throttle = Throttle::default(),
        Some(memory) => paused.throttle.follow(memory, cpus),
        None => {}
    }
    Restraint {
        slows: !is_condemned || paused.throttle.needs_slowing_too(),
        freezes: is_condemned,
        throttles_memory: paused.throttle.is_on(),
    }
}

/// A freeze in place of slowing is counted once in each pause, as the job may have noticed it.
pub fn take_shortfall(job: &mut Job, shortfall: Shortfall, effects: &mut Vec<Effect>) {
    let Some(paused) = &mut job.paused else { return };
    let Shortfall::FrozenInstead(cause) = shortfall else {
        paused.hold = Hold::Failed;
        return;
    };
    let earlier = std::mem::replace(&mut paused.hold, Hold::FrozenInstead);
    if earlier != Hold::FrozenInstead && job.life.pending_verdict().is_none() {
        job.account.freezes += 1;
        effects.push(events::frozen_instead(job, cause).into());
    }
}
