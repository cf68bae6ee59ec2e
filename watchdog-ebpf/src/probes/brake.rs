//! Compares counts with lines, wakes the daemon, and stops the running task.

use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_ktime_get_ns, bpf_send_signal_thread};
use watchdog_ebpf::{EventKind, Lines, Stop, StopKey, Target, Zone, must_brake};

use crate::jobs::NO_JOB;
use crate::kernel::{LAYOUT, current_task, field};
use crate::maps::{self, STOPS};
use crate::{disk, memory};

const SIGSTOP: u32 = 19;

/// Where a value stands against its lines.
#[derive(Clone, Copy)]
pub struct Position {
    pub zone: Zone,
    pub wakes: bool,
}

impl Position {
    pub const CLEAR: Self = Self { zone: Zone::Clear, wakes: false };
    pub const SPENT: Self = Self { zone: Zone::Soft, wakes: false };

    #[inline(always)]
    pub fn of(value: i64, lines: &Lines) -> Self {
        Self { zone: lines.zone(value), wakes: value > lines.wake }
    }
}

/// Whether `job` has to stop before it takes `extra` more. Wakes the daemon if that is due.
#[inline(always)]
pub fn is_due(job: u64, target: Target, extra: u64) -> Option<bool> {
    let lines = maps::node_lines();
    let (node, own) = match target.kind {
        Target::MEMORY => memory::positions(lines, job, extra as i64)?,
        _ => disk::positions(lines, job, target, extra as i64)?,
    };
    let counts = maps::node_counts();
    if (node.wakes || own.wakes) && counts.woken_generation != u64::from(lines.generation) {
        counts.woken_generation = u64::from(lines.generation);
        maps::emit(EventKind::HALF_WAY, job);
    }
    if job == NO_JOB || !must_brake(node.zone, own.zone) {
        return Some(false);
    }
    // Only a job that is about to be stopped pays for this look-up.
    let node_zone = maps::job_lines(job).map_or(node.zone, |own| own.node_zone(target, node.zone));
    // SAFETY: the helper has no preconditions.
    let have_lapsed = unsafe { bpf_ktime_get_ns() } > lines.valid_until;
    Some(must_brake(node_zone, own.zone) && !have_lapsed)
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
    STOPS.insert(key, stop, 0).map_err(|_| maps::count_dropped_entry()).ok()
}
