//! What one write or `fallocate` would add to a file.

use watchdog_ebpf::{Effect, Extent, Growth, Target};

use super::{Ask, LARGEST_CALL, SMALLEST_CALL, place};
use crate::kernel::{self, LAYOUT, field, is_tmpfs, tmpfs_size};
use crate::syscall::{Allocation, FALLOC_FL_KEEP_SIZE, Write};
use crate::{disk, files, maps, partitions};

const LARGEST_WRITE: u64 = 0x7fff_f000;
const O_APPEND: u32 = 0o2000;
const RWF_APPEND: u32 = 0x10;
const RWF_NOAPPEND: u32 = 0x20;
/// Zero a range, unshare it, write zeroes: each replaces blocks that are shared.
const FALLOCATE_REPLACES: u32 = 0x10 | 0x40 | 0x80;

#[inline(always)]
pub fn is_gated(length: u64) -> bool {
    length >= SMALLEST_CALL || maps::node_lines().at_floor != 0
}

#[inline(always)]
pub fn ask_of_write(Write { file, position, length, flags }: Write) -> Option<Ask> {
    if !is_gated(length) {
        return None;
    }
    let inode = kernel::written_inode(file)?;
    let target = target_of(inode)?;
    let length = length.min(LARGEST_WRITE).min(tmpfs_size(inode).unwrap_or(u64::MAX));
    let is_open_to_append = field::<u32>(file, &LAYOUT.file_flags)? & O_APPEND != 0;
    let appends = flags & RWF_APPEND != 0 || (is_open_to_append && flags & RWF_NOAPPEND == 0);
    let extent = kernel::extent(inode)?;
    let mut growth =
        growth_in(inode, target, extent, if appends { extent.size } else { position }, length);
    if target.kind == Target::BYTES && disk::copies_on_write(target.partition, inode) {
        growth.at_most = length;
    }
    let effect = if appends { Effect::APPENDS } else { Effect::WRITES };
    Some(Ask { file, length, place: place(inode, position)?, effect, target, growth })
}

/// The kernel refuses an unknown mode or a mixture, and the other modes add nothing.
#[inline(always)]
pub fn may_allocate(file: u64, mode: u32) -> bool {
    let kind = mode & !FALLOC_FL_KEEP_SIZE;
    let is_one_that_adds = kind & !FALLOCATE_REPLACES == 0 && kind & kind.wrapping_sub(1) == 0;
    is_one_that_adds && kernel::is_open_to_write(file) == Some(true)
}

#[inline(always)]
pub fn ask_of_allocation(allocation: Allocation, inode: u64) -> Option<Ask> {
    let Allocation { file, mode, offset, length } = allocation;
    if !may_allocate(file, mode) {
        return None;
    }
    let effect = if mode & FALLOCATE_REPLACES == 0 { Effect::FILLS } else { Effect::WRITES };
    let target = target_of(inode)?;
    let length = u64::try_from(length).ok()?.min(LARGEST_CALL);
    // A tmpfs refuses more than its size before it takes anything.
    if tmpfs_size(inode).is_some_and(|size| length > size) {
        return None;
    }
    let place = place(inode, offset.try_into().ok()?)?;
    let mut growth = growth_in(inode, target, kernel::extent(inode)?, place.offset, length);
    let replaces = effect == Effect::WRITES && target.kind == Target::BYTES;
    if replaces && disk::copies_on_write(target.partition, inode) {
        growth.at_most = length;
    }
    Some(Ask { file, length, place, effect, target, growth })
}

#[inline(always)]
fn target_of(inode: u64) -> Option<Target> {
    // `/dev/null` is on a tmpfs, and a FIFO can be on a partition.
    if !kernel::is_regular(inode)? {
        return None;
    }
    match partitions::partition_of(inode) {
        Some(partition) => Some(Target { kind: Target::BYTES, partition }),
        None => is_tmpfs(inode).then_some(Target::NODE_MEMORY),
    }
}

#[inline(always)]
fn growth_in(inode: u64, target: Target, extent: Extent, offset: u64, length: u64) -> Growth {
    if target.kind == Target::BYTES {
        files::growth(inode, extent, offset, length)
    } else {
        extent.fill(offset, length)
    }
}
