//! Remembers each scenario's last result with one binary, so that a long run can be taken up again.

use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;

use anyhow::Result;

use crate::guest::{Guest, Payload};
use crate::host::Host;
use crate::matrix::Report;

pub struct Results(PathBuf);

impl Results {
    pub fn of(host: &Host, payload: &Payload) -> Result<Self> {
        let mut binary = DefaultHasher::new();
        binary.write(&fs::read(payload.program("condor-watchdog"))?);
        Ok(Self(
            host.shell()?
                .create_dir(host.target().join(format!("results/{:016x}", binary.finish())))?,
        ))
    }

    fn file(&self, guest: Guest, scenario: &str) -> PathBuf {
        self.0.join(format!("{guest}-{scenario}"))
    }

    /// `line` is the guest's own.
    pub fn note(&self, report: &Report, line: &str) -> Result<()> {
        Ok(fs::write(self.file(report.guest, &report.scenario), line)?)
    }

    pub fn find(&self, guest: Guest, scenario: &str) -> Option<Report> {
        let line = fs::read_to_string(self.file(guest, scenario)).ok()?;
        Report::parse(guest, &line)
    }
}
