//! Decides who is preempted and who stays paused. No I/O and no clock.

pub mod advice;
mod crowding;
mod forecast;
pub mod grounds;
mod overstays;
mod pace;
mod pauses;
pub mod payloads;
mod rations;
mod shortages;
mod table;
mod victims;

#[cfg(test)]
mod escape_stories;
#[cfg(test)]
mod site_stories;
#[cfg(test)]
pub mod stories;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::{
    Action, Alarm, Cause, Decision, JobKey, Reprieve, Rules, Snapshot, Supply, Verdict,
};
use crowding::Crowding;
use forecast::Forecaster;
use overstays::Overstays;
use pace::Pace;
use pauses::Pauses;
use shortages::Shortage;
pub use shortages::Shortages;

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
    pub shortages: Shortages,
    pace: Pace,
    overstays: Overstays,
    forecaster: Forecaster,
    crowding: Crowding,
    pauses: Pauses,
}

impl Policy {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            pace: Pace::default(),
            overstays: Overstays::default(),
            forecaster: Forecaster::default(),
            crowding: Crowding::default(),
            pauses: Pauses::default(),
            shortages: Shortages::default(),
        }
    }

    /// One decision for each supply, in the same order.
    pub fn decide(&mut self, snapshot: &Snapshot) -> Vec<Decision> {
        let is_there = |job| snapshot.supplies.iter().any(|supply| supply.usage_of(job).is_some());
        self.pauses.forget_all_but(is_there);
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
        self.shortages.observe(supply.resource, supply.headroom, supply.reserve, time);
        let is_short = self.shortages.since(supply.resource).is_some();
        let mut decision = Decision { is_short, ..Decision::default() };

        let supply = &*without(supply, condemned);
        decision.overstayers = self.overstays.review(supply, time, self.rules.max_time_over);
        // A held call or thrashing can call for a verdict too, but leaves nothing to remember.
        let mut passing = Shortage::default();
        let shortage = self.shortages.get_mut(supply.resource).unwrap_or(&mut passing);
        judge(&self.rules, supply, time, shortage, &mut decision);
        self.pace.apply(&mut decision, supply, time, &self.rules);
        condemned.extend(decision.verdicts.iter().map(|verdict| verdict.job));
        // One that runs on after its verdict starts afresh.
        for verdict in &decision.verdicts {
            self.pauses.forget(supply.resource, verdict.job);
            shortage.rations.forget(verdict.job);
        }
        let is_crowded = self.crowding.lasts(supply, &decision.verdicts, time);

        let supply = &*without(supply, condemned);
        decision.outlook = self.forecaster.look_ahead(supply, time, self.rules.warn_ahead);
        decision.closes_admission = is_short || is_crowded || decision.outlook.has_leaking_job;
        self.pauses.review(supply, self.rules.max_pause, &mut shortage.rations, &mut decision);
        decision
    }
}

/// Limits come first, then the shortage, then the time over. Each counts on what the ones
/// before it free.
fn judge(
    rules: &Rules,
    supply: &Supply,
    time: Duration,
    shortage: &mut Shortage,
    decision: &mut Decision,
) {
    let mut sentence = |cause, jobs: Vec<JobKey>| {
        decision.verdicts.extend(jobs.iter().map(|&job| verdict(rules, supply, job, cause)));
        without(supply, &decision.verdicts.iter().map(|verdict| verdict.job).collect())
    };
    let mut rest = sentence(Cause::JobLimit, victims::past_their_limits(supply));
    let mut has_no_other_cure = rest.is_settled && rest.arriving == 0;
    match table::first_match(&rest, time, decision.is_short, shortage) {
        table::Outcome::Nothing => {}
        table::Outcome::Alarm(alarm) => decision.alarms.push(alarm),
        table::Outcome::Preempt(cause, jobs) => {
            (rest, has_no_other_cure) = (sentence(cause, jobs), false)
        }
    }
    if decision.is_short {
        shortage.rations.follow(&rest);
        rest = sentence(Cause::Shortage, shortage.rations.spent(&rest, has_no_other_cure));
    }
    if !decision.alarms.contains(&Alarm::OutsideGrowth) {
        // A job that is saving its work is about to make room.
        let saving = rest.users.iter().filter(|user| user.reprieve == Some(Reprieve::SavesItsWork));
        let rest = without(&rest, &saving.map(|user| user.job).collect());
        sentence(Cause::TimeOver, overstays::chosen(&rest, &decision.overstayers));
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
