//! Decides who is preempted and who stays paused. No I/O and no clock.

pub mod advice;
pub mod budget;
mod crowding;
mod forecast;
pub mod grounds;
mod overstays;
mod pace;
mod pauses;
mod table;
pub mod thrashing;
mod victims;

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod site_stories;
#[cfg(test)]
pub mod stories;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::{Action, Alarm, Cause, Decision, JobKey, Pool, Resource, Snapshot, Verdict};
use crowding::Crowding;
use forecast::Forecaster;
use overstays::Overstays;
use pace::Pace;

#[derive(Clone, Copy)]
pub struct Rules {
    pub action: Action,
    pub max_pause: Duration,
    pub verdicts_per_minute: usize,
    pub hold_after: Option<usize>,
    pub max_time_over: Option<Duration>,
    pub warn_ahead: Duration,
}

impl Rules {
    fn verdict(&self, pool: &Pool, job: JobKey, cause: Cause) -> Verdict {
        let starts = pool.users.iter().find(|user| user.job == job).and_then(|it| it.terms?.starts);
        let action = match starts.zip(self.hold_after) {
            _ if cause == Cause::Overcommitted => Action::Evict,
            Some((starts, most)) if starts as usize >= most => Action::Hold,
            _ => self.action,
        };
        Verdict { job, action, cause }
    }
}

pub struct Policy {
    pub rules: Rules,
    pace: Pace,
    overstays: Overstays,
    forecaster: Forecaster,
    crowding: Crowding,
    shortages: BTreeMap<Resource, Shortage>,
}

/// What is remembered of a resource from the start of a shortage to its end.
#[derive(Default)]
struct Shortage {
    brakes_are_off: bool,
    at_floor_since: Option<Duration>,
    /// The shortage is put down to something outside the jobs, until their use passes this.
    jobs_excused_up_to: Option<u64>,
}

impl Policy {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            pace: Pace::default(),
            overstays: Overstays::default(),
            forecaster: Forecaster::default(),
            crowding: Crowding::default(),
            shortages: BTreeMap::new(),
        }
    }

    /// One decision for each pool, in the same order.
    pub fn decide(&mut self, snapshot: &Snapshot) -> Vec<Decision> {
        let mut condemned = BTreeSet::new();
        snapshot
            .pools
            .iter()
            .map(|pool| self.decide_pool(pool, snapshot.time, &mut condemned))
            .collect()
    }

    fn decide_pool(
        &mut self,
        pool: &Pool,
        time: Duration,
        condemned: &mut BTreeSet<JobKey>,
    ) -> Decision {
        let earlier = self.shortages.remove(&pool.resource);
        let is_short = pool.reserve.is_short(pool.headroom, earlier.is_some());
        let mut shortage = earlier.filter(|_| is_short).unwrap_or_default();
        let mut decision = Decision { is_short, ..Decision::default() };

        let pool = &*without(pool, condemned);
        decision.overstayers = self.overstays.review(pool, time, self.rules.max_time_over);
        self.judge(pool, time, &mut shortage, &mut decision);
        self.pace.apply(&mut decision, pool, time, &self.rules);
        condemned.extend(decision.verdicts.iter().map(|verdict| verdict.job));
        let is_crowded = self.crowding.lasts(pool, &decision.verdicts, time);

        let pool = &*without(pool, condemned);
        decision.outlook = self.forecaster.look_ahead(pool, time, self.rules.warn_ahead);
        decision.closes_admission = is_short || is_crowded || decision.outlook.has_leaking_job;
        let review = pauses::review(pool, self.rules.max_pause, shortage.brakes_are_off);
        if review.has_expired {
            decision.alarms.push(Alarm::PauseExpired);
        }
        decision.keep_paused = review.keep_paused;
        if is_short {
            shortage.brakes_are_off |= review.has_expired;
            decision.brakes_are_off = shortage.brakes_are_off;
            self.shortages.insert(pool.resource, shortage);
        }
        decision
    }

    /// Limits come first, then the shortage, then the time over. Each counts on what the ones
    /// before it free.
    fn judge(&self, pool: &Pool, time: Duration, shortage: &mut Shortage, decision: &mut Decision) {
        let mut sentence = |cause, jobs: Vec<JobKey>| {
            decision.verdicts.extend(jobs.iter().map(|&job| self.rules.verdict(pool, job, cause)));
            without(pool, &decision.verdicts.iter().map(|verdict| verdict.job).collect())
        };
        let mut rest = sentence(Cause::JobLimit, victims::past_their_limits(pool));
        match table::first_match(&rest, time, decision.is_short, shortage) {
            table::Outcome::Nothing => {}
            table::Outcome::Alarm(alarm) => decision.alarms.push(alarm),
            table::Outcome::Preempt(cause, jobs) => rest = sentence(cause, jobs),
        }
        if !decision.alarms.contains(&Alarm::OutsideGrowth) {
            sentence(Cause::TimeOver, overstays::chosen(&rest, &decision.overstayers));
        }
    }
}

fn without<'a>(pool: &'a Pool, condemned: &BTreeSet<JobKey>) -> Cow<'a, Pool> {
    if condemned.is_empty() {
        return Cow::Borrowed(pool);
    }
    let mut pool = pool.clone();
    pool.count_as_leaving(condemned);
    Cow::Owned(pool)
}
