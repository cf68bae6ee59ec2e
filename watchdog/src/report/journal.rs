//! The record of warnings, pauses and verdicts, with the numbers behind each.

use std::collections::VecDeque;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tracing::{info, warn};

use crate::model::{Action, Cause, Text};

const MOST_ENTRIES: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Shortage,
    Recovery,
    Pause,
    Resume,
    Verdict,
    Alarm,
}

/// A field that does not apply to the kind is left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    /// Counts from 0. A gap means that entries were dropped.
    pub sequence: u64,
    pub time: String,
    pub kind: Kind,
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
}

#[derive(Clone, Default)]
pub struct Journal(watch::Sender<VecDeque<Entry>>);

impl Journal {
    pub fn record(&self, mut entry: Entry) {
        let job = entry.job.as_ref().map(tracing::field::display);
        match entry.kind {
            Kind::Verdict | Kind::Alarm | Kind::Shortage => warn!(job, "{}", entry.message),
            Kind::Recovery | Kind::Pause | Kind::Resume => info!(job, "{}", entry.message),
        }
        entry.time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        self.0.send_modify(|entries| {
            entry.sequence = entries.back().map_or(0, |last| last.sequence + 1);
            if entries.len() == MOST_ENTRIES {
                entries.pop_front();
            }
            entries.push_back(entry);
        });
    }

    pub fn subscribe(&self) -> watch::Receiver<VecDeque<Entry>> {
        self.0.subscribe()
    }
}
