//! Counts each `fallocate`, by whichever way it comes, and marks it for the permission check.

use aya_ebpf::macros::{fentry, fexit};
use aya_ebpf::programs::{FEntryContext, FExitContext};
use watchdog_ebpf::{CallState, EventKind, Reservation, Target};

use super::files::{ask_of_allocation, may_allocate};
use super::{Ask, ENOSPC, mark, unmark};
use crate::jobs::current_job;
use crate::kernel::{LAYOUT, field, is_worker};
use crate::syscall::Allocation;
use crate::{calls, disk, maps, partitions};

#[fentry(function = "vfs_fallocate")]
fn mark_fallocate(ctx: FEntryContext) -> u32 {
    let (file, mode, offset, length) = (ctx.arg(0), ctx.arg(1), ctx.arg(2), ctx.arg(3));
    on_fallocate(Allocation { file, mode, offset, length });
    0
}

/// An overlay's own inode is passed over, as the overlay calls again for the file below it.
#[inline(always)]
fn on_fallocate(allocation: Allocation) -> Option<()> {
    let inode = field(allocation.file, &LAYOUT.file_inode)?;
    mark_or_count(ask_of_allocation(allocation, inode)?, inode)
}

/// Stands in for `mark_fallocate`, if the kernel has skipped that. Only a huge call leaves a trace
/// by which to tell.
#[inline(always)]
pub fn mark_if_skipped(allocation: Allocation) -> Option<()> {
    let inode = field(allocation.file, &LAYOUT.file_inode)?;
    let ask = ask_of_allocation(allocation, inode)?;
    let leaves_a_trace =
        ask.growth.at_most >= Reservation::SMALLEST && maps::node_lines().gate_is_live != 0;
    if leaves_a_trace && !calls::was_examined() { mark_or_count(ask, inode) } else { None }
}

#[inline(always)]
fn mark_or_count(ask: Ask, inode: u64) -> Option<()> {
    let was_let_through = maps::gate_holds_system_calls() && !calls::has_pass_for(ask.length);
    let state = if was_let_through { None } else { mark(ask) };
    let (partition, added) = (ask.target.partition, ask.growth.at_most);
    match (state, ask.target.kind) {
        (None, Target::BYTES) => disk::count_and_brake(partition, inode, added),
        // Braked for it now, the job would never see the answer that it was let through to get.
        (Some(CallState::PASSED), Target::BYTES) => disk::count(partition, inode, added).map(drop),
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
    // One that runs out of room keeps what it got. XFS's inodes do not show how much that is.
    let result: i32 = ctx.arg(4);
    let took_room = result == 0 || result == -ENOSPC;
    if took_room && is_worker() == Some(true) && may_allocate(ctx.arg(0), ctx.arg(1)) {
        after_fallocate(ctx.arg(0), ctx.arg(3));
    }
    0
}

#[inline(always)]
fn after_fallocate(file: u64, length: u64) -> Option<u64> {
    let inode = field(file, &LAYOUT.file_inode)?;
    disk::count(partitions::partition_of(inode)?, inode, length)
}
