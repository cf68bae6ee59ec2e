//! Holds a write or a `fallocate` as its system call is entered, so that reads pass no hook.
//!
//! This takes `CONFIG_FUNCTION_ERROR_INJECTION`. The kernel has checked nothing yet, so a call that
//! it would refuse out of hand has to be told apart here, or a job would be judged by it.

use core::ffi::c_void;

use aya_ebpf::macros::lsm;
use aya_ebpf::programs::LsmContext;

use super::files::{ask_of_allocation, ask_of_write, is_gated};
use super::{hold, mark};
use crate::calls;
use crate::kernel::{self, is_open_to_write};
use crate::syscall::{self, Allocation, Registers, Write};

// A system call's result has 64 bits, and aya's `lsm` gives 32, so these three do without it.

#[unsafe(no_mangle)]
#[unsafe(link_section = "lsm/write")]
fn hold_write_call(ctx: *mut c_void) -> i64 {
    let registers = registers_in(ctx);
    if is_gated(registers.most_written()) { examine_write(registers) } else { 0 }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "lsm/writev")]
fn hold_writev_call(ctx: *mut c_void) -> i64 {
    registers_in(ctx).vectored_write().and_then(hold_write).unwrap_or(0).into()
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "lsm/fallocate")]
fn hold_fallocate_call(ctx: *mut c_void) -> i64 {
    registers_in(ctx).allocation().and_then(hold_allocation).unwrap_or(0).into()
}

/// `FS_IOC_RESVSP` and its kin are `fallocate` by another name.
#[lsm(hook = "file_ioctl")]
fn hold_ioctl(ctx: LsmContext) -> i32 {
    let allocation = syscall::allocation_by_ioctl(ctx.arg(0), ctx.arg(1), ctx.arg(2));
    allocation.and_then(hold_allocation).unwrap_or(0)
}

#[inline(always)]
fn registers_in(ctx: *mut c_void) -> Registers {
    Registers::at(LsmContext::new(ctx).arg(0))
}

/// A function of its own, so that small writes save none of the registers that it needs.
#[inline(never)]
fn examine_write(registers: Registers) -> i64 {
    registers.plain_write().and_then(hold_write).unwrap_or(0).into()
}

#[inline(always)]
fn hold_write(write: Write) -> Option<i32> {
    let (position, length) = (write.position as i64, write.length as i64);
    let is_valid = (position | length | position.wrapping_add(length)) >= 0;
    if !is_valid || !is_open_to_write(write.file)? {
        return None;
    }
    mark(ask_of_write(write)?)?;
    Some(hold(write.file))
}

#[inline(always)]
fn hold_allocation(allocation: Allocation) -> Option<i32> {
    let ask = ask_of_allocation(allocation, kernel::written_inode(allocation.file)?)?;
    // A pass is spent where the call is counted.
    if calls::has_pass_for(ask.length) {
        return None;
    }
    mark(ask)?;
    Some(hold(allocation.file))
}
