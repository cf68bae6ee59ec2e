//! Tells a node that thrashes from one that merely reads a lot.

use std::time::Duration;

/// Each judgement covers at least this long.
const WINDOW: Duration = Duration::from_secs(3);
const WINDOWS_IN_A_ROW: u32 = 2;
const STALLED_SHARE: f64 = 0.1;
const MAJOR_FAULTS_PER_SECOND: f64 = 10.0;
/// 2 MiB.
const PAGES_PER_SECOND: f64 = 512.0;
/// Pages that come back one at a time, at a pace that even a spinning disk keeps.
const SINGLE_FAULTS_PER_SECOND: f64 = 50.0;

/// Totals since boot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Paging {
    pub stalled: Duration,
    pub waited_for_disk: Duration,
    pub major_faults: u64,
    pub refaulted_pages: u64,
    pub swapped_out_pages: u64,
    /// For the node's sake, not for a cgroup's own limit.
    pub reclaimed_pages: u64,
}

#[derive(Default)]
pub struct Detector {
    window_start: Option<(Duration, Paging)>,
    windows: u32,
}

impl Detector {
    pub fn is_due(&self, now: Duration) -> bool {
        self.window_start.is_none_or(|(start, _)| now - start >= WINDOW)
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
        let (faults, refaults) = (rate(|it| it.major_faults), rate(|it| it.refaulted_pages));
        let reclaimed = rate(|it| it.reclaimed_pages);
        // Re-reading a large file refaults too, but takes no major faults.
        let loses_mapped_pages = faults >= MAJOR_FAULTS_PER_SECOND && refaults >= PAGES_PER_SECOND;
        let swaps = rate(|it| it.swapped_out_pages) >= PAGES_PER_SECOND;
        // The newest kernels know only some lost pages again, and book the wait for the rest as
        // I/O. That wait counts only if such faults, and not reads, drive the reclaim.
        let loses_them_unnoticed = refaults >= SINGLE_FAULTS_PER_SECOND
            && faults >= (reclaimed / 4.0).max(refaults)
            && stalls(|it| it.waited_for_disk);
        let thrashes = reclaimed > 0.0
            && (loses_them_unnoticed || (stalls(|it| it.stalled) && (loses_mapped_pages || swaps)));
        self.windows = if thrashes { self.windows + 1 } else { 0 };
    }

    pub fn is_thrashing(&self) -> bool {
        self.windows >= WINDOWS_IN_A_ROW
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In each window, tasks wait for a third of the time.
    fn after_pages(windows: u64, is_booked_as_io: bool, each: [u64; 3]) -> bool {
        let mut detector = Detector::default();
        for window in 0..=windows {
            let [major_faults, refaulted_pages, reclaimed_pages] = each.map(|it| it * window);
            let waited_for_disk = Duration::from_secs(window);
            let paging = Paging {
                stalled: if is_booked_as_io { Duration::ZERO } else { waited_for_disk },
                waited_for_disk,
                major_faults,
                refaulted_pages,
                swapped_out_pages: 0,
                reclaimed_pages,
            };
            detector.observe(WINDOW * window as u32, paging);
        }
        detector.is_thrashing()
    }

    fn after(windows: u64, major_faults: u64, reclaimed_pages: u64) -> bool {
        after_pages(windows, false, [major_faults, 1 << 18, reclaimed_pages])
    }

    #[test]
    fn a_wait_for_the_disk_counts_if_faults_drive_the_reclaim_and_not_if_reads_do() {
        assert!(after_pages(2, true, [3000, 800, 5000]));
        assert!(!after_pages(5, true, [3000, 800, 100_000]));
        assert!(!after_pages(5, true, [3000, 0, 5000]));
    }

    #[test]
    fn losing_mapped_pages_for_two_windows_is_thrashing() {
        assert!(after(2, 1000, 1000));
        assert!(!after(1, 1000, 1000));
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
