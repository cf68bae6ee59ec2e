//! Stops one large call before it takes anything.
//!
//! A hook that sees the call's size marks the thread. The same hook or a later one stops the thread,
//! and has the kernel restart the call afterwards. For files there are two such places, of which the
//! daemon picks one: `at_system_call` if the kernel allows it, and else `at_permission`.
//!
//! A call is held if it would cross a line, and at a partition's floor whatever its size. One within
//! its job's allowance that cannot fit waits for `max_pause`, and then runs. A `fallocate` for more than
//! the partition has is refused instead, as it would take all that there is before it failed. Devices
//! and FIFOs are not gated, nor is a call that the kernel refuses for its size.
//!
//! A huge call that is let through makes a reservation, and each such call is checked along with all of
//! them. A reservation ends when its thread has returned, died or gone to sleep, and leaves the lines
//! only with the next measurement. It can delay another call, but no verdict rests on it.
//!
//! A huge call counts in full until it ends, even as the headroom falls. Near its end it can hold up other
//! huge calls that would have fitted.

mod allocations;
mod at_permission;
mod at_system_call;
mod files;
mod mappings;
mod uring;

use watchdog_ebpf::{Call, CallState, Effect, Growth, Place, Reservation, Target};

use crate::jobs::current_job;
use crate::kernel::{LAYOUT, current_thread, field, is_worker};
use crate::{brake, calls, disk, maps};

/// Smaller calls are left to the brake.
const SMALLEST_CALL: u64 = disk::BATCH_BYTES;
/// Keeps sums of absurd requests from overflowing.
const LARGEST_CALL: u64 = 1 << 50;
/// Unlike `ERESTARTSYS`, this restarts even after a signal handler without `SA_RESTART`.
const ERESTARTNOINTR: i32 = 513;
const ENOSPC: i32 = 28;

/// What one call would do. The fields are those of `Call`.
#[derive(Clone, Copy)]
struct Ask {
    file: u64,
    length: u64,
    place: Place,
    effect: Effect,
    target: Target,
    growth: Growth,
}

#[inline(always)]
fn place(inode: u64, offset: u64) -> Option<Place> {
    Some(Place { inode, number: field(inode, &LAYOUT.inode_number)?, offset })
}

/// Gives `None` for a call that is no business of the gate's.
#[inline(always)]
fn mark(Ask { file, length, place, effect, target, growth }: Ask) -> Option<CallState> {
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
        if !brake::is_due(job, target, growth.at_most)? {
            return None;
        }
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

/// Gives the call's result, or 0 to let it go on.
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
