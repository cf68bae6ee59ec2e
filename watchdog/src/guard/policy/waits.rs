//! Ends long waits with verdicts on the jobs that are over, whoever began the shortage.

use std::time::Duration;

use super::victims;
use crate::guard::tuning::PATIENCE_AT_THE_FLOOR;
use crate::model::{JobKey, Supply, Usage};

/// Jobs that are over and have waited for `max_pause`, as far as it takes to end the shortage.
pub fn run_out(supply: &Supply, max_pause: Duration) -> Vec<JobKey> {
    let has_waited = |user: &Usage| user.pause.is_some_and(|pause| pause.lasted >= max_pause);
    if !supply.is_settled || !supply.users.iter().any(has_waited) {
        return Vec::new();
    }
    let mut ranked = victims::ranked_by_excess(supply);
    ranked.retain(|user| has_waited(user) && victims::would_leave_it_short(supply, user));
    let asked: u64 = ranked.iter().map(|user| user.ask().at_least).sum();
    victims::ending_the_shortage(supply, &ranked, asked)
}

/// Follows how fast the outside takes what is left while the node is at its floor.
#[derive(Default)]
pub struct FloorWatch {
    /// When the present look began, and how much there was for the jobs then.
    look: Option<(Duration, u64)>,
    has_made_room: bool,
}

impl FloorWatch {
    /// The jobs that are over, if others have waited at the floor for long and that would end it.
    pub fn keeping_others_waiting(&mut self, supply: &Supply, time: Duration) -> Vec<JobKey> {
        let Supply { headroom, arriving, reserve, .. } = *supply;
        if !reserve.floor_is_reached(headroom + arriving) {
            self.look = None;
            return Vec::new();
        }
        let for_the_jobs = headroom + arriving + supply.total_use();
        let (since, for_the_jobs_then) = *self.look.get_or_insert((time, for_the_jobs));
        let is_kept_waiting = |user: &Usage| {
            let is_within = user.terms.is_some() && !victims::was_over(user);
            is_within && user.pause.is_some_and(|pause| pause.lasted >= PATIENCE_AT_THE_FLOOR)
        };
        if time - since < PATIENCE_AT_THE_FLOOR
            || !supply.is_settled
            || !supply.users.iter().any(is_kept_waiting)
        {
            return Vec::new();
        }

        let over = victims::ranked_by_excess(supply);
        let would_free: u64 = over.iter().map(|user| user.frees()).sum();
        if reserve.floor_is_reached(headroom + arriving + would_free) {
            return Vec::new();
        }
        let taken_by_the_outside = for_the_jobs_then.saturating_sub(for_the_jobs);
        // With nothing left to take, its hunger shows only in what became of the last room.
        let has_taken_it_all = self.has_made_room && headroom < reserve.floor() / 8;
        if 2 * taken_by_the_outside >= would_free || has_taken_it_all {
            self.look = Some((time, for_the_jobs));
            return Vec::new();
        }
        self.has_made_room = true;
        victims::ending_the_shortage(supply, &over, 0)
    }
}
