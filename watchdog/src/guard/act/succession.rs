//! Decides when a new daemon takes over from the probes that an earlier one has left on guard.
//!
//! Until then it only counts and measures. Its own lines would be drawn in ignorance, and a job
//! that it resumed would be stopped again by the old ones.

use std::time::{Duration, Instant};

use crate::guard::discovery::Discovery;
use crate::guard::node::Node;
use crate::guard::tuning::{MEASUREMENT_PATIENCE, TAKE_OVER_AHEAD_OF_THE_LAPSE, TAKE_OVER_WITHIN};

pub fn deadline(old_lines_last_for: Duration, now: Instant) -> Instant {
    now + old_lines_last_for.saturating_sub(TAKE_OVER_AHEAD_OF_THE_LAPSE).min(TAKE_OVER_WITHIN)
}

pub fn is_due(deadline: Instant, node: &Node, discovery: &Discovery, now: Instant) -> bool {
    let mut disks = node.roster.present().filter_map(|job| job.disk.as_ref());
    let is_measured = disks.all(|disk| disk.figure().found().is_some());
    // Until XFS has taken its loans back, a partition can look full, and honest jobs would be paused.
    let is_settled = node.partitions.list.iter().all(|partition| partition.is_settled(now));
    let knows_enough = match discovery.answering_since() {
        Some(since) => (is_measured && is_settled) || now - since >= MEASUREMENT_PATIENCE,
        None => discovery.surveyed.is_some(),
    };
    knows_enough || !node.enforces() || now >= deadline
}
