//! What the pool is told of the node.

use serde::{Deserialize, Serialize};

use super::{Action, Loans, Text};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vitals {
    pub health: Health,
    pub memory: Option<Room>,
    /// Of the partition with the least above its reserve.
    pub disk: Option<Room>,
    pub verdicts: RecentVerdicts,
    /// The capabilities that the kernel does not give, by name, as the reader may be of another version.
    pub missing: Vec<Text>,
    #[serde(default)]
    pub scheduler_limit_first: bool,
    /// `None` unless the node lends memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loans: Option<Loans>,
}

/// Of the last 24 hours.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentVerdicts {
    pub count: u64,
    pub last: Option<LastVerdict>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastVerdict {
    /// Seconds since 1970.
    pub time: u64,
    pub action: Action,
    pub enforced: bool,
    pub job: Text,
    pub owner: Option<Text>,
    pub resource: Text,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Guarding,
    Observing,
    Disarmed,
    Degraded,
    #[default]
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Room {
    pub headroom: u64,
    pub reserve: u64,
}
