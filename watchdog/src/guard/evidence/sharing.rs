//! Memory that would stay without a job is not its use.
//!
//! A page is charged to the cgroup that first touched it. But a locked file page belongs to the jobs
//! that lock it, and a page that several jobs map convicts none of them. Only a scan shows either.

use crate::model::{MemoryScan, MemoryUse};

/// The job's part of the `shareable` pages that are charged to it now, with any that it locks for others.
pub fn own_part(shareable: u64, scan: &MemoryScan) -> MemoryUse {
    // Until the next scan, what it has been charged since is its own, and so is what it has freed.
    let as_of_now = |then: u64| (then + shareable).saturating_sub(scan.shareable);
    MemoryUse { at_least: as_of_now(scan.own.at_least), at_most: as_of_now(scan.own.at_most) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_has_changed_since_the_scan_goes_by_the_charges() {
        let own = |now, own| {
            let scan = MemoryScan {
                shareable: 100,
                own: MemoryUse::exactly(own),
                ..MemoryScan::default()
            };
            own_part(now, &scan).at_least
        };
        assert_eq!([own(100, 0), own(130, 0), own(60, 0)], [0, 30, 0], "it has only read them");
        assert_eq!([own(100, 900), own(0, 900)], [900, 800], "it locks those of others too");
    }
}
