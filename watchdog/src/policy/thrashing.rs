//! Tells a node that thrashes from one that merely reads a lot.

use std::time::Duration;

use crate::model::Bytes;

/// Each judgement covers at least this long.
const WINDOW: Duration = Duration::from_secs(3);
const WINDOWS_IN_A_ROW: u32 = 2;
const STALLED_SHARE: f64 = 0.1;
const MAJOR_FAULTS_PER_SECOND: f64 = 10.0;
const TRAFFIC_PER_SECOND: f64 = Bytes::mib(2).0 as f64;

/// Totals since boot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Paging {
    pub stalled: Duration,
    pub major_faults: u64,
    pub refaulted_bytes: u64,
    pub swapped_out_bytes: u64,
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
        let stalls = paging.stalled.saturating_sub(before.stalled) >= length.mul_f64(STALLED_SHARE);
        // Re-reading a large file refaults too, but takes no major faults.
        let loses_mapped_pages = rate(|it| it.major_faults) >= MAJOR_FAULTS_PER_SECOND
            && rate(|it| it.refaulted_bytes) >= TRAFFIC_PER_SECOND;
        let swaps = rate(|it| it.swapped_out_bytes) >= TRAFFIC_PER_SECOND;
        let thrashes =
            stalls && rate(|it| it.reclaimed_pages) > 0.0 && (loses_mapped_pages || swaps);
        self.windows = if thrashes { self.windows + 1 } else { 0 };
    }

    pub fn is_thrashing(&self) -> bool {
        self.windows >= WINDOWS_IN_A_ROW
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(windows: u64, major_faults: u64, reclaimed_pages: u64) -> bool {
        let mut detector = Detector::default();
        for window in 0..=windows {
            let paging = Paging {
                stalled: Duration::from_secs(window),
                major_faults: window * major_faults,
                refaulted_bytes: window << 30,
                swapped_out_bytes: 0,
                reclaimed_pages: window * reclaimed_pages,
            };
            detector.observe(WINDOW * window as u32, paging);
        }
        detector.is_thrashing()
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
