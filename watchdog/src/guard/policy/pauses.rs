//! Decides which of the paused jobs without a verdict have to wait on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::rations::Rations;
use super::victims;
use crate::model::{Alarm, Decision, JobKey, Pause, Reprieve, Resource, Supply, Usage};

/// Remembers the jobs whose pauses have run out, so that they are not stopped again at once.
#[derive(Default)]
pub struct Pauses(BTreeMap<Resource, Expired>);

/// `Decision` describes both sets.
#[derive(Default)]
struct Expired {
    freed: BTreeSet<JobKey>,
    unlimited: BTreeSet<JobKey>,
}

impl Pauses {
    /// A job waits if, by measurement, the brake was right to stop it.
    pub fn review(
        &mut self,
        supply: &Supply,
        max_pause: Duration,
        rations: &mut Rations,
        decision: &mut Decision,
    ) {
        let Expired { freed, unlimited } = self.0.entry(supply.resource).or_default();
        let is_in_doubt = |rations: &Rations, user: &Usage| {
            may_be_past_its_limit(user, rations.of_the_freed(supply, user))
        };
        unlimited
            .retain(|&job| supply.usage_of(job).is_some_and(|user| is_in_doubt(rations, user)));
        if !decision.is_short {
            freed.clear();
        }
        // A pilot that waited at the floor could not delete what it has to.
        let cleaning = supply.users.iter().filter(|user| user.reprieve == Some(Reprieve::CleansUp));
        for user in cleaning.filter(|_| decision.is_short) {
            if freed.insert(user.job) || !rations.is_freed(user) {
                rations.free(supply, user);
            }
        }
        // With more room than this, a freed job has the usual brakes in place of its ration.
        let is_reached = supply.reserve.is_reached(supply.headroom);
        let mut has_expired = false;
        for user in &supply.users {
            let Some(pause) = user.pause else { continue };
            let others = supply.under_way + decision.let_through;
            let passes = if is_reached && freed.contains(&user.job) {
                // With its ration spent and no verdict, it waits for the room that is on its way.
                let ration = rations.of_the_freed(supply, user);
                ration.is_none_or(|ration| user.proven() <= ration).then_some(pause.ask.at_most)
            } else {
                what_fits(supply, others, user, pause)
            };
            let waits_for_a_figure = is_in_doubt(rations, user) && !unlimited.contains(&user.job);
            if let Some(amount) = passes.filter(|_| !waits_for_a_figure) {
                let_through(decision, user, amount);
            } else if pause.lasted < max_pause {
                decision.keep_paused.push(user.job);
            } else if passes.is_none() && is_better_off_waiting(supply, others, pause) {
                decision.ask_again.push(user.job);
            } else {
                has_expired = true;
                if pause.ask.at_least > supply.headroom {
                    // It is not freed, or it could simply make the call again.
                    decision.cannot_fit.push(user.job);
                    continue;
                }
                let_through(decision, user, passes.unwrap_or(pause.largest_call));
                if passes.is_none() && decision.is_short {
                    freed.insert(user.job);
                    rations.free(supply, user);
                }
                if waits_for_a_figure {
                    unlimited.insert(user.job);
                }
            }
        }
        if has_expired {
            decision.alarms.push(Alarm::PauseExpired);
        }
        let users = freed.iter().filter_map(|&job| supply.usage_of(job));
        decision.rations = users
            .filter_map(|user| Some((user.job, rations.of_the_freed(supply, user)?)))
            .collect();
        decision.freed = if is_reached { freed.clone() } else { BTreeSet::new() };
        decision.unlimited = unlimited.clone();
    }

    pub fn forget(&mut self, resource: Resource, job: JobKey) {
        self.0.entry(resource).or_default().freed.remove(&job);
    }

    /// A shortage can outlast any number of jobs.
    pub fn forget_all_but(&mut self, is_there: impl Fn(JobKey) -> bool) {
        for expired in self.0.values_mut() {
            expired.freed.retain(|&job| is_there(job));
        }
    }
}

/// All that the job's held calls ask for, or one call's worth, or `None` if it has to wait.
/// `others` is what other calls have been let through to take.
fn what_fits(supply: &Supply, others: u64, user: &Usage, pause: Pause) -> Option<u64> {
    let room = supply.headroom.saturating_sub(if pause.ask.at_most > 0 { others } else { 0 });
    let fits = |amount: &u64| {
        let left = room.saturating_sub(*amount);
        let lacks_room = supply.reserve.floor_is_reached(left)
            || (supply.reserve.is_reached(left) && victims::may_be_over(user));
        !lacks_room
    };
    // Calls to one range can take turns. Those that are sure to need too much together cannot.
    let one_call = Some(pause.largest_call).filter(|_| fits(&pause.ask.at_least));
    Some(pause.ask.at_most).filter(fits).or(one_call.filter(fits))
}

/// `amount` is all that the job's held calls ask for, or one call's worth.
fn let_through(decision: &mut Decision, user: &Usage, amount: u64) {
    decision.let_through += amount;
    if amount < user.ask().at_most {
        decision.one_call_only.push(user.job);
    }
}

/// Whether the headroom is about to change: by other calls, with which this one would fill it, or
/// by what the filesystem is giving back. At the floor even small writes are held, and those go.
fn is_better_off_waiting(supply: &Supply, others: u64, pause: Pause) -> bool {
    let is_large = pause.ask.at_most > supply.reserve.floor() / 4;
    let is_one_too_many = others > 0 && others + pause.ask.at_most > supply.headroom;
    is_large && (is_one_too_many || !supply.is_settled)
}

/// With an exact figure there is no doubt: the job has its verdict, or is within its limit.
fn may_be_past_its_limit(user: &Usage, ration: Option<u64>) -> bool {
    let Some(terms) = user.terms.map(|terms| terms.rationed(ration)) else { return false };
    let is_exact = user.is_fresh && user.ceiling == Some(user.amount);
    // Until a new figure moves its lines, a job that was frozen ahead of them would be again.
    let margin = if user.is_fresh { 0 } else { terms.margin_of_limit() };
    !is_exact && terms.limit.is_some_and(|limit| user.may_exceed(limit - margin))
}
