//! One entry of the journal.

use serde::{Deserialize, Serialize};

use super::{Action, Cause, Text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    #[default]
    Shortage,
    Recovery,
    Pause,
    Resume,
    Verdict,
    Alarm,
    Notice,
    Warning,
}

/// A field that does not apply to the kind is left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    pub version: u32,
    /// Counts on through restarts. A gap means that entries were dropped.
    pub sequence: u64,
    pub time: String,
    pub kind: EntryKind,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headroom: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserve: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowance: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<Action>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enforced: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_to_reserve: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub growth_per_second: Option<u64>,
}
