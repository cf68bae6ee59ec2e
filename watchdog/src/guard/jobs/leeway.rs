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

/// What a false alarm can make of the leeway.
#[derive(Clone, Copy)]
pub struct Widths {
    /// Close to the limit, the lag of the kernel's figures can pass a runaway off as hovering once.
    pub first: u64,
    pub least_later: u64,
    pub most: u64,
}

impl Leeway {
    /// For a job that was paused at its `limit`, and found to use only `used`.
    pub fn take_clearance(&mut self, used: u64, limit: u64, widths: Widths) {
        let way = limit.saturating_sub(self.closest);
        if used.saturating_sub(self.closest) <= way / PARTS_OF_THE_WAY {
            let wider = match self.amount {
                0 => widths.first,
                amount => amount.saturating_mul(LEEWAY_WIDENS_BY).max(widths.least_later),
            };
            self.amount = self.amount.max(wider.min(widths.most));
        }
        self.closest = self.closest.max(used);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After each clearance of a job with a limit of 1000.
    fn leeways<const N: usize>(least_later: u64, most: u64, uses: [u64; N]) -> [u64; N] {
        let mut leeway = Leeway::default();
        uses.map(|used| {
            leeway.take_clearance(used, 1000, Widths { first: 1, least_later, most });
            leeway.amount
        })
    }

    #[test]
    fn a_runaway_gets_none_and_a_job_that_hovers_gets_ever_more() {
        assert_eq!(leeways(1, u64::MAX, [875, 937, 969, 985]), [0; 4]);
        assert_eq!(leeways(1, u64::MAX, [900, 880, 910, 900, 905]), [0, 1, 4, 16, 64]);
        assert_eq!(leeways(1, 10, [10, 10, 10, 10]), [1, 4, 10, 10]);
    }

    #[test]
    fn one_figure_that_lags_does_not_let_a_fast_job_run_far_past_its_limit() {
        assert_eq!(leeways(50, u64::MAX, [990, 992, 999]), [0, 1, 1]);
        assert_eq!(leeways(50, u64::MAX, [990, 992, 992]), [0, 1, 50]);
    }
}
