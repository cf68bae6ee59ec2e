//! Decides when a new daemon takes over from the probes that an earlier one has left on guard.
//!
//! Until then it only counts and measures. Its own lines would be drawn in ignorance, and a job
//! that it resumed would be stopped again by the old ones.

use std::time::{Duration, Instant};

use super::discovery::Discovery;
use crate::guard::node::Node;

/// Longer than a survey waits for a scheduler that hangs, and shorter than the keeper's patience.
const MOST_WAIT: Duration = Duration::from_secs(18);
/// The keeper releases every job shortly before the old lines lapse, so this comes earlier still.
const AHEAD_OF_THE_LAPSE: Duration = Duration::from_secs(4);
const MOST_WAIT_FOR_WALKS: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Succession {
    at_the_latest: Instant,
}

impl Succession {
    pub fn new(old_lines_last_for: Duration, now: Instant) -> Self {
        Self {
            at_the_latest: now
                + old_lines_last_for.saturating_sub(AHEAD_OF_THE_LAPSE).min(MOST_WAIT),
        }
    }

    pub fn is_due(self, node: &Node, discovery: &Discovery, now: Instant) -> bool {
        let mut disks = node.roster.present().filter_map(|job| job.disk.as_ref());
        let is_measured = disks.all(|disk| disk.figure().found().is_some());
        let knows_enough = match discovery.answering_since() {
            Some(since) => is_measured || now - since >= MOST_WAIT_FOR_WALKS,
            None => discovery.has_surveyed(),
        };
        knows_enough || !node.enforces() || now >= self.at_the_latest
    }
}
