//! What is read from the node's memory, its filesystems and a job's scratch directory.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use watchdog_ebpf::Extent;

use super::{Bytes, CgroupId, LargestFew, Leftovers, Resource};

#[derive(Clone, Copy, Debug)]
pub struct NodeMemory {
    pub total: Bytes,
    /// `MemAvailable`, and the free pages on the CPUs' own lists.
    pub available: Bytes,
    /// What the probes will see for `MemAvailable`.
    pub gauge: i64,
    /// What the probes will see as held: anonymous, locked and unreclaimable slab.
    pub held: u64,
    /// The kernel keeps this much free, which `gauge` allows for.
    pub low_watermark: Bytes,
    /// Those that are online. Each holds some pages and counts back from the rest.
    pub cpus: u32,
}

/// A cgroup above the jobs that has a `memory.max`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Confinement {
    pub cgroup: PathBuf,
    pub limit: Bytes,
    /// What it can still take before the OOM killer runs in it.
    pub headroom: u64,
}

/// What only swap or a kill could free. Between the bounds lie the pages that the job has given up
/// with `MADV_FREE`, and may have written again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryUse {
    pub at_least: u64,
    pub at_most: u64,
}

impl MemoryUse {
    pub fn in_doubt(self) -> u64 {
        self.at_most - self.at_least
    }

    pub fn exactly(amount: u64) -> Self {
        Self { at_least: amount, at_most: amount }
    }
}

/// What a job's page tables show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryScan {
    pub used: u64,
    /// The part of that which was given up with `MADV_FREE`, and has been written again.
    pub rewritten: u64,
}

/// Totals since boot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Paging {
    /// For memory. `None` without PSI.
    pub stalled: Option<Duration>,
    pub waited_for_disk: Duration,
    pub major_faults: u64,
    pub refaulted_pages: u64,
    pub swapped_out_pages: u64,
    /// For the node's sake, not for a cgroup's own limit.
    pub reclaimed_pages: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FilesystemKind {
    Plain,
    /// Lends space to growing files, and shows it as used.
    Xfs,
    /// Shows buffered writes as free, and deleted files as used. The path is its sysfs directory.
    Btrfs(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Filesystem {
    pub path: PathBuf,
    /// The superblock's device, as the kernel encodes it inside.
    pub device: u32,
    pub kind: FilesystemKind,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Level {
    pub total: u64,
    pub free: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub bytes: Level,
    /// A total of 0 means that there is no limit.
    pub inodes: Level,
}

/// What a walk has found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DiskUse {
    pub bytes: u64,
    pub inodes: u64,
    pub largest: LargestFew,
    /// The part of those that has a name outside the scratch directory.
    pub stays: Leftovers,
    /// How many were found only by looking outside it.
    pub inodes_outside: u64,
    /// The files that were sought, by inode number. `None` if two had it, as on btrfs they can.
    pub sighted: BTreeMap<u64, Option<Extent>>,
    /// For a pilot: the files that each of its sub-cgroups was the last to write to.
    pub by_writer: BTreeMap<CgroupId, Written>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Written {
    pub bytes: u64,
    pub inodes: u64,
}

impl DiskUse {
    pub fn written_by(&self, cgroups: &[CgroupId], resource: Resource) -> u64 {
        let parts = cgroups.iter().filter_map(|cgroup| self.by_writer.get(cgroup));
        let is_inodes = matches!(resource, Resource::Inodes(_));
        parts.map(|part| if is_inodes { part.inodes } else { part.bytes }).sum()
    }
}
