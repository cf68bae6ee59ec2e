//! How fast the probes' counts for one job rise.

use std::time::Instant;

use watchdog_ebpf::Counts;

use crate::model::Resource;

/// The counter that rises as a job takes that kind of resource.
pub fn count_of(resource: Resource, counts: &Counts) -> u64 {
    match resource {
        Resource::Memory => counts.charged,
        Resource::Disk(_) => counts.written,
        Resource::Inodes(_) => counts.files,
    }
}

pub struct Rates {
    pub per_second: Counts,
    counts_then: Counts,
    then: Instant,
}

impl Rates {
    pub fn new(now: Instant) -> Self {
        Self { per_second: Counts::ZERO, counts_then: Counts::ZERO, then: now }
    }

    /// Each rate is taken over a second or more.
    pub fn follow(&mut self, counts: Counts, now: Instant) {
        let seconds = (now - self.then).as_secs_f64();
        if seconds < 1.0 {
            return;
        }
        let rate = |count: u64, before: u64| (count.saturating_sub(before) as f64 / seconds) as u64;
        let before = self.counts_then;
        self.per_second = Counts {
            minor_faults: rate(counts.minor_faults, before.minor_faults),
            major_faults: rate(counts.major_faults, before.major_faults),
            charged: rate(counts.charged, before.charged),
            written: rate(counts.written, before.written),
            files: rate(counts.files, before.files),
            ended_threads: rate(counts.ended_threads, before.ended_threads),
        };
        (self.counts_then, self.then) = (counts, now);
    }
}
