//! Stops one large call before it takes anything.
//!
//! The call's entry sees its size, and marks the thread. The permission check that follows stops
//! the thread and has the kernel restart the call afterwards.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{fentry, fexit, lsm};
use aya_ebpf::programs::{FEntryContext, FExitContext, LsmContext};
use watchdog_ebpf::{
    Call, CallState, Effect, EventKind, Extent, Growth, Place, Reservation, Target,
};

use crate::jobs::current_job;
use crate::kernel::{
    self, LAYOUT, current_thread, field, is_tmpfs, is_worker, loaded, read, tmpfs_size,
};
use crate::maps;
use crate::syscall::{self, Registers, Write};
use crate::{brake, calls, disk, files};

/// Smaller calls are left to the brake.
const SMALLEST_CALL: u64 = disk::BATCH_BYTES;
const LARGEST_WRITE: u64 = 0x7fff_f000;
/// Keeps sums of absurd requests from overflowing.
const LARGEST_CALL: u64 = 1 << 50;
/// Unlike `ERESTARTSYS`, this restarts even after a signal handler without `SA_RESTART`.
const ERESTARTNOINTR: i32 = 513;
const ENOSPC: i32 = 28;
const O_APPEND: u32 = 0o2000;
const RWF_APPEND: u32 = 0x10;
const RWF_NOAPPEND: u32 = 0x20;
const S_IFMT: u16 = 0o170_000;
const S_IFREG: u16 = 0o100_000;
const MAY_WRITE: u32 = 2;
/// Punch a hole, collapse a range, insert a range.
const FALLOCATE_ADDS_NOTHING: u32 = 0x02 | 0x08 | 0x20;
/// Zero a range, unshare it, write zeroes: each replaces blocks that are shared.
const FALLOCATE_REPLACES: u32 = 0x10 | 0x40 | 0x80;
const PROT_WRITE: u64 = 0x2;
const MAP_SHARED: u64 = 0x1;
const MAP_FIXED: u64 = 0x10;
const MAP_LOCKED: u64 = 0x2000;
const MAP_POPULATE: u64 = 0x8000;
const MAP_NONBLOCK: u64 = 0x1_0000;
const MAP_HUGETLB: u64 = 0x4_0000;

/// Attached only where `hold_write` cannot see the call's registers.
#[fentry(function = "vfs_write")]
fn mark_write(ctx: FEntryContext) -> u32 {
    on_vfs_write(&ctx, ctx.arg(2), 0);
    0
}

#[fexit(function = "vfs_write")]
fn end_write(_: FExitContext) -> u32 {
    unmark();
    0
}

#[fexit(function = "vfs_writev")]
fn end_writev(_: FExitContext) -> u32 {
    unmark();
    0
}

#[fentry(function = "vfs_writev")]
fn mark_writev(ctx: FEntryContext) -> u32 {
    on_writev(&ctx);
    0
}

#[inline(always)]
fn on_writev(ctx: &FEntryContext) -> Option<()> {
    target_of(field(ctx.arg(0), &LAYOUT.file_inode)?)?;
    on_vfs_write(ctx, syscall::length_of_segments(ctx.arg(1), ctx.arg(2))?, ctx.arg(4))
}

#[inline(always)]
fn on_vfs_write(ctx: &FEntryContext, length: u64, flags: u32) -> Option<()> {
    is_gated(length).then_some(())?;
    // The fourth argument points to an integer, which older verifiers do not let `arg` load.
    let position = read(read(ctx.as_ptr() as u64 + 3 * 8)?)?;
    on_write(ctx.arg(0), Write { position, length }, flags)
}

#[inline(always)]
fn is_gated(length: u64) -> bool {
    length >= SMALLEST_CALL || maps::node_lines().at_floor != 0
}

/// `flags` are those of `pwritev2`.
#[inline(always)]
fn on_write(file: u64, Write { position, length }: Write, flags: u32) -> Option<()> {
    let inode = field(file, &LAYOUT.file_inode)?;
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
    mark(file, length, place(inode, position)?, effect, target, growth).map(drop)
}

#[fentry(function = "vfs_fallocate")]
fn mark_fallocate(ctx: FEntryContext) -> u32 {
    let mode: u32 = ctx.arg(1);
    if mode & FALLOCATE_ADDS_NOTHING == 0 {
        let effect = if mode & FALLOCATE_REPLACES == 0 { Effect::FILLS } else { Effect::WRITES };
        on_fallocate(ctx.arg(0), effect, ctx.arg(2), ctx.arg(3));
    }
    0
}

#[inline(always)]
fn on_fallocate(file: u64, effect: Effect, offset: i64, length: i64) -> Option<()> {
    let inode = field(file, &LAYOUT.file_inode)?;
    let target = target_of(inode)?;
    let length = u64::try_from(length).ok()?.min(LARGEST_CALL);
    // A tmpfs refuses more than its size before it takes anything.
    tmpfs_size(inode).is_none_or(|size| length <= size).then_some(())?;
    let place = place(inode, offset.try_into().ok()?)?;
    let mut growth = growth_in(inode, target, kernel::extent(inode)?, place.offset, length);
    let replaces = effect == Effect::WRITES && target.kind == Target::BYTES;
    if replaces && disk::copies_on_write(target.partition, inode) {
        growth.at_most = length;
    }
    match (mark(file, length, place, effect, target, growth), target.kind) {
        (None, Target::BYTES) => disk::count_and_brake(target.partition, inode, growth.at_most),
        // Braked for it now, the job would never see the answer that it was let through to get.
        (Some(CallState::PASSED), Target::BYTES) => {
            disk::count(target.partition, inode, growth.at_most).map(drop)
        }
        _ => None,
    }
}

/// A worker's call cannot be held, so the daemon may have drawn new lines while it was under way,
/// from free space that is now gone. Counted once more, it has the next write braked.
#[fexit(function = "vfs_fallocate")]
fn end_fallocate(ctx: FExitContext) -> u32 {
    unmark();
    let are_lines_outdated = calls::has_outlasted_its_lines();
    calls::end_reservation();
    if are_lines_outdated {
        // They rest on room that is now gone.
        maps::emit(EventKind::HALF_WAY, current_job());
    }
    if ctx.arg::<u32>(1) & FALLOCATE_ADDS_NOTHING == 0 && is_worker() == Some(true) {
        after_fallocate(ctx.arg(0), ctx.arg(3));
    }
    0
}

#[inline(always)]
fn after_fallocate(file: u64, length: u64) -> Option<u64> {
    let inode = field(file, &LAYOUT.file_inode)?;
    disk::count(disk::partition_of(inode)?, inode, length.min(kernel::extent(inode)?.on_disk))
}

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
            place = self::place(inode, offset)?;
            let fits = mapped.min(tmpfs_size(inode).unwrap_or(u64::MAX));
            is_tmpfs(inode).then(|| extent.fill(offset, fits))?
        }
    };
    mark(file, length, place, Effect::FILLS, Target::NODE_MEMORY, growth).map(drop)
}

/// io_uring hands a restart code to the job, so no mark may be left when it writes.
#[fentry(function = "io_write")]
fn uring_write(_: FEntryContext) -> u32 {
    before_io_uring_writes()
}

/// Attached only where `io_write` has been inlined. It runs for every kind of request.
#[fentry(function = "io_issue_sqe")]
fn uring_request(_: FEntryContext) -> u32 {
    before_io_uring_writes()
}

#[inline(always)]
fn before_io_uring_writes() -> u32 {
    calls::forget_if_open();
    // Kernel threads cannot be stopped, so stop the task that feeds them.
    if loaded(&LAYOUT.uring_uses_kernel_threads) != 0 {
        let job = current_job();
        if let Some(Ok(partition)) = maps::job_lines(job).map(|lines| lines.partition.try_into()) {
            brake::apply(job, Target { kind: Target::BYTES, partition });
        }
    }
    0
}

#[inline(always)]
fn target_of(inode: u64) -> Option<Target> {
    // `/dev/null` is on a tmpfs, and a FIFO can be on a partition.
    (field::<u16>(inode, &LAYOUT.inode_mode)? & S_IFMT == S_IFREG).then_some(())?;
    match disk::partition_of(inode) {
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

#[inline(always)]
fn place(inode: u64, offset: u64) -> Option<Place> {
    Some(Place { inode, number: field(inode, &LAYOUT.inode_number)?, offset })
}

/// Gives `None` for a call that is no business of the gate's.
#[inline(always)]
fn mark(
    file: u64,
    length: u64,
    place: Place,
    effect: Effect,
    target: Target,
    growth: Growth,
) -> Option<CallState> {
    if is_worker()? || growth.at_most == 0 || maps::node_lines().gate_is_live == 0 {
        return None;
    }
    let job = current_job();
    let mut call =
        Call { state: CallState::MARKED, job, file, length, place, effect, growth, target };
    if let Some(earlier) = maps::call(current_thread()) {
        let answer = if earlier.length == length { earlier.state } else { CallState::HELD };
        calls::forget();
        if answer == CallState::PASSED {
            if growth.at_most >= Reservation::SMALLEST {
                calls::reserve(target, growth.at_most);
            }
            return Some(CallState::PASSED);
        }
        if answer == CallState::REFUSED {
            call.state = CallState::FAILING;
        }
    }
    if call.state == CallState::MARKED {
        brake::is_due(job, target, growth.at_most)?.then_some(())?;
        calls::end_reservation();
    }
    calls::open(&call)?;
    Some(call.state)
}

#[inline(always)]
fn unmark() {
    if maps::node_counts().open_marks != 0 {
        calls::forget_if_open();
    }
}

// aya has no section for `fmod_ret`. The daemon attaches these two as that, to the `security_`
// function of the same name, which works whether or not the BPF LSM is switched on.

#[lsm(hook = "file_permission")]
fn hold_write(ctx: LsmContext) -> i32 {
    if ctx.arg::<u32>(1) & MAY_WRITE == 0 {
        return 0;
    }
    let may_be_due = loaded(&LAYOUT.shows_registers) != 0
        && is_gated(Registers::of_this_thread().most_written());
    if may_be_due || maps::node_counts().open_marks != 0 {
        return mark_and_hold(ctx.arg(0), may_be_due);
    }
    0
}

/// A function of its own, so that reads and small writes save none of the registers that it needs.
#[inline(never)]
fn mark_and_hold(file: u64, may_be_due: bool) -> i32 {
    if may_be_due
        && let Some(write) = Registers::of_this_thread().write_to(file)
        && is_gated(write.length)
    {
        on_write(file, write, 0);
    }
    hold(file)
}

#[lsm(hook = "mmap_file")]
fn hold_mmap(ctx: LsmContext) -> i32 {
    hold(ctx.arg(0))
}

#[inline(always)]
fn hold(file: u64) -> i32 {
    if maps::node_counts().open_marks == 0 {
        return 0;
    }
    let Some(call) = maps::call(current_thread()) else { return 0 };
    if !call.state.is_open() || call.file != file {
        return 0;
    }
    if call.state == CallState::FAILING {
        calls::forget();
        return -ENOSPC;
    }
    call.state = CallState::HELD;
    calls::close();
    if brake::stop(call.job, call.target).is_some() {
        return -ERESTARTNOINTR;
    }
    // With no signal pending, the restart code would reach the job.
    calls::forget();
    0
}
