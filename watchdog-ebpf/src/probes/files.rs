//! Notes who made each file on the execute partitions, and which files share their blocks.

use aya_ebpf::macros::fentry;
use aya_ebpf::programs::FEntryContext;
use watchdog_ebpf::{FileKey, FileNote};

use crate::disk;
use crate::jobs::NO_JOB;
use crate::kernel::{self, LAYOUT, field};
use crate::maps::{self, FILES};

#[inline(always)]
fn key_of(inode: u64) -> Option<FileKey> {
    let device: u32 = field(kernel::superblock(inode)?, &LAYOUT.superblock_device)?;
    Some(FileKey { device: device.into(), number: field(inode, &LAYOUT.inode_number)? })
}

/// Inode numbers are used again, so this also replaces what was noted of an earlier file.
#[inline(always)]
pub fn note_maker(inode: u64, job: u64) -> Option<()> {
    let key = key_of(inode)?;
    if job == NO_JOB {
        FILES.remove(key).ok()
    } else {
        FILES.insert(key, FileNote { maker: job, is_cloned: 0 }, 0).ok()
    }
}

/// XFS and btrfs call this for `FICLONE`, `copy_file_range` and deduplication alike.
#[fentry(function = "generic_remap_file_range_prep")]
fn clone_range(ctx: FEntryContext) -> u32 {
    note_clone(ctx.arg(0));
    note_clone(ctx.arg(2));
    0
}

#[inline(always)]
fn note_clone(file: u64) -> Option<()> {
    let inode = field(file, &LAYOUT.file_inode)?;
    disk::partition_of(inode)?;
    let key = key_of(inode)?;
    let maker = maps::file_note(key).map_or(NO_JOB, |note| note.maker);
    FILES.insert(key, FileNote { maker, is_cloned: 1 }, 0).ok()
}

#[inline(always)]
pub fn is_cloned(inode: u64) -> bool {
    key_of(inode).and_then(maps::file_note).is_some_and(|note| note.is_cloned != 0)
}
