//! Decides when a new daemon takes over from the probes that an earlier one has left on guard.
//!
//! Until then it only counts and measures. Its own lines would be drawn in ignorance, and a job
//! that it resumed would be stopped again by the old ones.

use std::time::{Duration, Instant};

use super::discovery::Discovery;
use crate::guard::node::Node;

/// The old lines lapse 30 s after their last step, which may have come 10 s before the end.
const MOST_WAIT: Duration = Duration::from_secs(12);
const MOST_WAIT_FOR_WALKS: Duration = Duration::from_secs(2);

pub fn is_due(node: &Node, discovery: &Discovery, now: Instant) -> bool {
    let mut disks = node.roster.present().filter_map(|job| job.disk.as_ref());
    let is_measured = disks.all(|disk| disk.figure().found().is_some());
    let knows_enough = match discovery.answering_since() {
        Some(since) => is_measured || now - since >= MOST_WAIT_FOR_WALKS,
        None => discovery.has_surveyed(),
    };
    knows_enough || !node.enforces() || node.uptime(now) >= MOST_WAIT
}
