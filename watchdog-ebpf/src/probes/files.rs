//! Notes who made each file, who else has written to it, and whether it shares its blocks.
//!
//! Large files have a record of their own, so that a flood of small ones cannot push them out. The
//! writer is noted only at the end of a batch.

use aya_ebpf::macros::fentry;
use aya_ebpf::programs::FEntryContext;
use watchdog_ebpf::{Extent, FileKey, FileNote, Growth};

use crate::jobs::{NO_JOB, current_cgroup};
use crate::kernel::{self, LAYOUT, field, typed_field};
use crate::maps::{self, FILES, LARGE_FILES};
use crate::partitions;

const LARGE: u64 = 1 << 20;

#[inline(always)]
fn key_of(inode: u64) -> Option<FileKey> {
    let device: u32 = field(kernel::superblock(inode)?, &LAYOUT.superblock_device)?;
    Some(FileKey { device: device.into(), number: field(inode, &LAYOUT.inode_number)? })
}

#[inline(always)]
fn note_of(key: FileKey) -> Option<&'static mut FileNote> {
    maps::large_file(key).or_else(|| maps::small_file(key))
}

/// Inode numbers are used again, so this also replaces what was noted of an earlier file.
///
/// The verifier must know the type of `inode`.
#[inline(always)]
pub fn note_maker(inode: u64, job: u64) -> Option<()> {
    let device = kernel::typed_device(inode).into();
    let key = FileKey { device, number: typed_field(inode, &LAYOUT.inode_number) };
    // Even a removal that finds nothing takes a lock.
    if maps::large_file(key).is_some() {
        let _ = LARGE_FILES.remove(key);
    }
    if job == NO_JOB {
        return FILES.remove(key).ok();
    }
    let generation = typed_field(inode, &LAYOUT.inode_generation);
    FILES
        .insert(
            key,
            FileNote {
                maker: job,
                other_writer: 0,
                last_writer: current_cgroup(),
                counted: 0,
                generation,
                is_cloned: 0,
            },
            0,
        )
        .ok()
}

/// For the write that ends a batch of `bytes`.
#[inline(always)]
pub fn note_writer(inode: u64, job: u64, bytes: u64) -> Option<()> {
    let key = key_of(inode)?;
    if let Some(note) = maps::large_file(key) {
        return add_writer(note, job, bytes);
    }
    let note = maps::small_file(key)?;
    add_writer(note, job, bytes);
    if field::<u64>(inode, &LAYOUT.inode_size)? + bytes >= LARGE {
        let note: &FileNote = note;
        LARGE_FILES.insert(key, note, 0).ok()?;
        FILES.remove(key).ok()?;
    }
    None
}

#[inline(always)]
fn add_writer(note: &mut FileNote, job: u64, bytes: u64) -> Option<()> {
    maps::add(&mut note.counted, bytes);
    if job == NO_JOB {
        // On Linux 5.10, a job's io_uring writes come from kernel threads.
        if !kernel::is_worker()? {
            note.other_writer = FileNote::OUTSIDERS;
        }
    } else if job == note.maker {
        note.last_writer = current_cgroup();
    } else if job != note.other_writer {
        note.other_writer = if note.other_writer == 0 { job } else { FileNote::OUTSIDERS };
    }
    None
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
    partitions::partition_of(inode)?;
    let key = key_of(inode)?;
    if let Some(note) = note_of(key) {
        note.is_cloned = 1;
        return None;
    }
    FILES
        .insert(
            key,
            FileNote {
                maker: NO_JOB,
                other_writer: 0,
                last_writer: 0,
                counted: 0,
                generation: 0,
                is_cloned: 1,
            },
            0,
        )
        .ok()
}

#[inline(always)]
pub fn is_cloned(inode: u64) -> bool {
    key_of(inode).and_then(note_of).is_some_and(|note| note.is_cloned != 0)
}

/// What filling a range of a file on a partition would add.
///
/// Cached pages stand for blocks that are yet to be allocated, but reading a hole caches a page
/// too. So for the upper bound, a job's own file has no more of them than were written.
#[inline(always)]
pub fn growth(inode: u64, mut extent: Extent, offset: u64, length: u64) -> Growth {
    let at_least = extent.fill(offset, length).at_least;
    if extent.cached > extent.on_disk
        && let Some(note) = key_of(inode).and_then(note_of).filter(|note| note.maker != NO_JOB)
    {
        extent.cached = extent.cached.min(note.counted);
    }
    Growth { at_least, at_most: extent.fill(offset, length).at_most }
}
