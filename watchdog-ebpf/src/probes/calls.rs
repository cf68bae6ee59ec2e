//! Keeps the running thread's entries for the gate: its call's state, and its reservation.

use aya_ebpf::helpers::bpf_ktime_get_ns;
use watchdog_ebpf::{Call, CallState, Reservation, Target};

use crate::jobs::NO_JOB;
use crate::kernel::current_thread;
use crate::maps::{self, CALLS, RESERVATIONS, add};

/// For a call that its permission check has to act on.
#[inline(always)]
pub fn open(call: &Call) -> Option<()> {
    CALLS.insert(current_thread(), call, 0).map_err(|_| maps::count_dropped_entry()).ok()?;
    add(&mut maps::node_counts().open_marks, 1);
    Some(())
}

#[inline(always)]
pub fn close() {
    add(&mut maps::node_counts().open_marks, 1_u64.wrapping_neg());
}

/// Whatever its state.
#[inline(always)]
pub fn forget() {
    let Some(call) = maps::call(current_thread()) else { return };
    // The mark that `check` plants is no job's, and was never counted.
    if call.state.is_open() && call.job != NO_JOB {
        close();
    }
    let _ = CALLS.remove(current_thread());
}

/// A call can fail before its permission check. The next one must not be held in its place.
#[inline(always)]
pub fn forget_if_open() {
    if maps::call(current_thread()).is_some_and(|call| call.state.is_open()) {
        forget();
    }
}

#[inline(always)]
pub fn has_pass_for(length: u64) -> bool {
    maps::call(current_thread())
        .is_some_and(|call| call.state == CallState::PASSED && call.length == length)
}

/// Examining a huge call spends the answer to its last try, and leaves a mark or a reservation.
#[inline(always)]
pub fn was_examined() -> bool {
    match maps::call(current_thread()) {
        Some(call) => call.state.is_open(),
        None => maps::reservation(current_thread()).is_some(),
    }
}

#[inline(always)]
pub fn reserve(target: Target, amount: u64) {
    // SAFETY: the helper has no preconditions.
    let serial = unsafe { bpf_ktime_get_ns() } as u32 | 1;
    let reservation =
        Reservation { amount, target, generation: maps::node_lines().generation, serial };
    if RESERVATIONS.insert(current_thread(), reservation, 0).is_err() {
        maps::count_dropped_entry();
    }
}

/// Whether the thread has a reservation, and lines have been drawn since it was made.
#[inline(always)]
pub fn has_outlasted_its_lines() -> bool {
    maps::reservation(current_thread())
        .is_some_and(|it| it.generation != maps::node_lines().generation)
}

#[inline(always)]
pub fn end_reservation() {
    // Every CPU gets here at every tick, and even a removal that finds nothing takes a lock.
    if maps::reservation(current_thread()).is_some() {
        let _ = RESERVATIONS.remove(current_thread());
    }
}
