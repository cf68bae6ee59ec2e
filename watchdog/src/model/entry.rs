//! One entry of the journal.

use serde::{Deserialize, Serialize};

use super::{Action, Cause, Claim, Ending, Order, Outcome, Subject, Text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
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
    Outcome,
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
    /// Why a paused job is frozen instead of slowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frozen_because: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_to_reserve: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub growth_per_second: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub global_job_id: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_core_seconds: Option<u64>,
}

impl Entry {
    pub fn notice(message: impl Into<String>) -> Self {
        Self { kind: EntryKind::Notice, message: message.into(), ..Self::default() }
    }

    pub fn alarm(message: impl Into<String>) -> Self {
        Self { kind: EntryKind::Alarm, message: message.into(), ..Self::default() }
    }

    pub fn outcome(Ending { outcome, message }: Ending) -> Self {
        Self { kind: EntryKind::Outcome, message, outcome: Some(outcome), ..Self::default() }
    }

    pub fn outcome_of(order: &Order, ending: Ending) -> Self {
        let Subject { job, global_id, owner, core_seconds, .. } = order.subject.clone();
        // A job that has left within its grace has had the chance to save its work.
        let is_work_lost =
            matches!(ending.outcome, Outcome::Held | Outcome::Evicted) && !order.is_soft;
        Self {
            job,
            global_job_id: global_id,
            slot: Some(Text::new(&order.slot.0)),
            owner,
            lost_core_seconds: is_work_lost.then_some(core_seconds),
            ..Self::outcome(ending)
        }
    }

    pub fn about(self, claim: &Claim) -> Self {
        Self {
            job: Some(claim.name.clone()),
            global_job_id: claim.global_id.clone(),
            slot: Some(Text::new(&claim.slot.0)),
            owner: claim.owner.clone(),
            ..self
        }
    }
}
