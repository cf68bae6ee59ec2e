//! How much routine work the node can afford. With few jobs, that is every job at every step.
//!
//! The prices are fixed. Timing the work would make the daemon look less often just when the node
//! is in trouble, as that is when all work is slow.

use std::time::Duration;

use super::tuning::{
    LONGEST_ROUND, NOTABLE_PARTS, PRICE_OF_A_TURN, PRICE_OF_A_VISIT, ROUTINE_PARTS,
    STEPS_IN_A_ROUND, TIGHT_PARTS, USUAL_TICK,
};
use crate::model::Reserve;

#[derive(Clone, Copy)]
pub struct Budget {
    pub jobs: u32,
}

impl Budget {
    /// The time in which every job can have one turn at being measured.
    pub fn round(self) -> Duration {
        (PRICE_OF_A_TURN * self.jobs * ROUTINE_PARTS).min(LONGEST_ROUND)
    }

    /// How many turns have been paid for in that time.
    pub fn turns_in(self, time: Duration) -> usize {
        (f64::from(self.jobs) * time.div_duration_f64(self.round())).ceil() as usize
    }

    /// Between the steps of a node at work.
    pub fn tick(self) -> Duration {
        (self.round() / STEPS_IN_A_ROUND).max(USUAL_TICK)
    }

    /// The least time between two steps for news that can wait.
    pub fn rest(self, is_tight: bool) -> Duration {
        let parts = if is_tight { TIGHT_PARTS } else { ROUTINE_PARTS };
        (PRICE_OF_A_VISIT * self.jobs * parts).min(USUAL_TICK)
    }

    /// A headroom that moves by more has every job measured. The dearer that is, the more it takes.
    pub fn notable_change(self, headroom: u64, reserve: Reserve) -> u64 {
        let steps = (self.round().as_secs() + 1).min(STEPS_IN_A_ROUND.into());
        headroom.saturating_sub(reserve.near_at()).max(reserve.0) / NOTABLE_PARTS * steps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_usual_step_covers_all_of_a_few_jobs_and_a_sixth_of_many() {
        let turns = |jobs| Budget { jobs }.turns_in(Budget { jobs }.tick()).min(jobs as usize);
        assert_eq!([0, 1, 8, 17, 256, 2560].map(turns), [0, 1, 8, 9, 43, 427]);
    }
}
