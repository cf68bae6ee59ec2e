//! One scenario's result in one guest.

use std::fmt;

use crate::guest::Guest;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Passed,
    Failed,
    NotApplicable,
}

pub struct Report {
    pub guest: Guest,
    pub scenario: String,
    pub status: Status,
    pub seconds: u32,
    /// Figures, or the cause of a failure.
    pub remarks: String,
}

impl Report {
    pub fn parse(guest: Guest, line: &str) -> Option<Self> {
        let mut fields = line.splitn(4, '\t');
        let status = match fields.next()? {
            "ok" => Status::Passed,
            "FAILED" => Status::Failed,
            "n/a" => Status::NotApplicable,
            _ => return None,
        };
        let (scenario, seconds) = (fields.next()?.into(), fields.next()?.parse().ok()?);
        Some(Self { guest, scenario, status, seconds, remarks: fields.next().unwrap_or("").into() })
    }

    /// As the guest prints it, and as `parse` reads it.
    pub fn line(&self) -> String {
        format!("{}\t{}\t{}\t{}", self.word(), self.scenario, self.seconds, self.remarks)
    }

    pub fn lost(guest: Guest, scenario: &str, cause: &str) -> Self {
        Self {
            guest,
            scenario: scenario.into(),
            status: Status::Failed,
            seconds: 0,
            remarks: cause.into(),
        }
    }

    pub fn word(&self) -> &'static str {
        match self.status {
            Status::Passed => "ok",
            Status::Failed => "FAILED",
            Status::NotApplicable => "n/a",
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { guest, scenario, seconds, remarks, .. } = self;
        write!(f, "{:<6} {guest}/{scenario} ({seconds} s) {remarks}", self.word())
    }
}
