//! Sees each resume through: it is tried until it works, and so is the end of an earlier daemon's
//! pauses.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::guard::effect::Effect;
use crate::guard::jobs::{Job, Roster};
use crate::guard::tuning::{
    FAILED_RESUME_IS_NEWS_AFTER, PARENTS_WATCHED_FOR, PARENTS_WOKEN_EVERY, RETRY_SOON,
};
use crate::model::{CgroupId, Entry, JobState, Unresumed};

pub struct Resumes {
    failed: BTreeMap<CgroupId, Failure>,
    /// Why an earlier daemon's pauses have not all been ended.
    pub takeover_error: Option<String>,
    /// `None` once that has been followed up for long enough.
    last_resumed: Option<Instant>,
    parents_woken: Instant,
}

struct Failure {
    unresumed: Unresumed,
    since: Instant,
    is_announced: bool,
}

impl Resumes {
    pub fn new(takeover_error: Option<String>, now: Instant) -> Self {
        Self { failed: BTreeMap::new(), takeover_error, last_resumed: None, parents_woken: now }
    }

    /// Resumes `cgroups`, and once more each that has failed, unless it `is_paused` anew.
    pub fn resume(
        &mut self,
        mut cgroups: BTreeSet<CgroupId>,
        is_paused: impl Fn(&CgroupId) -> bool,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        self.failed.retain(|cgroup, _| !is_paused(cgroup));
        cgroups.extend(self.failed.keys());
        if !cgroups.is_empty() {
            self.last_resumed = Some(now);
        }
        effects.extend(cgroups.into_iter().map(Effect::Resume));
    }

    pub fn take_result(
        &mut self,
        roster: &Roster,
        cgroup: CgroupId,
        result: Result<(), Unresumed>,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        let earlier = self.failed.remove(&cgroup);
        let Err(unresumed) = result else { return };
        let (since, was_announced) = earlier.map_or((now, false), |it| (it.since, it.is_announced));
        let is_announced = now - since >= FAILED_RESUME_IS_NEWS_AFTER;
        if is_announced && !was_announced {
            effects.push(Entry::alarm(describe(roster, cgroup, &unresumed)).into());
        }
        self.failed.insert(cgroup, Failure { unresumed, since, is_announced });
    }

    /// `None` unless something has to be tried again.
    pub fn retry_at(&self, now: Instant) -> Option<Instant> {
        (!self.failed.is_empty() || self.takeover_error.is_some()).then(|| now + RETRY_SOON)
    }

    pub fn problems(&self, roster: &Roster) -> Vec<String> {
        let own = self.failed.iter().map(|(&cgroup, it)| describe(roster, cgroup, &it.unresumed));
        let inherited = self.takeover_error.iter().map(|error| {
            format!("an earlier daemon's pauses cannot be ended yet, which is tried again: {error}")
        });
        own.chain(inherited).collect()
    }

    /// What is left of the pause of a job that should be running.
    pub fn stuck_in(&self, job: &Job) -> Option<JobState> {
        job.cgroups.ids().find_map(|cgroup| Some(self.failed.get(&cgroup)?.unresumed.state))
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

fn describe(roster: &Roster, cgroup: CgroupId, Unresumed { state, error }: &Unresumed) -> String {
    let subject = match roster.key_of(cgroup).and_then(|key| roster.jobs.get(&key)) {
        Some(job) => format!("job {}", job.name()),
        None => format!("cgroup {}", cgroup.0),
    };
    format!("{subject} is still {}, and its resume is tried again: {error}", state.name())
}
