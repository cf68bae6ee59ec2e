//! Compares counts with lines, wakes or alerts the daemon, and stops the running task.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_ktime_get_ns, bpf_send_signal_thread};
use watchdog_ebpf::{Alert, EventKind, Pace, Reservation, Response, Stop, StopKey, Target};

use crate::calls;
use crate::jobs::NO_JOB;
use crate::kernel::{LAYOUT, current_task, field};
use crate::maps::{self, ALERTS, STOPS};
use crate::standing::{self, Standing};

const SIGSTOP: u32 = 19;

/// Whether `job` has to stop before it takes `extra` more. Wakes or alerts the daemon if that is due,
/// and reserves a huge `extra`.
#[inline(always)]
pub fn is_due(job: u64, target: Target, extra: u64) -> Option<bool> {
    let is_huge = extra >= Reservation::SMALLEST;
    let mut extra = extra as i64;
    let Standing { supply, level, reserved, own } = match target.kind {
        Target::MEMORY => standing::on_memory(job, extra)?,
        _ => standing::on_a_partition(job, target, extra),
    };
    // A job's call that is too large by itself will be held, and must not delay the others.
    let may_run = level + extra <= supply.lines.hard || supply.is_modest(level, extra);
    if is_huge && (job == NO_JOB || may_run) {
        // Adding comes before reading, so of two calls in one instant, at least one sees both.
        calls::reserve(target, extra as u64);
        maps::add(reserved, extra as u64);
        extra = supply.with_reservations(level, extra, maps::latest(reserved));
    }
    let (lines, counts) = (maps::node_lines(), maps::node_counts());
    let wakes = own.wakes || level + extra > supply.lines.wake;
    if wakes && counts.woken_generation != u64::from(lines.generation) {
        counts.woken_generation = u64::from(lines.generation);
        maps::emit(EventKind::HALF_WAY, job);
    }
    if job == NO_JOB || !supply.may_brake(level + extra, own) {
        return Some(false);
    }
    // Only a job that is about to be paused pays for the rest.
    // SAFETY: the helper has no preconditions.
    if unsafe { bpf_ktime_get_ns() } > lines.valid_until {
        return Some(false);
    }
    let pace = maps::job_lines(job).map_or(Pace::Usual, |own| own.pace_on(target));
    let response = supply.respond(level, extra, own, pace);
    if response == Response::Alert
        && ALERTS.insert(Alert { job, target }, 0, BPF_NOEXIST.into()).is_ok()
    {
        maps::add(&mut counts.notes_made, 1);
        maps::emit(EventKind::ALERTED, job);
    }
    Some(response == Response::Stop)
}

#[inline(always)]
pub fn apply(job: u64, target: Target) {
    if is_due(job, target, 0) == Some(true) {
        stop(job, target);
    }
}

/// Stops the running process, but never without a note by which it can be resumed.
#[inline(always)]
pub fn stop(job: u64, target: Target) -> Option<()> {
    let leader = field(current_task(), &LAYOUT.task_group_leader)?;
    let stop = Stop { job, started: field(leader, &LAYOUT.task_start_boottime)?, target };
    note(&stop)?;
    // Sent to the process, the signal may go to another thread and let a gated call's error out.
    // SAFETY: the helper has no preconditions.
    let sent = unsafe { bpf_send_signal_thread(SIGSTOP) } == 0;
    // The daemon may have spent the first note before the signal landed.
    note(&stop);
    maps::emit(EventKind::STOPPED, job);
    sent.then_some(())
}

#[inline(always)]
fn note(stop: &Stop) -> Option<()> {
    let pid = (bpf_get_current_pid_tgid() >> 32) as u32;
    let key = StopKey { pid, generation: maps::node_lines().generation };
    STOPS.insert(key, stop, 0).map_err(|_| maps::count_dropped_entry()).ok()?;
    maps::add(&mut maps::node_counts().notes_made, 1);
    Some(())
}
