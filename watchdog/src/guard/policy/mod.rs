//! Gives each job its ruling: it runs, waits or is preempted. No I/O and no clock.

mod forecast;
pub mod lending;
mod overcommitment;
mod overstays;
mod pace;
pub mod payloads;
pub mod programs;
mod rations;
mod rulings;
mod shortages;
mod table;
pub mod victims;
mod waits;

#[cfg(test)]
mod blame_stories;
#[cfg(test)]
mod borrowing_stories;
#[cfg(test)]
mod escape_stories;
#[cfg(test)]
mod pause_stories;
#[cfg(test)]
mod site_stories;
#[cfg(test)]
pub mod stories;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::{
    Action, Alarm, Decision, Grounds, JobKey, Reprieve, Rules, Ruling, Snapshot, Supply, Verdict,
};
use forecast::Forecaster;
use overcommitment::Overcommitment;
pub use overstays::Overstays;
use pace::Pace;
use rations::Rations;
use shortages::Shortage;
pub use shortages::Shortages;

pub struct Policy {
    pub rules: Rules,
    pub shortages: Shortages,
    pub overstays: Overstays,
    pace: Pace,
    forecaster: Forecaster,
    overcommitment: Overcommitment,
}

impl Policy {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            shortages: Shortages::default(),
            overstays: Overstays::default(),
            pace: Pace::default(),
            forecaster: Forecaster::default(),
            overcommitment: Overcommitment::default(),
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
        self.shortages.observe(supply.resource, supply.headroom, supply.reserve, time);
        let is_short = self.shortages.since(supply.resource).is_some();
        let mut decision = Decision { is_short, ..Decision::default() };

        let supply = &*without(supply, condemned);
        self.overstays.review(supply, time, self.rules.max_time_over);
        // A held call or thrashing can call for a verdict too, but leaves nothing to remember.
        let mut passing = Shortage::default();
        let shortage = self.shortages.get_mut(supply.resource).unwrap_or(&mut passing);
        if is_short {
            shortage.rations.follow(supply);
        }
        let due = judge(&self.rules, supply, time, shortage, &self.overstays, &mut decision);
        let verdicts = self.pace.grant(due, supply, time, &self.rules, &mut decision);
        for &verdict in &verdicts {
            decision.rulings.insert(verdict.job, Ruling::Preempt(verdict));
            condemned.insert(verdict.job);
            // One that runs on after its verdict starts afresh.
            shortage.rations.forget(verdict.job);
        }
        let is_overcommitted = self.overcommitment.lasts(supply, &verdicts, time);

        let supply = &*without(supply, condemned);
        decision.outlook = self.forecaster.look_ahead(supply, time, self.rules.warn_ahead);
        decision.closes_admission =
            is_short || is_overcommitted || decision.outlook.has_leaking_job;
        rulings::give(supply, self.rules.max_pause, &mut shortage.rations, &mut decision);
        decision
    }
}

/// The verdicts that are due, the most pressing first. Each rule counts on what the ones before it
/// free.
fn judge(
    rules: &Rules,
    supply: &Supply,
    time: Duration,
    shortage: &mut Shortage,
    overstays: &Overstays,
    decision: &mut Decision,
) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    let mut sentence = |rations: &Rations, grounds, jobs: Vec<JobKey>| {
        for job in jobs {
            let action = action(rules, supply, rations, job, grounds);
            verdicts.push(Verdict { job, action, grounds, rank: verdicts.len() });
        }
        without(supply, &verdicts.iter().map(|verdict| verdict.job).collect())
    };
    let past_their_limits = victims::past_their_limits(supply);
    let mut rest = sentence(&shortage.rations, Grounds::PastItsLimit, past_their_limits);
    let mut has_no_other_cure = rest.is_settled && rest.arriving == 0;
    match table::first_match(&rest, time, decision.is_short, shortage) {
        table::Outcome::Nothing => {}
        table::Outcome::Alarm(alarm) => decision.alarms.push(alarm),
        table::Outcome::Preempt(grounds, jobs) => {
            (rest, has_no_other_cure) = (sentence(&shortage.rations, grounds, jobs), false)
        }
    }

    // These go whoever began the shortage.
    let Shortage { rations, floor_watch, .. } = shortage;
    rest = sentence(rations, Grounds::SpentItsLastRation, rations.past_their_last(&rest));
    if has_no_other_cure {
        rest = sentence(rations, Grounds::TookWhatWasLeft, rations.taking_what_was_left(&rest));
    }
    rest = sentence(rations, Grounds::TookUnfoundSpace, victims::caught_at_the_floor(&rest));
    rest = sentence(rations, Grounds::OthersWait, floor_watch.keeping_others_waiting(&rest, time));
    rest = sentence(rations, Grounds::WaitRanOut, waits::run_out(&rest, rules.max_pause));

    // A job that is saving its work is about to make room.
    let saving = rest.users.iter().filter(|user| user.reprieve == Some(Reprieve::SavesItsWork));
    let rest = without(&rest, &saving.map(|user| user.job).collect());
    if decision.is_short {
        sentence(rations, Grounds::Borrowed, table::borrowers_to_go(&rest));
    }
    if !decision.alarms.contains(&Alarm::OutsideGrowth) {
        sentence(rations, Grounds::TimeOver, overstays.chosen(&rest));
    }
    verdicts
}

fn action(
    rules: &Rules,
    supply: &Supply,
    rations: &Rations,
    job: JobKey,
    grounds: Grounds,
) -> Action {
    let usage = supply.usage_of(job);
    let starts = usage.and_then(|usage| usage.terms?.starts);
    let is_out_of_starts =
        starts.zip(rules.hold_after).is_some_and(|(starts, most)| starts as usize >= most);
    let has_taken_much = usage.is_some_and(|usage| rations.has_taken_a_whole_one(supply, usage));
    match grounds {
        Grounds::Borrowed | Grounds::Overcommitted => Action::Evict,
        Grounds::TookUnfoundSpace if !usage.is_some_and(victims::is_over) => Action::Evict,
        _ if is_out_of_starts => Action::Hold,
        // The shortage is not its doing, so it may well finish on another node.
        Grounds::OthersWait | Grounds::WaitRanOut if !has_taken_much => Action::Evict,
        _ => rules.action,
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
