//! What the probes can do on a kernel, if it has the hooks.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    JobCgroups,
    Threads,
    MajorFaults,
    MemoryCharges,
    PageCounters,
    Writes,
    MappedWrites,
    NewFiles,
    Allocations,
    Clones,
    IoUring,
    GateForFiles,
    GateForWritev,
    GateForMappings,
}

/// One that the running kernel does not give.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Missing {
    pub capability: Capability,
    /// What follows, and why it is missing.
    pub what: String,
    pub fix: String,
}

impl Capability {
    /// Those that count the bytes which a partition loses.
    pub const TAKING_SPACE: [Self; 3] = [Self::Writes, Self::MappedWrites, Self::Allocations];

    pub const ALL: [Self; 14] = [
        Self::JobCgroups,
        Self::Threads,
        Self::MajorFaults,
        Self::MemoryCharges,
        Self::PageCounters,
        Self::Writes,
        Self::MappedWrites,
        Self::NewFiles,
        Self::Allocations,
        Self::Clones,
        Self::IoUring,
        Self::GateForFiles,
        Self::GateForWritev,
        Self::GateForMappings,
    ];

    pub fn name(self) -> String {
        let name = serde_json::to_value(self).unwrap_or_default();
        name.as_str().unwrap_or_default().into()
    }

    /// Without one of these, an ordinary runaway is caught only by the daemon's polling.
    pub fn is_a_brake(self) -> bool {
        matches!(self, Self::MemoryCharges | Self::PageCounters | Self::Writes)
    }
}

pub fn lacks(missing: &[Missing], capability: Capability) -> bool {
    missing.iter().any(|missing| missing.capability == capability)
}
