//! What the scheduler reports, and the verdicts that it is given.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Action, Base, Bytes, Claim, SlotName};

/// Where jobs will appear. It is known even while the scheduler is down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub base: Base,
    pub execute: Vec<PathBuf>,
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
    /// Whether the daemon's heartbeat has made the round trip.
    pub has_echo: bool,
    /// The user, beside root, who may use the control socket.
    pub service_user: Option<u32>,
}

/// A verdict, ready for the scheduler.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub slot: SlotName,
    pub run: String,
    pub action: Action,
    pub reason: String,
    pub subcode: u32,
}
