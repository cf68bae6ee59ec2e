//! Finds the blocks that a job's files share, and works out how many of them are the job's own.
//!
//! Blocks that a file shares only with one outside are not the job's. Those that it shares with another
//! inside count once, up to as much as the job has written: no filesystem says cheaply whether a file
//! outside has them too.
//!
//! So a job that clones a file from outside more than once is charged for those blocks, up to as much as it
//! has written and deleted. Past 262,144 shared extents, its figure is only a lower bound.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::OwnedFd;

use rustix::io::Errno;

use super::extents::{self, FLAG_SYNC};

/// A job can make any number of extents, and each takes some of the daemon's memory.
const MOST_RANGES: usize = 1 << 18;

/// Calls `take` with the place on the disk of each shared extent, until that returns false.
fn each_shared_extent(
    file: &OwnedFd,
    flags: u32,
    mut take: impl FnMut(Range<u64>) -> bool,
) -> rustix::io::Result<()> {
    extents::each(file, flags, |it| !it.is_shared() || take(it.physical..it.physical + it.length))
}

/// How often each range of the disk has been met, by its start and end.
#[derive(Default)]
pub struct SharedRanges(BTreeMap<(u64, u64), u32>);

impl SharedRanges {
    /// Returns how many of the file's bytes are shared.
    pub fn add_file(&mut self, file: &OwnedFd) -> rustix::io::Result<u64> {
        let mut shares_any = false;
        each_shared_extent(file, 0, |_| {
            shares_any = true;
            false
        })?;
        if !shares_any {
            return Ok(0);
        }
        // A block that has been overwritten shows as shared until it is written back.
        let (mut bytes, mut all_fit) = (0, true);
        each_shared_extent(file, FLAG_SYNC, |range| {
            bytes += range.end - range.start;
            all_fit = self.add(range);
            all_fit
        })?;
        if all_fit { Ok(bytes) } else { Err(Errno::TOOBIG) }
    }

    fn add(&mut self, range: Range<u64>) -> bool {
        let fits = self.0.len() < MOST_RANGES;
        if fits {
            let times = self.0.entry((range.start, range.end)).or_default();
            *times = times.saturating_add(1);
        }
        fits
    }

    /// The bytes that were met more than once. A shared block that was met only once belongs to a
    /// file outside as well, and would stay without the job.
    pub fn repeated_bytes(&self) -> u64 {
        let (mut repeated, mut met_until, mut repeated_until) = (0, 0, 0);
        for (&(start, end), &times) in &self.0 {
            let repeats_until = if times > 1 { end } else { end.min(met_until) };
            repeated += repeats_until.saturating_sub(start.max(repeated_until));
            repeated_until = repeated_until.max(repeats_until);
            met_until = met_until.max(end);
        }
        repeated
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn each_byte_that_is_met_twice_or_more_counts_once(
            extents in prop::collection::vec((0..40_u64, 1..20_u64), 0..8),
        ) {
            let ranges: Vec<_> = extents.iter().map(|&(start, length)| start..start + length).collect();
            let mut shared = SharedRanges::default();
            for range in &ranges {
                prop_assert!(shared.add(range.clone()));
            }
            let is_repeated = |byte: &u64| ranges.iter().filter(|range| range.contains(byte)).count() > 1;
            prop_assert_eq!(shared.repeated_bytes(), (0..60).filter(is_repeated).count() as u64);
        }
    }
}
