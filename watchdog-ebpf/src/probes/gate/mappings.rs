//! Holds an `mmap` that would fill its pages at once.

use aya_ebpf::macros::{fentry, lsm};
use aya_ebpf::programs::{FEntryContext, LsmContext};
use watchdog_ebpf::{Effect, Growth, Place, Target};

use super::{Ask, LARGEST_CALL, SMALLEST_CALL, hold, mark};
use crate::kernel::{self, LAYOUT, field, is_tmpfs, loaded, tmpfs_size};

const PROT_WRITE: u64 = 0x2;
const MAP_SHARED: u64 = 0x1;
const MAP_FIXED: u64 = 0x10;
const MAP_LOCKED: u64 = 0x2000;
const MAP_POPULATE: u64 = 0x8000;
const MAP_NONBLOCK: u64 = 0x1_0000;
const MAP_HUGETLB: u64 = 0x4_0000;

#[fentry(function = "vm_mmap_pgoff")]
fn mark_mmap(ctx: FEntryContext) -> u32 {
    on_mmap(&ctx);
    0
}

#[inline(always)]
fn on_mmap(ctx: &FEntryContext) -> Option<()> {
    let (file, length): (u64, u64) = (ctx.arg(0), ctx.arg(2));
    let (protection, flags): (u64, u64) = (ctx.arg(3), ctx.arg(4));
    let populates =
        flags & MAP_LOCKED != 0 || flags & (MAP_POPULATE | MAP_NONBLOCK) == MAP_POPULATE;
    // A fixed mapping may only replace what the job has; huge pages come from a pool of their own.
    let unknowable = flags & (MAP_FIXED | MAP_HUGETLB) != 0;
    if !populates || unknowable || protection == 0 || length < SMALLEST_CALL {
        return None;
    }
    // The kernel refuses this only after the hold.
    if flags & MAP_LOCKED != 0 && length > kernel::lockable_bytes()? {
        return None;
    }
    let length = length.min(LARGEST_CALL);
    let mut place = Place::UNSHARED;
    let (shared, writable) = (flags & MAP_SHARED != 0, protection & PROT_WRITE != 0);
    let growth = if file == 0 {
        (shared || writable).then_some(Growth::exactly(length))?
    } else {
        let inode = field(file, &LAYOUT.file_inode)?;
        let extent = kernel::extent(inode)?;
        let offset = ctx.arg::<u64>(5).wrapping_mul(loaded(&LAYOUT.page_size));
        let mapped = length.min(extent.size.saturating_sub(offset));
        if writable && !shared {
            Growth::exactly(mapped)
        } else {
            place = super::place(inode, offset)?;
            let fits = mapped.min(tmpfs_size(inode).unwrap_or(u64::MAX));
            is_tmpfs(inode).then(|| extent.fill(offset, fits))?
        }
    };
    let (effect, target) = (Effect::FILLS, Target::NODE_MEMORY);
    mark(Ask { file, length, place, effect, target, growth }).map(drop)
}

#[lsm(hook = "mmap_file")]
fn hold_mmap(ctx: LsmContext) -> i32 {
    hold(ctx.arg(0))
}
