//! What one thread of a job is doing.

use nix::libc;
use procfs::process::{Process, Stat, StatFlags};
use procfs::{ProcError, ProcResult};

fn stat_of_thread(thread: i32) -> ProcResult<Stat> {
    Process::new(thread)?.task_from_tid(thread)?.stat()
}

/// Any other error says nothing about the process.
pub fn has_ended(error: &ProcError) -> bool {
    match error {
        ProcError::Io(error, _) => error.raw_os_error() == Some(libc::ESRCH),
        other => matches!(other, ProcError::NotFound(_)),
    }
}

/// `cpu.max` does not bind such a thread.
pub fn is_real_time(thread: i32) -> bool {
    // SAFETY: the call takes any id, and touches no memory.
    let policy = unsafe { libc::sched_getscheduler(thread) } & !libc::SCHED_RESET_ON_FORK;
    [libc::SCHED_FIFO, libc::SCHED_RR, libc::SCHED_DEADLINE].contains(&policy)
}

pub fn may_wait_for_a_lock(thread: i32) -> bool {
    stat_of_thread(thread).is_ok_and(|stat| stat.state == 'D')
}

/// Any fatal signal shows in each thread as a pending SIGKILL.
pub fn is_dying(thread: i32) -> bool {
    match stat_of_thread(thread) {
        Ok(stat) => {
            stat.flags & StatFlags::PF_EXITING.bits() != 0
                || stat.signal & (1 << (libc::SIGKILL - 1)) != 0
        }
        Err(error) => has_ended(&error),
    }
}

/// Inside a huge call, a thread either runs or waits uninterruptibly.
pub fn may_be_inside_a_call(thread: i32) -> bool {
    stat_of_thread(thread)
        .map_or_else(|error| !has_ended(&error), |stat| matches!(stat.state, 'R' | 'D' | 'I'))
}
