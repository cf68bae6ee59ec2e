//! Tells a node that thrashes from one that merely reads a lot.

use std::time::Duration;

use crate::guard::tuning::{
    MAJOR_FAULTS_PER_SECOND, PAGES_AROUND_A_FAULT, PAGES_PER_SECOND, SINGLE_FAULTS_PER_SECOND,
    STALLED_SHARE, THRASHING_WINDOW, THRASHING_WINDOWS,
};
use crate::model::Paging;

#[derive(Default)]
pub struct ThrashingDetector {
    window_start: Option<(Duration, Paging)>,
    windows: u32,
    has_reclaimed: bool,
}

impl ThrashingDetector {
    pub fn is_due(&self, now: Duration) -> bool {
        self.window_start.is_none_or(|(start, _)| now - start >= THRASHING_WINDOW)
    }

    pub fn observe(&mut self, now: Duration, paging: Paging) {
        let Some((start, before)) = self.window_start.replace((now, paging)) else { return };
        let length = now - start;
        let rate = |total: fn(&Paging) -> u64| {
            total(&paging).saturating_sub(total(&before)) as f64 / length.as_secs_f64()
        };
        let stalls = |total: fn(&Paging) -> Duration| {
            total(&paging).saturating_sub(total(&before)) >= length.mul_f64(STALLED_SHARE)
        };
        let (faults, refaults) =
            (rate(|totals| totals.major_faults), rate(|totals| totals.refaulted_pages));
        let reclaimed = rate(|totals| totals.reclaimed_pages);
        // Re-reading a large file refaults too, but takes no major faults.
        let loses_mapped_pages = faults >= MAJOR_FAULTS_PER_SECOND && refaults >= PAGES_PER_SECOND;
        let swaps = rate(|totals| totals.swapped_out_pages) >= PAGES_PER_SECOND;
        // The newest kernels fetch lost pages singly, and book most of the wait as I/O. That wait
        // counts only if such faults, and neither reads nor a first load, drive the reclaim.
        let fetches_them_singly = refaults >= SINGLE_FAULTS_PER_SECOND
            && (0.5..=2.0).contains(&(faults / refaults))
            && faults >= reclaimed / 4.0
            && stalls(|totals| totals.waited_for_disk);
        // Without PSI, nothing says what a wait was for. So most of the reclaim has to come back, and
        // by major faults, each with no more than the pages that the kernel reads around it.
        let faults_them_back = faults >= SINGLE_FAULTS_PER_SECOND
            && (0.5..=PAGES_AROUND_A_FAULT).contains(&(refaults / faults))
            && refaults >= reclaimed / 2.0
            && stalls(|totals| totals.waited_for_disk);
        let suffers = fetches_them_singly
            || match paging.stalled {
                Some(_) => {
                    stalls(|it| it.stalled.unwrap_or_default()) && (loses_mapped_pages || swaps)
                }
                None => faults_them_back,
            };
        // Reclaim comes in bursts, so a window without any does not start the count anew.
        self.has_reclaimed = reclaimed > 0.0;
        self.windows = if suffers { self.windows + u32::from(self.has_reclaimed) } else { 0 };
    }

    pub fn is_thrashing(&self) -> bool {
        self.has_reclaimed && self.windows >= THRASHING_WINDOWS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each window gives its major faults, refaults and reclaimed pages. Tasks wait for a third of it.
    fn after_pages(is_booked_as_io: bool, windows: &[[u64; 3]]) -> bool {
        after_stalls(
            Some(if is_booked_as_io { Duration::ZERO } else { THRASHING_WINDOW / 3 }),
            windows,
        )
    }

    fn after_stalls(in_each_window: Option<Duration>, windows: &[[u64; 3]]) -> bool {
        let (mut detector, mut paging) = (ThrashingDetector::default(), Paging::default());
        detector.observe(Duration::ZERO, paging);
        for (count, [faults, refaults, reclaimed]) in (1..).zip(windows) {
            paging.waited_for_disk += THRASHING_WINDOW / 3;
            paging.stalled = in_each_window.map(|stalled| stalled * count);
            paging.major_faults += faults;
            paging.refaulted_pages += refaults;
            paging.reclaimed_pages += reclaimed;
            detector.observe(THRASHING_WINDOW * count, paging);
        }
        detector.is_thrashing()
    }

    fn after(windows: usize, major_faults: u64, reclaimed_pages: u64) -> bool {
        after_pages(false, &vec![[major_faults, 1 << 18, reclaimed_pages]; windows])
    }

    #[test]
    fn a_wait_for_the_disk_counts_only_if_lost_pages_drive_the_reclaim() {
        assert!(after_pages(true, &[[3000, 3100, 5000]; 2]));
        let (reads, rereads) = ([3000, 3100, 100_000], [3000, 10_000, 10_000]);
        let first_load = [3000, 200, 3000];
        assert!(
            ![reads, rereads, first_load].iter().any(|paging| after_pages(true, &[*paging; 5]))
        );
    }

    #[test]
    fn reclaim_may_come_in_bursts_but_a_reload_after_it_is_no_thrashing() {
        let (burst, reload, calm) = ([3000, 3100, 7000], [3000, 3100, 0], [0, 0, 0]);
        assert!(after_pages(true, &[burst, reload, burst]));
        assert!(!after_pages(true, &[burst, calm, burst]));
        assert!(!after_pages(true, &[burst, burst, reload]));
    }

    #[test]
    fn losing_mapped_pages_for_two_windows_is_thrashing() {
        assert!(after(2, 1000, 1000));
        assert!(!after(1, 1000, 1000));
    }

    #[test]
    fn without_psi_the_reclaim_has_to_come_back_by_major_faults() {
        assert!(after_stalls(None, &[[1000, 20_000, 25_000]; 2]));
        let (rereads, reads, first_load) =
            ([200, 100_000, 100_000], [200, 2000, 100_000], [3000, 200, 3000]);
        assert!(
            ![rereads, reads, first_load].iter().any(|paging| after_stalls(None, &[*paging; 5]))
        );
    }

    #[test]
    fn rereading_files_is_not() {
        assert!(!after(5, 0, 1000));
    }

    #[test]
    fn nor_is_a_job_squeezed_by_its_own_limit() {
        assert!(!after(5, 1000, 0));
    }
}
