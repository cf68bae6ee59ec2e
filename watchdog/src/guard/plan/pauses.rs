//! Takes in what the probes have stopped, and freezes, throttles or resumes each such job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::answers;
use crate::guard::effect::Effect;
use crate::guard::events;
use crate::guard::jobs::{Job, Paused, Roster, ThrottleChange};
use crate::guard::node::Node;
use crate::guard::snapshot::Judgement;
use crate::model::{CgroupId, JobKey, Resource, Stopped};

/// A stopped job is frozen if no measurement has cleared it by then.
const FREEZE_AFTER: Duration = Duration::from_millis(50);
/// A parent that has seen its child stop may not have run yet when the child is resumed.
const PARENTS_WATCHED_FOR: Duration = Duration::from_secs(5);
const PARENTS_WOKEN_EVERY: Duration = Duration::from_millis(500);

/// The cgroups in which there is something to undo. Each is resumed unless its job stays paused,
/// so none is left behind when it changes hands, or turns out to be no job's.
pub struct PausedCgroups {
    cgroups: BTreeSet<CgroupId>,
    /// `None` once that has been followed up for long enough.
    last_resumed: Option<Instant>,
    parents_woken: Instant,
}

/// Why a job stays paused. The gravest reason that applies counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ground {
    /// It lacks room on a partition, or a figure for one, which says nothing about its memory.
    Disk,
    Memory,
    /// It has a verdict, or would have one but for the limit on verdicts.
    Offence,
}

impl PausedCgroups {
    pub fn new(now: Instant) -> Self {
        Self { cgroups: BTreeSet::new(), last_resumed: None, parents_woken: now }
    }

    /// Returns the jobs that were running until now.
    pub fn take_stops(
        &mut self,
        roster: &mut Roster,
        stopped: &Stopped,
        now: Instant,
    ) -> Vec<JobKey> {
        let mut newly_paused = Vec::new();
        for (cgroup, resource) in stopped.causes() {
            self.cgroups.insert(cgroup);
            let Some(key) = roster.key_of(cgroup) else { continue };
            let Some(job) = roster.jobs.get_mut(&key) else { continue };
            if job.paused.is_none() {
                newly_paused.push(key);
            }
            job.pause(now).resources.insert(resource);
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

    /// This comes before any measurement, as such a job is still running towards its line.
    pub fn freeze_the_alerted(
        &mut self,
        node: &mut Node,
        stopped: &Stopped,
        effects: &mut Vec<Effect>,
    ) {
        if !node.enforces() {
            return;
        }
        for &(cgroup, _) in &stopped.alerts {
            if let Some(job) = node.roster.owner_of(cgroup)
                && let Some(paused) = job.paused.as_mut().filter(|paused| !paused.is_frozen)
            {
                paused.is_frozen = true;
                self.cgroups.extend(job.cgroups.ids());
                effects.extend(job.cgroups.list().into_iter().map(Effect::FreezeAtOnce));
            }
        }
    }

    /// `began` is the step's time, and `now` the time at which its effects are carried out.
    pub fn pause_and_resume(
        &mut self,
        node: &mut Node,
        judgement: &Judgement,
        began: Instant,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        let grounds = if node.enforces() { grounds(judgement) } else { BTreeMap::new() };
        // A throttle would push a job that may swap into swap.
        let may_throttle = !node.config.memory.job_swap;
        let mut to_resume = std::mem::take(&mut self.cgroups);
        let mut resumed = Vec::new();
        for (&key, job) in node.roster.jobs.iter_mut().filter(|(_, job)| !job.cgroups.is_empty()) {
            let is_condemned = job.life.pending_verdict().is_some()
                || job.pilot.as_ref().is_some_and(|pilot| pilot.is_losing_a_payload());
            let ground =
                if is_condemned { Some(Ground::Offence) } else { grounds.get(&key).copied() };
            let Some(ground) = ground else {
                if let Some(paused) = job.paused.take() {
                    job.account.pauses += 1;
                    job.account.paused += now - paused.since;
                    resumed.push((key, paused));
                }
                continue;
            };
            let paused = job.pause(began);
            if ground == Ground::Offence
                || now - paused.since >= FREEZE_AFTER
                || is_measured(key, judgement)
            {
                paused.is_frozen = true;
                effects.extend(job.cgroups.list().into_iter().map(Effect::Freeze));
            }
            throttle(job, may_throttle && ground != Ground::Disk, node.memory.cpus, effects);
            for cgroup in job.cgroups.ids() {
                to_resume.remove(&cgroup);
                self.cgroups.insert(cgroup);
            }
        }
        if !to_resume.is_empty() {
            self.last_resumed = Some(now);
        }
        for (key, paused) in &resumed {
            answers::for_job(node, *key, paused, judgement, effects);
        }
        effects.extend(to_resume.into_iter().map(Effect::Resume));
        for (key, paused) in resumed {
            effects.push(events::resume(node, &node.roster.jobs[&key], &paused, now).into());
        }
        for job in node.roster.jobs.values_mut().filter(|job| job.cgroups.is_empty()) {
            job.paused = None;
        }
    }

    pub fn parents_due_at(&self) -> Option<Instant> {
        self.last_resumed.map(|_| self.parents_woken + PARENTS_WOKEN_EVERY)
    }

    /// This takes no step, which on a full node would delay the next pause.
    pub fn wake_parents_if_due(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        if self.parents_due_at().is_some_and(|due| now >= due) {
            self.parents_woken = now;
            self.last_resumed.take_if(|resumed| now - *resumed >= PARENTS_WATCHED_FOR);
            effects.push(Effect::WakeParents { is_last: self.last_resumed.is_none() });
        }
    }
}

fn grounds(judgement: &Judgement) -> BTreeMap<JobKey, Ground> {
    let mut grounds = BTreeMap::new();
    let mut add = |job, ground: Ground| {
        let known = grounds.entry(job).or_insert(ground);
        *known = ground.max(*known);
    };
    for (resource, decision) in judgement.decisions() {
        for &job in &decision.keep_paused {
            add(job, if resource == Resource::Memory { Ground::Memory } else { Ground::Disk });
        }
        // One that is to run on all the same has to wait for the next step's wider lines.
        for verdict in &decision.verdicts {
            add(verdict.job, Ground::Offence);
        }
        for waiting in decision.waiting.iter().filter(|waiting| !waiting.has_waited_enough) {
            add(waiting.job, Ground::Offence);
        }
    }
    grounds
}

/// Whether a fresh figure has failed to clear the job.
fn is_measured(job: JobKey, judgement: &Judgement) -> bool {
    let mut usages = judgement.0.iter().filter_map(|(supply, _)| supply.usage_of(job));
    usages.any(|usage| usage.pause.is_some() && usage.is_fresh)
}

fn throttle(job: &mut Job, is_allowed: bool, cpus: u32, effects: &mut Vec<Effect>) {
    let Some(Paused { throttle, .. }) = job.paused.as_deref_mut() else { return };
    let change = if is_allowed {
        job.memory.amount().and_then(|memory| throttle.follow(memory, cpus))
    } else {
        throttle.reset()
    };
    match change {
        Some(ThrottleChange::Add(stage)) => {
            effects.extend(
                job.cgroups.list().into_iter().map(|cgroup| Effect::Throttle(cgroup, stage)),
            );
        }
        Some(ThrottleChange::Lift) => effects.extend(job.cgroups.ids().map(Effect::Unthrottle)),
        None => {}
    }
}
