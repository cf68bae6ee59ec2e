//! Keeps a job that works just below its limit from being paused again and again to be measured.
//!
//! The probes see nothing being freed, so such a job's counts keep reaching its limit. Each time
//! that proves a false alarm, they may run further past it. The job is still measured as it runs, and
//! still preempted if it is found past the limit itself.

use crate::guard::tuning::{LEEWAY_WIDENS_BY, PARTS_OF_THE_WAY};

#[derive(Clone, Copy, Default)]
pub struct Leeway {
    /// How far the counts may run past the limit. With `u64::MAX`, the limit pauses it no more.
    pub amount: u64,
    /// The most that the job has been found to use after a pause at its limit.
    closest: u64,
}

impl Leeway {
    /// For a job that was paused at its `limit`, and found to use only `used`. The leeway becomes no
    /// less than `least` by this, and grows to no more than `most`.
    pub fn take_clearance(&mut self, used: u64, limit: u64, least: u64, most: u64) {
        let way = limit.saturating_sub(self.closest);
        if used.saturating_sub(self.closest) <= way / PARTS_OF_THE_WAY {
            let wider = self.amount.saturating_mul(LEEWAY_WIDENS_BY).max(least);
            self.amount = self.amount.max(wider.min(most));
        }
        self.closest = self.closest.max(used);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After each clearance of a job with a limit of 1000.
    fn leeways<const N: usize>(most: u64, uses: [u64; N]) -> [u64; N] {
        let mut leeway = Leeway::default();
        uses.map(|used| {
            leeway.take_clearance(used, 1000, 1, most);
            leeway.amount
        })
    }

    #[test]
    fn a_runaway_gets_none_and_a_job_that_hovers_gets_ever_more() {
        assert_eq!(leeways(u64::MAX, [875, 937, 969, 985]), [0; 4]);
        assert_eq!(leeways(u64::MAX, [900, 880, 910, 900, 905]), [0, 1, 4, 16, 64]);
        assert_eq!(leeways(10, [10, 10, 10, 10]), [1, 4, 10, 10]);
    }
}
