//! The room that huge calls have been let through to take, and that no headroom shows yet.

use std::collections::BTreeMap;

use watchdog_ebpf::NodeCounts;

use crate::model::{Resource, Stopped};

/// As of the start of a step.
#[derive(Default)]
pub struct Reservations {
    under_way: BTreeMap<Resource, u64>,
    counts: NodeCounts,
}

impl Reservations {
    pub fn of(stopped: &Stopped) -> Self {
        Self { under_way: stopped.under_way.clone(), counts: *stopped.counts_before }
    }

    pub fn under_way(&self, resource: Resource) -> u64 {
        self.under_way.get(&resource).copied().unwrap_or_default()
    }

    pub fn are_any_under_way(&self) -> bool {
        !self.under_way.is_empty()
    }

    /// The sum of all that the probes have ever made.
    pub fn ever(&self, resource: Resource) -> u64 {
        match resource {
            Resource::Memory => self.counts.memory_reserved,
            Resource::Disk(index) | Resource::Inodes(index) => {
                self.counts.partitions[index].reserved
            }
        }
    }
}
