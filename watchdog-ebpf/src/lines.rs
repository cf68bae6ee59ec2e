//! The lines that the daemon draws for the node and for each job.

use crate::{BASE_NAME_BYTES, Lines, MAX_PARTITIONS, Pace, SupplyLines, Target};

/// `MemAvailable` as the kernel computes it, but for a constant that the daemon calibrates.
#[inline(always)]
pub fn available_memory(free: u64, file: u64, reclaimable_slab: u64, low_watermark: u64) -> i64 {
    let spare = |cache: u64| cache - (cache / 2).min(low_watermark);
    (free + spare(file) + spare(reclaimable_slab)) as i64
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobLines {
    /// Charges include page cache and memory since freed. So a memory line counts as crossed only
    /// if the whole node's `memory_level` has risen as far, which every kind of use raises.
    pub charged: Lines,
    /// From `NodeLines::memory_level_then`, so that a quiet job's lines need no renewal.
    pub level_on_node: Lines,
    pub written: Lines,
    pub files: Lines,
    /// The partition with the job's scratch directory, or `ANY_PARTITION`.
    pub partition: u64,
    /// These two have the `Target::bit` of each resource on which the job has that `Pace`.
    pub freed_on: u64,
    pub slowed_on: u64,
}

impl JobLines {
    pub const ANY_PARTITION: u64 = u64::MAX;
    pub const NEVER: Self = Self {
        charged: Lines::NEVER,
        level_on_node: Lines::NEVER,
        written: Lines::NEVER,
        files: Lines::NEVER,
        partition: Self::ANY_PARTITION,
        freed_on: 0,
        slowed_on: 0,
    };

    #[inline(always)]
    pub fn pace_on(&self, target: Target) -> Pace {
        if self.slowed_on & target.bit() != 0 {
            Pace::Slowed
        } else if self.freed_on & target.bit() != 0 {
            Pace::Freed
        } else {
            Pace::Usual
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct PartitionLines {
    /// The superblock's device, in the kernel's own encoding. 0 ends the list.
    pub device: u32,
    /// Its place in the list, or for a mounted image that of the partition which has the file.
    pub index: u16,
    /// Whether an overwrite takes new blocks: in any file, or in one that has been cloned.
    pub copies_on_write: u8,
    pub copies_clones_on_write: u8,
    pub written: SupplyLines,
    pub files: SupplyLines,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct NodeLines {
    /// `CLOCK_MONOTONIC` nanoseconds after which nothing is braked. It has to stay the first field,
    /// as `release` clears it in the lines of other versions too.
    pub valid_until: u64,
    /// Rises with every renewal.
    pub generation: u32,
    pub gate_is_live: u32,
    /// While a partition is at its floor, even small writes are gated. The probes may set it too.
    pub at_floor: u32,
    /// The level of the cgroup whose children are jobs. With 0, any level will do if root made it.
    pub base_level: u32,
    /// That cgroup's name, padded with NULs.
    pub base_name: [u64; BASE_NAME_BYTES / 8],
    pub low_watermark: u64,
    /// The memory held on the whole node when these lines were drawn.
    pub held: u64,
    /// What `memory_level` was then.
    pub memory_level_then: i64,
    /// Lines on `memory_level`.
    pub memory: SupplyLines,
    pub partitions: [PartitionLines; MAX_PARTITIONS],
}

impl NodeLines {
    pub const IDLE: Self = Self {
        valid_until: 0,
        generation: 0,
        gate_is_live: 0,
        at_floor: 0,
        base_level: 0,
        base_name: [0; BASE_NAME_BYTES / 8],
        low_watermark: 0,
        held: 0,
        memory_level_then: 0,
        memory: SupplyLines::NEVER,
        partitions: [PartitionLines {
            device: 0,
            index: 0,
            copies_on_write: 0,
            copies_clones_on_write: 0,
            written: SupplyLines::NEVER,
            files: SupplyLines::NEVER,
        }; MAX_PARTITIONS],
    };

    /// The negative of `available_memory`, so that this value rises like the others. What comes
    /// from a CPU's own free list does not show there, but it does in what is held.
    #[inline(always)]
    pub fn memory_level(&self, available: i64, held: u64) -> i64 {
        (self.memory_level_then + held.wrapping_sub(self.held) as i64).max(-available)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_is_freed_on_one_resource_is_still_braked_on_every_other() {
        let partitions = 0..MAX_PARTITIONS as u32;
        let on_disk = partitions.flat_map(|partition| {
            [Target::BYTES, Target::FILES].map(|kind| Target { kind, partition })
        });
        let targets = on_disk.chain([Target::NODE_MEMORY]);
        for freed in targets.clone() {
            let lines = JobLines { freed_on: freed.bit(), ..JobLines::NEVER };
            for target in targets.clone() {
                assert_eq!(lines.pace_on(target) == Pace::Freed, target == freed);
            }
        }
    }
}
