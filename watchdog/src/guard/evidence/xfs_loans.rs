//! Sees through the space that XFS lends to growing files, by what the probes have counted.

use crate::model::Bytes;

const DELETION: u64 = Bytes::mib(1).0;

/// A lower bound on the free space that a loan does not lower.
#[derive(Default)]
pub struct FreeByCount {
    free: u64,
    reported: u64,
    /// Counted as calls began, but not yet missing from the reported figure.
    unseen: u64,
}

impl FreeByCount {
    /// Takes the reported free space and the bytes counted since the last call. Gives the headroom.
    pub fn update(&mut self, reported: u64, written: u64) -> u64 {
        let unseen = if reported > self.reported + DELETION { 0 } else { self.unseen };
        self.unseen = (unseen + written).saturating_sub(self.reported.saturating_sub(reported));
        self.free = self.free.saturating_sub(written).max(reported.saturating_sub(self.unseen));
        self.reported = reported;
        self.free.max(reported)
    }

    /// For a figure taken while nothing was lent or being written.
    pub fn reset(&mut self, reported: u64) {
        *self = Self { free: reported, reported, unseen: 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is the reported free space and the count, in MiB.
    fn headroom_after(steps: &[(u64, u64)]) -> u64 {
        let mut free = FreeByCount::default();
        free.reset(900 << 20);
        steps.iter().fold(0, |_, (reported, written)| free.update(reported << 20, written << 20))
            >> 20
    }

    #[test]
    fn a_loan_is_not_use_until_it_is_written() {
        assert_eq!(headroom_after(&[(643, 1)]), 899);
        assert_eq!(headroom_after(&[(643, 1), (643, 200)]), 699);
    }

    #[test]
    fn a_call_that_takes_its_space_after_it_was_counted_is_no_loan() {
        assert_eq!(headroom_after(&[(900, 560), (700, 0), (340, 0)]), 340);
    }
}
