//! What a job's page tables last said of its memory, and when to look at them again.
//!
//! A page that is given up with `MADV_FREE` is the kernel's to take. If the job writes it again, it
//! is not, but only the page tables show that until reclaim comes upon the page.

use std::time::{Duration, Instant};

use crate::model::{Bytes, MemoryScan, MemoryUse};

/// Less doubt than this is the lag of the kernel's own lists.
const TRIFLE: Bytes = Bytes::mib(4);
/// A scan's result may convict for this long, and a scan is waited for no longer.
const FRESH_FOR: Duration = Duration::from_secs(2);

/// The least rest between two scans, and how many times the length of a scan it is at least.
type Rest = (Duration, u32);
const AFTER_A_CHANGE: Rest = (Duration::from_millis(50), 2);
const NEAR_A_VERDICT: Rest = (Duration::from_secs(1), 4);
const ROUTINE: Rest = (Duration::from_secs(5), 50);

#[derive(Clone, Copy)]
struct Scan {
    begun: Instant,
    ended: Instant,
    /// `None` if the scan failed.
    found: Option<MemoryScan>,
    /// How much was in doubt when it began.
    doubt: u64,
}

#[derive(Default)]
pub struct LazyPages {
    last: Option<Scan>,
    /// When it began, and how much was in doubt.
    running: Option<(Instant, u64)>,
}

fn doubt_in(bounds: MemoryUse) -> Option<u64> {
    Some(bounds.in_doubt()).filter(|&doubt| doubt > TRIFLE.0)
}

impl LazyPages {
    /// The best figure that there is, within what the cgroups' own figures allow.
    pub fn estimate(&self, bounds: MemoryUse) -> u64 {
        let scanned = self.last.and_then(|last| last.found).filter(|_| doubt_in(bounds).is_some());
        let Some(MemoryScan { used, rewritten }) = scanned else { return bounds.at_least };
        // Since the scan, the job may have freed what it used, or taken more in place of the rewritten.
        used.min(bounds.at_least + rewritten).clamp(bounds.at_least, bounds.at_most)
    }

    /// The bounds that a verdict may rest on. Only a fresh scan narrows them.
    pub fn proven(
        &self,
        bounds: MemoryUse,
        short_since: Option<Instant>,
        now: Instant,
    ) -> MemoryUse {
        let is_fresh = |last: Scan| {
            last.found.is_some() && now - last.ended < FRESH_FOR && Some(last.begun) >= short_since
        };
        if doubt_in(bounds).is_none() || self.last.is_some_and(is_fresh) {
            MemoryUse::exactly(self.estimate(bounds))
        } else {
            bounds
        }
    }

    /// Whether the estimate counts pages that the job may have given up again before the shortage.
    pub fn may_overstate(&self, bounds: MemoryUse, short_since: Instant) -> bool {
        self.estimate(bounds) > bounds.at_least + TRIFLE.0
            && self.last.is_some_and(|last| last.begun < short_since)
    }

    pub fn next_scan(
        &self,
        bounds: MemoryUse,
        is_near_a_verdict: bool,
        short_since: Option<Instant>,
        now: Instant,
    ) -> Option<Instant> {
        let doubt = doubt_in(bounds).filter(|_| self.running.is_none())?;
        let Some(last) = self.last else { return Some(now) };
        let has_grown = doubt > last.doubt + TRIFLE.0.max(last.doubt / 16);
        let (least, lengths) = if has_grown || Some(last.begun) < short_since {
            AFTER_A_CHANGE
        } else if is_near_a_verdict {
            NEAR_A_VERDICT
        } else {
            ROUTINE
        };
        Some(last.ended + least.max((last.ended - last.begun) * lengths))
    }

    pub fn start_scan(&mut self, bounds: MemoryUse, now: Instant) {
        self.running = Some((now, bounds.in_doubt()));
    }

    pub fn take_scan(&mut self, found: Option<MemoryScan>, now: Instant) {
        if let Some((begun, doubt)) = self.running.take() {
            self.last = Some(Scan { begun, ended: now, found, doubt });
        }
    }

    /// A scan waits for any call that has the job's memory map locked. The one before it must not
    /// hold verdicts up for all that time.
    pub fn drop_a_result_that_cannot_be_renewed(&mut self, now: Instant) {
        if self.running.is_some_and(|(begun, _)| now - begun >= FRESH_FOR) {
            self.last = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOUNDS: MemoryUse = MemoryUse { at_least: 100 << 20, at_most: 700 << 20 };
    const SECOND: Duration = Duration::from_secs(1);

    fn scanned(used_mib: Option<u64>, now: Instant) -> LazyPages {
        let scan = |used: u64| MemoryScan { used, rewritten: used.saturating_sub(BOUNDS.at_least) };
        let mut pages = LazyPages::default();
        pages.start_scan(BOUNDS, now);
        pages.take_scan(used_mib.map(|mib| mib << 20).map(scan), now);
        pages
    }

    #[test]
    fn freed_pages_are_in_doubt_until_a_scan_shows_them_clean_or_written() {
        let now = Instant::now();
        assert_eq!(LazyPages::default().proven(BOUNDS, None, now), BOUNDS);
        assert_eq!(scanned(None, now).proven(BOUNDS, None, now), BOUNDS);
        for (found, counted) in [(90, 100), (400, 400), (900, 700)] {
            assert_eq!(
                scanned(Some(found), now).proven(BOUNDS, None, now),
                MemoryUse::exactly(counted << 20)
            );
        }
    }

    #[test]
    fn what_is_freed_or_taken_after_a_scan_is_not_added_to_it() {
        let pages = scanned(Some(150), Instant::now());
        let estimate =
            |at_least: u64| pages.estimate(MemoryUse { at_least: at_least << 20, ..BOUNDS }) >> 20;
        assert_eq!([0, 100, 140, 200].map(estimate), [50, 150, 150, 200]);
    }

    #[test]
    fn a_scan_from_before_the_shortage_convicts_nobody_and_is_repeated() {
        let now = Instant::now();
        let (pages, short_since) = (scanned(Some(400), now), now + SECOND);
        assert_eq!(pages.proven(BOUNDS, Some(short_since), short_since), BOUNDS);
        assert_eq!(pages.proven(BOUNDS, None, now + FRESH_FOR), BOUNDS);
        assert!(pages.may_overstate(BOUNDS, short_since));
        assert!(!scanned(Some(100), now).may_overstate(BOUNDS, short_since));
        assert!(pages.next_scan(BOUNDS, true, Some(short_since), short_since) < Some(short_since));
    }

    #[test]
    fn only_a_job_with_freed_pages_is_scanned_and_soon_if_there_are_more() {
        let now = Instant::now();
        let pages = scanned(Some(100), now);
        let next = |at_most: u64| {
            pages.next_scan(MemoryUse { at_most: at_most << 20, ..BOUNDS }, false, None, now)
        };
        assert_eq!(
            [103, 700, 800].map(next),
            [None, Some(now + ROUTINE.0), Some(now + AFTER_A_CHANGE.0)]
        );
    }

    #[test]
    fn a_scan_that_is_stuck_takes_the_last_result_with_it() {
        let now = Instant::now();
        let mut pages = scanned(Some(400), now);
        pages.start_scan(BOUNDS, now);
        let estimates = [SECOND, FRESH_FOR].map(|later| {
            pages.drop_a_result_that_cannot_be_renewed(now + later);
            pages.estimate(BOUNDS) >> 20
        });
        assert_eq!(estimates, [400, 100]);
    }
}
