//! One of the jobs that a pilot runs.

use std::collections::BTreeSet;

use super::{Cgroup, CgroupId, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    /// A strict descendant of the pilot's cgroup, with no process of anything else in it.
    pub cgroup: Cgroup,
    pub name: Text,
    /// That cgroup and those below it.
    pub members: Vec<CgroupId>,
    pub threads: BTreeSet<u32>,
    pub memory: u64,
    /// As the pilot has set it.
    pub memory_limit: Option<u64>,
}

/// The payload that a verdict on its pilot falls on.
#[derive(Clone, Debug)]
pub struct Culprit {
    pub name: Text,
    /// With what its held calls ask for.
    pub used: u64,
    /// What it is judged against: its own limit, or else an equal share.
    pub line: u64,
    pub has_own_limit: bool,
}
