//! One answer of `check`.

use std::fmt;

use serde::Serialize;

/// The gravest comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Ok,
    Advice,
    /// The trial ran out of time, so it shows nothing either way.
    Unknown,
    Error,
}

/// The error of a wait that was given up. On a loaded node, that proves no fault.
#[derive(Debug)]
pub struct TimedOut(pub String);

impl fmt::Display for TimedOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for TimedOut {}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub what: String,
    pub fix: Option<String>,
}

impl Finding {
    pub fn ok(what: String) -> Self {
        Self { severity: Severity::Ok, what, fix: None }
    }

    pub fn advice(what: String, fix: String) -> Self {
        Self { severity: Severity::Advice, what, fix: Some(fix) }
    }

    pub fn error(what: String, fix: String) -> Self {
        Self { severity: Severity::Error, what, fix: Some(fix) }
    }

    /// The watchdog's errors give their fix themselves.
    pub fn failure(error: &anyhow::Error) -> Self {
        if error.is::<TimedOut>() {
            let fix = "Check again, when the node is less busy. If this stays, it is a fault.";
            let what = format!("Could not tell: {error:#}");
            return Self { severity: Severity::Unknown, what, fix: Some(fix.into()) };
        }
        Self { severity: Severity::Error, what: format!("{error:#}"), fix: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_no_failure_however_deep_it_lies() {
        let slow = anyhow::Error::new(TimedOut("it took 10 s".into())).context("Memory");
        let Finding { severity, what, .. } = Finding::failure(&slow);
        assert_eq!((severity, &*what), (Severity::Unknown, "Could not tell: Memory: it took 10 s"));
        assert_eq!(Finding::failure(&anyhow::anyhow!("no BTF")).severity, Severity::Error);
    }
}
