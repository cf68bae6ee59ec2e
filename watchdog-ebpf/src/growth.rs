//! How much one call would add to a file, judged from the inode alone.

/// What is known of a file, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub size: u64,
    /// XFS keeps this out of the inode, so there the probes see 0.
    pub on_disk: u64,
    /// Delayed allocation keeps recent writes out of `on_disk`, but not out of the page cache.
    pub cached: u64,
}

/// The inode does not say where a sparse file's holes are, hence two bounds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Growth {
    pub at_least: u64,
    pub at_most: u64,
}

impl Growth {
    #[inline(always)]
    pub fn exactly(bytes: u64) -> Self {
        Self { at_least: bytes, at_most: bytes }
    }
}

impl Extent {
    #[inline(always)]
    pub fn fill(&self, offset: u64, length: u64) -> Growth {
        let end = offset.saturating_add(length);
        let unallocated = end.max(self.size).saturating_sub(self.on_disk.max(self.cached));
        let preallocated = self.on_disk.saturating_sub(self.size);
        // Blocks past the end may lie anywhere there, and XFS only lends them.
        let at_most = length.min(unallocated).max(self.past_the_end(offset, length));
        let appended = self.past_the_end(offset, length).saturating_sub(preallocated);
        let surplus = length.saturating_sub(self.on_disk.saturating_add(self.cached));
        Growth { at_least: appended.max(surplus).min(at_most), at_most }
    }

    #[inline(always)]
    fn past_the_end(&self, offset: u64, length: u64) -> u64 {
        offset.saturating_add(length).saturating_sub(self.size).min(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn appending_adds_its_length() {
        let file = Extent { size: 100, on_disk: 100, cached: 0 };
        assert_eq!(file.fill(100, 30), Growth::exactly(30));
        assert_eq!(file.fill(0, 130), Growth::exactly(30));
    }

    #[test]
    fn overwriting_adds_nothing_even_before_writeback() {
        let file = Extent { size: 100, on_disk: 0, cached: 100 };
        assert_eq!(file.fill(0, 100), Growth::exactly(0));
    }

    #[test]
    fn a_write_into_a_sparse_file_may_or_may_not_hit_a_hole() {
        let file = Extent { size: 1000, on_disk: 100, cached: 0 };
        assert_eq!(file.fill(200, 50), Growth { at_least: 0, at_most: 50 });
        assert_eq!(file.fill(200, 500), Growth { at_least: 400, at_most: 500 });
    }

    #[test]
    fn preallocating_past_the_end_again_may_or_may_not_add() {
        let file = Extent { size: 0, on_disk: 500, cached: 0 };
        assert_eq!(file.fill(0, 500), Growth { at_least: 0, at_most: 500 });
    }
}
