//! Decides which of the paused jobs without a verdict have to wait on.

use std::time::Duration;

use super::victims;
use crate::model::{JobKey, Supply};

#[derive(Default)]
pub struct Review {
    pub keep_paused: Vec<JobKey>,
    pub has_expired: bool,
}

/// A job waits if, by measurement, the brake was right to stop it.
pub fn review(supply: &Supply, max_pause: Duration, brakes_are_off: bool) -> Review {
    let mut review = Review::default();
    let mut room = supply.headroom;
    for user in &supply.users {
        let Some(pause) = user.pause else { continue };
        let left = room.saturating_sub(pause.ask.at_most);
        let lacks_room = supply.reserve.floor_is_reached(left)
            || (supply.reserve.is_reached(left) && victims::may_be_over(user));
        let limit = user.terms.and_then(|terms| terms.limit);
        let is_exact = user.is_fresh && user.ceiling == user.amount;
        let may_be_past_limit = !is_exact && limit.is_some_and(|it| user.possible() > it);
        if !(may_be_past_limit || (lacks_room && !brakes_are_off)) {
            room = left;
        } else if pause.lasted < max_pause {
            review.keep_paused.push(user.job);
        } else {
            review.has_expired = true;
        }
    }
    review
}
