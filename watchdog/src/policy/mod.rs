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

use crate::model::{
    Action, Alarm, Cause, Decision, JobKey, Resource, Rules, Snapshot, Supply, Verdict,
};
use crowding::Crowding;
use forecast::Forecaster;
use overstays::Overstays;
use pace::Pace;

fn verdict(rules: &Rules, supply: &Supply, job: JobKey, cause: Cause) -> Verdict {
    let starts = supply.usage_of(job).and_then(|usage| usage.terms?.starts);
    let action = match starts.zip(rules.hold_after) {
        _ if cause == Cause::Overcommitted => Action::Evict,
        Some((starts, most)) if starts as usize >= most => Action::Hold,
        _ => rules.action,
    };
    Verdict { job, action, cause }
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

    /// One decision for each supply, in the same order.
    pub fn decide(&mut self, snapshot: &Snapshot) -> Vec<Decision> {
        let mut condemned = BTreeSet::new();
        snapshot
            .supplies
            .iter()
            .map(|supply| self.decide_on(supply, snapshot.time, &mut condemned))
            .collect()
    }

    fn decide_on(
        &mut self,
        supply: &Supply,
        time: Duration,
        condemned: &mut BTreeSet<JobKey>,
    ) -> Decision {
        let earlier = self.shortages.remove(&supply.resource);
        let is_short = supply.reserve.is_short(supply.headroom, earlier.is_some());
        let mut shortage = earlier.filter(|_| is_short).unwrap_or_default();
        let mut decision = Decision { is_short, ..Decision::default() };

        let supply = &*without(supply, condemned);
        decision.overstayers = self.overstays.review(supply, time, self.rules.max_time_over);
        self.judge(supply, time, &mut shortage, &mut decision);
        self.pace.apply(&mut decision, supply, time, &self.rules);
        condemned.extend(decision.verdicts.iter().map(|verdict| verdict.job));
        let is_crowded = self.crowding.lasts(supply, &decision.verdicts, time);

        let supply = &*without(supply, condemned);
        decision.outlook = self.forecaster.look_ahead(supply, time, self.rules.warn_ahead);
        decision.closes_admission = is_short || is_crowded || decision.outlook.has_leaking_job;
        let review = pauses::review(supply, self.rules.max_pause, shortage.brakes_are_off);
        if review.has_expired {
            decision.alarms.push(Alarm::PauseExpired);
        }
        decision.keep_paused = review.keep_paused;
        if is_short {
            shortage.brakes_are_off |= review.has_expired;
            decision.brakes_are_off = shortage.brakes_are_off;
            self.shortages.insert(supply.resource, shortage);
        }
        decision
    }

    /// Limits come first, then the shortage, then the time over. Each counts on what the ones
    /// before it free.
    fn judge(
        &self,
        supply: &Supply,
        time: Duration,
        shortage: &mut Shortage,
        decision: &mut Decision,
    ) {
        let mut sentence = |cause, jobs: Vec<JobKey>| {
            decision
                .verdicts
                .extend(jobs.iter().map(|&job| verdict(&self.rules, supply, job, cause)));
            without(supply, &decision.verdicts.iter().map(|verdict| verdict.job).collect())
        };
        let mut rest = sentence(Cause::JobLimit, victims::past_their_limits(supply));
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

fn without<'a>(supply: &'a Supply, condemned: &BTreeSet<JobKey>) -> Cow<'a, Supply> {
    if condemned.is_empty() {
        return Cow::Borrowed(supply);
    }
    let mut supply = supply.clone();
    supply.count_as_leaving(condemned);
    Cow::Owned(supply)
}
