//! Which of the execute partitions a file, or a job's scratch directory, is on.

use watchdog_ebpf::{JobLines, MAX_PARTITIONS};

use crate::kernel::{self, LAYOUT, field};
use crate::maps;

#[inline(always)]
pub fn partition_of(inode: u64) -> Option<u32> {
    partition_on(field(kernel::superblock(inode)?, &LAYOUT.superblock_device)?)
}

#[inline(always)]
pub fn partition_on(device: u32) -> Option<u32> {
    let mut listed = maps::node_lines().partitions.iter().take_while(|listed| listed.device != 0);
    listed.find(|listed| listed.device == device).map(|listed| listed.index.into())
}

/// An index that the verifier can see to be in bounds.
#[inline(always)]
pub fn slot(partition: u32) -> usize {
    // SAFETY: a reference is valid to read. The volatile read keeps the mask from being elided.
    (unsafe { core::ptr::read_volatile(&partition) }) as usize % MAX_PARTITIONS
}

#[inline(always)]
pub fn has_scratch_on(job: u64, partition: u32) -> bool {
    maps::job_lines(job).is_none_or(|lines| is_own(lines, partition))
}

#[inline(always)]
pub fn is_own(lines: &JobLines, partition: u32) -> bool {
    lines.partition == u64::from(partition) || lines.partition == JobLines::ANY_PARTITION
}
