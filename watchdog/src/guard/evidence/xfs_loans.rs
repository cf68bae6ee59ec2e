//! Sees through the space that XFS lends to growing files, by what the probes have counted.

use crate::guard::tuning::{UNCOUNTED, XFS_DELETION};

/// A lower bound on the free space that a loan does not lower.
#[derive(Default)]
pub struct FreeByCount {
    free: u64,
    reported: u64,
    /// Counted as calls began, but not yet missing from the reported figure.
    unseen: u64,
}

impl FreeByCount {
    /// Takes the reported free space, the bytes counted since the last update, and the size of the
    /// huge calls that are under way. Gives the headroom.
    pub fn update(&mut self, reported: u64, written: u64, under_way: u64) -> u64 {
        let unseen = if reported > self.reported + XFS_DELETION { 0 } else { self.unseen };
        self.unseen = (unseen + written).saturating_sub(self.reported.saturating_sub(reported));
        // Between two extents of a `fallocate`, XFS shows the rest of the call's space as free again.
        let surely_free = reported.saturating_sub(self.unseen.max(under_way));
        self.free = self.free.saturating_sub(written).max(surely_free);
        self.reported = reported;
        self.free.max(reported)
    }

    /// By more than the lag of the counts explains.
    pub fn is_well_above(&self, reported: u64) -> bool {
        self.free > reported + UNCOUNTED.0
    }

    /// For a figure taken while nothing was lent, and no write began.
    pub fn reset(&mut self, reported: u64, under_way: u64) {
        *self = Self { free: reported.saturating_sub(under_way), reported, unseen: 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is the reported free space, the count and the calls under way, in MiB.
    fn headroom_after(steps: &[(u64, u64, u64)]) -> u64 {
        let mut free = FreeByCount::default();
        free.reset(900 << 20, 0);
        let mut headroom = 0;
        for (reported, written, under_way) in steps {
            headroom = free.update(reported << 20, written << 20, under_way << 20);
        }
        headroom >> 20
    }

    #[test]
    fn a_loan_is_not_use_until_it_is_written() {
        assert_eq!(headroom_after(&[(643, 1, 0)]), 899);
        assert_eq!(headroom_after(&[(643, 1, 0), (643, 200, 0)]), 699);
    }

    #[test]
    fn a_call_that_takes_its_space_after_it_was_counted_is_no_loan() {
        assert_eq!(headroom_after(&[(900, 560, 0), (700, 0, 0), (340, 0, 0)]), 340);
    }

    #[test]
    fn the_rest_of_a_call_that_was_seen_between_two_extents_is_no_loan() {
        assert_eq!(headroom_after(&[(340, 560, 560), (398, 0, 560), (340, 0, 0)]), 340);
    }

    #[test]
    fn the_rest_of_a_call_during_which_a_file_was_deleted_is_no_loan() {
        assert_eq!(headroom_after(&[(700, 560, 560), (750, 0, 560), (390, 0, 0)]), 390);
    }

    #[test]
    fn the_rest_of_a_call_during_which_the_loans_were_taken_back_is_no_loan() {
        let mut free = FreeByCount::default();
        free.reset(398 << 20, 560 << 20);
        assert_eq!(free.update(340 << 20, 0, 0) >> 20, 340);
    }

    #[test]
    fn a_loan_is_seen_through_again_once_the_call_has_ended() {
        let steps = [(700, 560, 560), (750, 0, 560), (390, 0, 0), (133, 1, 0)];
        assert_eq!(headroom_after(&steps), 389);
    }
}
