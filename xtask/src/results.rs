//! Remembers each scenario's last result with one binary, so that a long run can be taken up again.

use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::guest::Guest;
use crate::report::Report;
use crate::sources::Sources;

pub struct Results {
    directory: PathBuf,
    sources: Sources,
}

impl Results {
    /// They are kept below `target`.
    pub fn of(target: &Path, binary: &[u8], sources: Sources) -> Result<Self> {
        let mut hasher = DefaultHasher::new();
        hasher.write(binary);
        let directory = target.join(format!("results/{:016x}", hasher.finish()));
        fs::create_dir_all(&directory)?;
        Ok(Self { directory, sources })
    }

    fn file(&self, guest: Guest, scenario: &str) -> PathBuf {
        let fingerprint = self.sources.fingerprint(guest, scenario);
        self.directory.join(format!("{guest}-{scenario}-{fingerprint:016x}"))
    }

    pub fn note(&self, report: &Report) -> Result<()> {
        Ok(fs::write(self.file(report.guest, &report.scenario), report.line())?)
    }

    /// Finds nothing if the scenario has been edited since.
    pub fn find(&self, guest: Guest, scenario: &str) -> Option<Report> {
        let line = fs::read_to_string(self.file(guest, scenario)).ok()?;
        Report::parse(guest, &line)
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::matrix;
    use crate::report::Status;
    use crate::sources::tests::{append, small_checkout};

    const GUEST: Guest = Guest::REFERENCE;

    fn results(checkout: &TempDir, binary: &str) -> Results {
        let sources = Sources::read(checkout.path()).unwrap();
        Results::of(&checkout.path().join("target"), binary.as_bytes(), sources).unwrap()
    }

    fn checkout_that_has_passed() -> TempDir {
        let checkout = small_checkout();
        for line in ["ok\tdisk_write\t7\tlowest free 69 MiB", "ok\tview_top\t9\t3 screens"] {
            results(&checkout, "build").note(&Report::parse(GUEST, line).unwrap()).unwrap();
        }
        checkout
    }

    #[test]
    fn an_edited_scenario_loses_its_result_and_its_cell_in_the_matrix() {
        let checkout = checkout_that_has_passed();
        append(&checkout, "SCENARIOS/disk.rs", "// An edit.");
        let results = results(&checkout, "build");
        assert!(results.find(GUEST, "disk_write").is_none());
        assert!(results.find(GUEST, "view_top").is_some());
        let page = matrix::page(&["disk_write", "view_top"], &results);
        assert!(page.contains("| `disk_write` | not run |") && !page.contains("69 MiB"), "{page}");
        assert!(page.contains("| `view_top` | ok |") && page.contains("3 screens"), "{page}");
    }

    #[test]
    fn another_binary_has_no_results() {
        assert!(results(&checkout_that_has_passed(), "other").find(GUEST, "view_top").is_none());
    }

    #[test]
    fn a_scenario_that_takes_its_guest_down_no_longer_counts_as_passed() {
        let checkout = checkout_that_has_passed();
        let results = results(&checkout, "build");
        results.note(&Report::lost(GUEST, "view_top", "the guest did not finish")).unwrap();
        assert!(results.find(GUEST, "view_top").unwrap().status == Status::Failed);
    }
}
