//! Decides who is preempted and who stays paused. No I/O and no clock.

pub mod budget;
mod pace;
mod pauses;
mod table;
pub mod thrashing;
mod victims;

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod stories;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::{Action, Alarm, Cause, Decision, JobKey, Pool, Resource, Snapshot, Verdict};

#[derive(Clone, Copy)]
pub struct Rules {
    pub action: Action,
    pub max_pause: Duration,
    pub verdicts_per_minute: usize,
}

pub struct Policy {
    pub rules: Rules,
    pace: pace::Pace,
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
        Self { rules, pace: pace::Pace::default(), shortages: BTreeMap::new() }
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

        let whole = without(pool.clone(), condemned);
        let mut pool = whole.clone();
        for user in &pool.users {
            if user.terms.and_then(|terms| terms.limit).is_some_and(|limit| user.proven() > limit) {
                let (job, action) = (user.job, self.rules.action);
                decision.verdicts.push(Verdict { job, action, cause: Cause::JobLimit });
                condemned.insert(job);
            }
        }
        pool = without(pool, condemned);

        match table::first_match(&pool, time, is_short, &mut shortage) {
            table::Outcome::Nothing => {}
            table::Outcome::Alarm(alarm) => decision.alarms.push(alarm),
            table::Outcome::Preempt(cause, jobs) => {
                let action =
                    if cause == Cause::Overcommitted { Action::Evict } else { self.rules.action };
                decision.verdicts.extend(jobs.iter().map(|&job| Verdict { job, action, cause }));
                condemned.extend(jobs);
            }
        }
        // A job whose verdict is held back is not leaving after all.
        condemned.retain(|job| decision.verdicts.iter().all(|verdict| verdict.job != *job));
        self.pace.apply(&mut decision, &whole, time, &self.rules);
        condemned.extend(decision.verdicts.iter().map(|verdict| verdict.job));
        pool = without(whole, condemned);

        let review = pauses::review(&pool, self.rules.max_pause, shortage.brakes_are_off);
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
}

/// What a condemned job holds is on its way back.
fn without(mut pool: Pool, condemned: &BTreeSet<JobKey>) -> Pool {
    let leaving = pool.users.extract_if(.., |user| condemned.contains(&user.job));
    pool.arriving += leaving.map(|user| user.amount).sum::<u64>();
    pool
}
