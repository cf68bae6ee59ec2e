//! Spares a step the listing of the probes' alerts and stops, if there can be none.
//!
//! The kernel goes through every bucket of a map, even an empty one. With few jobs, that is a third
//! of a step.

use std::time::{Duration, Instant};

/// An earlier daemon's probes share the map of stops, but not the count, and linger for a moment.
const TRUSTED_FOR: Duration = Duration::from_secs(5);

/// The probes' count of notes before the last listing, and its time, if that listing was empty.
#[derive(Default)]
pub struct Listings(Option<(u64, Instant)>);

impl Listings {
    pub fn would_be_empty(&self, notes_made: u64, now: Instant) -> bool {
        self.0.is_some_and(|(count, then)| count == notes_made && now - then < TRUSTED_FOR)
    }

    /// `notes_made` must have been read before the listing.
    pub fn take(&mut self, was_empty: bool, notes_made: u64, now: Instant) {
        self.0 = was_empty.then_some((notes_made, now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recent_empty_listing_with_no_note_since_spares_the_next() {
        let (mut listings, now) = (Listings::default(), Instant::now());
        assert!(!listings.would_be_empty(0, now), "an earlier daemon may have left notes");
        listings.take(true, 7, now);
        assert!(listings.would_be_empty(7, now));
        assert!(!listings.would_be_empty(8, now));
        assert!(!listings.would_be_empty(7, now + TRUSTED_FOR));
        listings.take(false, 7, now);
        assert!(!listings.would_be_empty(7, now));
    }
}
