//! How fast the probes' counts for one job rise.

use std::time::Instant;

use watchdog_ebpf::Counts;

use crate::guard::tuning::TREND_SPACING;

pub struct Rates {
    pub per_second: Counts,
    counts_then: Counts,
    then: Instant,
}

impl Rates {
    pub fn new(now: Instant) -> Self {
        Self { per_second: Counts::ZERO, counts_then: Counts::ZERO, then: now }
    }

    pub fn follow(&mut self, counts: Counts, now: Instant) {
        if now - self.then < TREND_SPACING {
            return;
        }
        let seconds = (now - self.then).as_secs_f64();
        let rate = |count: u64, before: u64| (count.saturating_sub(before) as f64 / seconds) as u64;
        self.per_second = counts.zip_with(self.counts_then, rate);
        (self.counts_then, self.then) = (counts, now);
    }
}
