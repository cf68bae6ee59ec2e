//! Decides which of the paused jobs without a verdict have to wait on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::victims;
use crate::model::{Alarm, Decision, JobKey, Resource, Supply, Usage};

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
    pub fn review(&mut self, supply: &Supply, max_pause: Duration, decision: &mut Decision) {
        let Expired { freed, unlimited } = self.0.entry(supply.resource).or_default();
        unlimited.retain(|&job| supply.usage_of(job).is_some_and(may_be_past_its_limit));
        if !decision.is_short {
            freed.clear();
        }
        let mut room = supply.headroom;
        let mut has_expired = false;
        for user in &supply.users {
            let Some(pause) = user.pause else { continue };
            let left = room.saturating_sub(pause.ask.at_most);
            let lacks_room = supply.reserve.floor_is_reached(left)
                || (supply.reserve.is_reached(left) && victims::may_be_over(user));
            let waits_for_room = lacks_room && !freed.contains(&user.job);
            let waits_for_a_figure = may_be_past_its_limit(user) && !unlimited.contains(&user.job);
            if !waits_for_room && !waits_for_a_figure {
                room = left;
            } else if pause.lasted < max_pause {
                decision.keep_paused.push(user.job);
            } else {
                has_expired = true;
                if waits_for_room && decision.is_short {
                    freed.insert(user.job);
                }
                if waits_for_a_figure {
                    unlimited.insert(user.job);
                }
            }
        }
        if has_expired {
            decision.alarms.push(Alarm::PauseExpired);
        }
        (decision.freed, decision.unlimited) = (freed.clone(), unlimited.clone());
    }

    /// A shortage can outlast any number of jobs.
    pub fn forget_all_but(&mut self, is_there: impl Fn(JobKey) -> bool) {
        for expired in self.0.values_mut() {
            expired.freed.retain(|&job| is_there(job));
        }
    }
}

/// With an exact figure there is no doubt: the job has its verdict, or is within its limit.
fn may_be_past_its_limit(user: &Usage) -> bool {
    let is_exact = user.is_fresh && user.ceiling == Some(user.amount);
    let Some((terms, limit)) = user.terms.and_then(|terms| Some((terms, terms.limit?))) else {
        return false;
    };
    // Until a new figure moves its lines, a job that was frozen ahead of them would be again.
    let margin = if user.is_fresh { 0 } else { terms.margin_of_limit() };
    !is_exact && user.may_exceed(limit - margin)
}
