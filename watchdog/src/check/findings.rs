//! Gathers the findings of `check`, and says what they come to.

use std::fmt;

use anyhow::{Result, bail};
use serde_json::json;

use crate::model::{Finding, Severity};
use crate::process::say;

pub struct Findings {
    all: Vec<Finding>,
    /// Otherwise each is printed as it comes.
    is_json: bool,
}

/// Nothing has failed, but not everything was shown to work. It has an exit code of its own.
#[derive(Debug)]
pub struct CouldNotTell;

impl fmt::Display for CouldNotTell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("could not tell whether this node is protected: check again")
    }
}

impl Findings {
    pub fn new(is_json: bool) -> Self {
        Self { all: Vec::new(), is_json }
    }

    pub fn add(&mut self, finding: Finding) {
        if !self.is_json {
            let label = format!("{:?}", finding.severity).to_lowercase();
            let fix = finding.fix.as_ref().map(|fix| format!("\n        Fix: {fix}"));
            say(format_args!("{label:<8}{}{}", finding.what, fix.unwrap_or_default()));
        }
        self.all.push(finding);
    }

    pub fn unless_failed<T>(&mut self, result: Result<T>) -> Option<T> {
        result.inspect_err(|error| self.add(Finding::failure(error))).ok()
    }

    fn gravest(&self) -> Severity {
        self.all.iter().map(|finding| finding.severity).max().unwrap_or(Severity::Ok)
    }

    pub fn has_errors(&self) -> bool {
        self.gravest() == Severity::Error
    }

    pub fn conclude(mut self) -> Result<Vec<Finding>> {
        if self.is_json {
            let result = match self.gravest() {
                Severity::Ok | Severity::Advice => "passed",
                Severity::Unknown => "could_not_tell",
                Severity::Error => "failed",
            };
            say(json!({ "result": result, "findings": self.all }));
        }
        match self.gravest() {
            Severity::Ok | Severity::Advice => {
                self.all.retain(|finding| finding.severity == Severity::Advice);
                Ok(self.all)
            }
            Severity::Unknown => bail!(CouldNotTell),
            Severity::Error => bail!("this node is not protected: fix the errors above"),
        }
    }
}
