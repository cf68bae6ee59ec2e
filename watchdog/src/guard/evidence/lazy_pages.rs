//! What a job's page tables last said of its memory.
//!
//! A page that is given up with `MADV_FREE` is the kernel's to take. If the job writes it again, it
//! is not, but only the page tables show that until reclaim comes upon the page.

use std::time::Instant;

use crate::guard::tuning::{FRESH_FOR, TRIFLE};
use crate::model::{MemoryScan, MemoryUse};

#[derive(Clone, Copy)]
pub struct Scan {
    pub begun: Instant,
    pub ended: Instant,
    /// `None` if the scan failed.
    pub found: Option<MemoryScan>,
    /// How much was in doubt when it began.
    pub doubt: u64,
}

impl Scan {
    pub fn is_fresh(&self, short_since: Option<Instant>, now: Instant) -> bool {
        self.found.is_some() && now - self.ended < FRESH_FOR && Some(self.begun) >= short_since
    }
}

#[derive(Default)]
pub struct LazyPages {
    pub last: Option<Scan>,
    /// When it began, and how much was in doubt.
    pub running: Option<(Instant, u64)>,
}

pub fn doubt_in(bounds: MemoryUse) -> Option<u64> {
    Some(bounds.in_doubt()).filter(|&doubt| doubt > TRIFLE.0)
}

impl LazyPages {
    /// The best figure that there is, within what the cgroups' own figures allow.
    pub fn estimate(&self, bounds: MemoryUse) -> u64 {
        let scanned = self.last.and_then(|last| last.found).filter(|_| doubt_in(bounds).is_some());
        let Some(MemoryScan { used, rewritten, .. }) = scanned else { return bounds.at_least };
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
        if doubt_in(bounds).is_none()
            || self.last.is_some_and(|last| last.is_fresh(short_since, now))
        {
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
    use std::time::Duration;

    use super::*;

    const BOUNDS: MemoryUse = MemoryUse { at_least: 100 << 20, at_most: 700 << 20 };
    const SECOND: Duration = Duration::from_secs(1);

    fn scanned(used_mib: Option<u64>, now: Instant) -> LazyPages {
        let scan = |used: u64| MemoryScan {
            used,
            rewritten: used.saturating_sub(BOUNDS.at_least),
            ..MemoryScan::default()
        };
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
    fn a_scan_from_before_the_shortage_convicts_nobody() {
        let now = Instant::now();
        let (pages, short_since) = (scanned(Some(400), now), now + SECOND);
        assert_eq!(pages.proven(BOUNDS, Some(short_since), short_since), BOUNDS);
        assert_eq!(pages.proven(BOUNDS, None, now + FRESH_FOR), BOUNDS);
        assert!(pages.may_overstate(BOUNDS, short_since));
        assert!(!scanned(Some(100), now).may_overstate(BOUNDS, short_since));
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
