//! Holds a write or a `fallocate` at its permission check, which every read passes too.
//!
//! A kernel skips a tracing program, `fmod_ret` included, while another task on the same CPU is preempted
//! inside it. It never skips a program of the LSM. So where the kernel can preempt lazily, as from Linux
//! 6.13, and the BPF LSM is on, this attaches to the LSM. It then also examines a huge `fallocate` whose
//! own probe was skipped.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{fentry, fexit, lsm};
use aya_ebpf::programs::{FEntryContext, FExitContext, LsmContext};

use super::files::{ask_of_write, is_gated};
use super::{allocations, hold, mark, unmark};
use crate::kernel::{LAYOUT, loaded, read};
use crate::maps;
use crate::syscall::{self, Registers, Write};

const MAY_WRITE: u32 = 2;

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
    let length = syscall::length_of_segments(ctx.arg(0), address_in(ctx, 1)?, ctx.arg(2))?;
    on_vfs_write(ctx, length, ctx.arg(4))
}

#[inline(always)]
fn on_vfs_write(ctx: &FEntryContext, length: u64, flags: u32) -> Option<()> {
    if !is_gated(length) {
        return None;
    }
    let position = read(address_in(ctx, 3)?)?;
    mark(ask_of_write(Write { file: ctx.arg(0), position, length, flags })?).map(drop)
}

/// As a plain number. With `arg`, the verifier allows no free arithmetic on a pointer, and an older
/// one does not let a pointer to an integer be loaded at all.
#[inline(always)]
fn address_in(ctx: &FEntryContext, argument: u64) -> Option<u64> {
    read(ctx.as_ptr() as u64 + 8 * argument)
}

// aya has no section for `fmod_ret`, so the gate's programs are declared as LSM ones. The daemon
// attaches all but one as `fmod_ret`, which works whether or not the BPF LSM is switched on.

#[lsm(hook = "file_permission")]
fn hold_write(ctx: LsmContext) -> i32 {
    if is_for_writing(&ctx) { before_writing(ctx.arg(0)) } else { 0 }
}

/// This one does attach to the LSM. A kernel skips a tracing program while another task on the same
/// CPU is preempted inside it.
#[lsm(hook = "file_permission")]
fn hold_in_the_lsm(ctx: LsmContext) -> i32 {
    if !is_for_writing(&ctx) {
        return 0;
    }
    if Registers::of_this_thread().is_fallocate() {
        before_allocating(ctx.arg(0));
    }
    before_writing(ctx.arg(0))
}

#[inline(always)]
fn is_for_writing(ctx: &LsmContext) -> bool {
    ctx.arg::<u32>(1) & MAY_WRITE != 0
}

#[inline(never)]
fn before_allocating(file: u64) -> bool {
    Registers::of_this_thread().allocation_in(file).and_then(allocations::mark_if_skipped).is_some()
}

#[inline(always)]
fn before_writing(file: u64) -> i32 {
    let may_be_due = loaded(&LAYOUT.shows_registers) != 0
        && is_gated(Registers::of_this_thread().most_written());
    if may_be_due || maps::node_counts().open_marks != 0 {
        return mark_and_hold(file, may_be_due);
    }
    0
}

/// A function of its own, so that reads and small writes save none of the registers that it needs.
#[inline(never)]
fn mark_and_hold(file: u64, may_be_due: bool) -> i32 {
    if may_be_due
        && let Some(write) = Registers::of_this_thread().write_to(file)
        && let Some(ask) = ask_of_write(write)
    {
        mark(ask);
    }
    hold(file)
}
