//! Counts page faults.
//!
//! A probe on every minor fault would slow it by several percent. The kernel counts them for each
//! thread anyway, so a job is credited with what is new whenever its thread is met.
//!
//! So the count lags by up to one tick of each thread's run time, and a thread that is older than the
//! daemon brings all its faults at once. No decision rests on it.

use aya_ebpf::macros::{btf_tracepoint, fentry, perf_event};
use aya_ebpf::programs::{BtfTracePointContext, FEntryContext, PerfEventContext};
use watchdog_ebpf::{Counts, EventKind};

use crate::calls;
use crate::jobs::current_job;
use crate::kernel::{self, LAYOUT, current_task, task_field};
use crate::maps::{self, FAULTS_SEEN, add};

const PF_EXITING: u32 = 0x4;

#[perf_event]
fn major_faults(_: PerfEventContext) -> u32 {
    add(&mut maps::node_counts().total.major_faults, 1);
    if let Some(job) = maps::job_counts(current_job()) {
        add(&mut job.major_faults, 1);
    }
    0
}

/// Meets the threads that fault without being charged, as on a cached file.
#[fentry(function = "update_process_times")]
fn tick(ctx: FEntryContext) -> u32 {
    // No other probe sees that a huge write has ended.
    let is_in_user_mode = ctx.arg::<u32>(0) != 0;
    if is_in_user_mode {
        calls::end_reservation();
    }
    catch_up(current_job());
    0
}

#[btf_tracepoint(function = "sched_process_exit")]
fn thread_ends(_: BtfTracePointContext) -> u32 {
    let job = current_job();
    if let Some(counts) = maps::job_counts(job) {
        add(&mut counts.ended_threads, 1);
        if kernel::is_an_oom_victim() == Some(true) {
            maps::emit(EventKind::OOM_KILLED, job);
        }
        credit(counts);
        calls::forget();
        calls::end_reservation();
    }
    let _ = FAULTS_SEEN.remove(current_task());
    0
}

/// `job` is the running thread's.
#[inline(always)]
pub fn catch_up(job: u64) -> Option<()> {
    let counts = maps::job_counts(job)?;
    // Once its entry is gone, all of an ending thread's faults would look new.
    let is_ending = task_field::<u32>(&LAYOUT.task_flags)? & PF_EXITING != 0;
    if is_ending { None } else { credit(counts) }
}

#[inline(always)]
fn credit(counts: &mut Counts) -> Option<()> {
    let task = current_task();
    let faults: u64 = task_field(&LAYOUT.task_minor_faults)?;
    let before = match maps::faults_seen(task) {
        Some(seen) => core::mem::replace(seen, faults),
        None => FAULTS_SEEN.insert(task, faults, 0).ok().map(|()| 0)?,
    };
    if faults > before {
        add(&mut counts.minor_faults, faults - before);
    }
    None
}
