//! What is read from the node's memory, its filesystems and a job's scratch directory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use watchdog_ebpf::Extent;

use super::{Bytes, CgroupId, LargestFew, Leftovers, Resource, Text};

#[derive(Clone, Copy, Debug)]
pub struct NodeMemory {
    pub total: Bytes,
    /// `MemAvailable`, the free pages on the CPUs' own lists, and what ZFS's cache would give back.
    pub available: Bytes,
    /// What the probes will see for `MemAvailable`.
    pub gauge: i64,
    /// What the probes will see as held: anonymous, locked and unreclaimable slab.
    pub held: u64,
    /// The pages of files that anyone has locked.
    pub locked_files: u64,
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

/// The pages that are charged to a job, but that others may be keeping there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shareable {
    pub locked_files: u64,
    pub mapped_shared_memory: u64,
}

impl Shareable {
    pub fn sum(self) -> u64 {
        self.locked_files + self.mapped_shared_memory
    }
}

impl std::iter::Sum for Shareable {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            locked_files: sum.locked_files + part.locked_files,
            mapped_shared_memory: sum.mapped_shared_memory + part.mapped_shared_memory,
        })
    }
}

/// What a job's page tables show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryScan {
    pub used: u64,
    /// The part of that which was given up with `MADV_FREE`, and has been written again.
    pub rewritten: u64,
    /// The sum of its `Shareable` pages, and what it is to answer for in their place. Between the
    /// bounds lies what it shares with others.
    pub shareable: u64,
    pub own: MemoryUse,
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
    /// Shows buffered writes as free, and deleted files as used. The path is where sysfs shows that.
    Btrfs(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Filesystem {
    pub path: PathBuf,
    /// The superblock's device, as the kernel encodes it inside.
    pub device: u32,
    pub kind: FilesystemKind,
    pub images: Vec<Image>,
}

/// A sparse file on a partition, with a filesystem in it that is mounted. The partition loses what
/// is written there only as the kernel writes it back.
#[derive(Clone, Debug)]
pub struct Image {
    pub file: PathBuf,
    pub mounted_at: PathBuf,
    /// As in `Filesystem`.
    pub device: u32,
    /// The least by which its filesystem has shown more as used than the file has.
    pub overhead: i64,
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
    pub sighted: BTreeMap<u64, Option<Sighting>>,
    /// Of the files on the partition that it has open to write.
    pub last_written: Option<Text>,
    /// For a pilot: the files that each of its sub-cgroups was the last to write to.
    pub by_writer: BTreeMap<CgroupId, Written>,
}

/// A file that a held call would fill.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub extent: Extent,
    /// `None` if the filesystem does not say where its blocks are, or they lie in too many places.
    pub blocks: Option<Blocks>,
}

/// Ranges of a file, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blocks {
    pub allocated: Vec<Range<u64>>,
    /// Those in which a write needs no new block.
    pub writable: Vec<Range<u64>>,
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
