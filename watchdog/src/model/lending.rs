//! Memory that is requested and not used, and is lent to further jobs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Bytes, SlotName, Text};

/// Jobs that are expected to need about the same.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Program {
    pub owner: Text,
    pub executable: Text,
    pub request: u64,
}

/// What a scheduler that offers more memory than there is has handed out.
#[derive(Clone, Debug)]
pub struct Grants {
    /// What it would offer without lending.
    pub real: Bytes,
    pub slots: Vec<Grant>,
}

/// One claimed slot. It can outlast its job, and pass to the next.
#[derive(Clone, Debug)]
pub struct Grant {
    pub slot: SlotName,
    /// The number of the slot that it was cut from.
    pub parent: u32,
    /// When it was claimed, in seconds since 1970, and its place among those of that second.
    pub seniority: (u64, u32),
    pub memory: Bytes,
    /// As in `Claim`. `None` between two jobs.
    pub run: Option<String>,
    pub program: Option<Program>,
}

/// What the scheduler admits further jobs by. Sizes are bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loans {
    /// Negative if the jobs are expected to reach more than there is.
    pub room: i64,
    /// The borrowers' requests.
    pub lent: u64,
    /// What `room` allows for, by `Grant::parent`. Any further claim counts in full.
    pub claimed: BTreeMap<u32, u64>,
    /// When the first and the last of the borrowers' slots were claimed.
    pub borrowed_between: Option<(u64, u64)>,
}

/// How much memory one finished job had, and for how long.
#[derive(Clone, Debug, PartialEq)]
pub struct Footprint {
    pub program: Program,
    pub cores: u32,
    pub peak: u64,
    pub seconds: f64,
}
