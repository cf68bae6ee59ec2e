//! What the watchdog has done for one owner's jobs.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OwnerTotals {
    /// The runs that have ended.
    pub jobs: u64,
    /// Those of them that went over a request, and had no verdict.
    pub over_and_left_alone: u64,
    pub verdicts: u64,
    /// The verdicts that were only reported.
    pub observed: u64,
    pub held: u64,
    pub evicted: u64,
    pub payloads_ended: u64,
    pub lost_core_seconds: u64,
    /// Done on borrowed memory, by jobs that had no verdict.
    pub gained_core_seconds: u64,
    pub pauses: u64,
    pub paused_seconds: f64,
}

impl AddAssign for OwnerTotals {
    fn add_assign(&mut self, other: Self) {
        self.jobs += other.jobs;
        self.over_and_left_alone += other.over_and_left_alone;
        self.verdicts += other.verdicts;
        self.observed += other.observed;
        self.held += other.held;
        self.evicted += other.evicted;
        self.payloads_ended += other.payloads_ended;
        self.gained_core_seconds += other.gained_core_seconds;
        // A job's owner can write any figure into its ad.
        self.lost_core_seconds = self.lost_core_seconds.saturating_add(other.lost_core_seconds);
        self.pauses = self.pauses.saturating_add(other.pauses);
        self.paused_seconds += other.paused_seconds;
    }
}
