//! One answer of `check`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Ok,
    Advice,
    Error,
}

#[derive(Debug)]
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
        Self { severity: Severity::Error, what: format!("{error:#}"), fix: None }
    }
}
