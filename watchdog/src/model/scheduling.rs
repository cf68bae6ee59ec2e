//! What the scheduler reports, and the verdicts that it is given.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Action, Base, Bytes, Cap, Claim, ExecuteDirectory, Grants, Resource, SchedulerLimits, SlotName,
    Text,
};

/// Where jobs will appear. It is known even while the scheduler is down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub base: Base,
    pub execute: Vec<PathBuf>,
    pub limits: SchedulerLimits,
}

/// The site as it was found, and who runs there. Each error says why that part is not known.
#[derive(Debug)]
pub struct Survey {
    pub site: Site,
    /// One for each of the site's execute directories.
    pub execute: Vec<Result<ExecuteDirectory, String>>,
    pub census: anyhow::Result<Census>,
}

/// What one slot has to give, whether or not it has a job.
#[derive(Debug)]
pub struct Provision {
    pub execute: PathBuf,
    pub cores: u32,
    pub memory: Bytes,
    pub disk: Bytes,
}

#[derive(Debug)]
pub struct Census {
    pub claims: Vec<Claim>,
    pub slots: Vec<Provision>,
    pub caps: BTreeMap<SlotName, Cap>,
    /// `None` unless the scheduler offers more memory than there is.
    pub grants: Option<Grants>,
    /// Whether the daemon's heartbeat has made the round trip.
    pub has_echo: bool,
    /// The user, beside root, who may use the control socket.
    pub service_user: Option<u32>,
    /// Why some of the node's slots are missing, as when a part of the scheduler is down.
    pub gaps: Vec<String>,
}

/// A verdict, ready for the scheduler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    pub slot: SlotName,
    pub run: String,
    pub action: Action,
    pub reason: String,
    /// Otherwise it is for disk or inodes.
    pub is_for_memory: bool,
    /// For now the job is only asked to leave, so that it can save its work.
    pub is_soft: bool,
    pub subject: Subject,
}

/// What the record needs of a job once it has gone, even in a later daemon.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    pub job: Option<Text>,
    pub global_id: Option<Text>,
    pub owner: Option<Text>,
    pub starts: Option<u32>,
    /// The run's work up to its verdict.
    pub core_seconds: u64,
}

/// What came of a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Held,
    Evicted,
    /// It completed, or its owner removed it.
    EndedByItself,
    PayloadEnded,
    /// The watchdog stopped enforcing, and the job runs on.
    Withdrawn,
    /// Nobody could say.
    Lost,
}

/// An outcome, and how it is put in the journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub outcome: Outcome,
    pub message: String,
}

impl Outcome {
    pub fn with(self, message: impl Into<String>) -> Ending {
        Ending { outcome: self, message: message.into() }
    }
}

/// One that an earlier daemon had not seen carried out.
#[derive(Clone, Debug)]
pub struct InheritedOrder {
    pub order: Order,
    /// At this daemon's start.
    pub age: Duration,
}

/// What the guard has to know of one kind of scheduler.
#[derive(Clone, Copy)]
pub struct SchedulerProfile {
    /// The least time between two surveys.
    pub least_rest: Duration,
    /// These two say why a verdict would not be carried out, and how to mend that.
    pub if_nothing_listens: &'static str,
    pub if_no_echo: &'static str,
    /// What forcing a job out does, as the end of an alarm.
    pub last_resort: &'static str,
    /// What an owner types to raise a job's request, and to let it run again if it is held.
    pub commands_to_raise: fn(job: &str, Resource, request: Bytes, is_held: bool) -> Vec<String>,
}
