//! Sends signals, to the process that is meant and no later one with its pid.

use procfs::process::Process;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use watchdog_ebpf::{Stop, StopKey};

use super::parents::Parents;
use crate::measure::cgroup::CgroupFiles;
use crate::model::{Cgroup, CgroupId};
use crate::probes::Stops;

/// Returns how many of the processes were still there. A note goes only after its signal, so that
/// a crash in between loses nothing. Each process's parents are added to `parents`.
pub fn resume(
    stops: &mut Stops,
    notes: impl IntoIterator<Item = (StopKey, Stop)>,
    parents: &mut Parents,
) -> usize {
    let mut resumed = 0;
    for (key, stop) in notes {
        let started = stop.started / (1_000_000_000 / procfs::ticks_per_second());
        // It is read first, as the process may end as soon as it runs.
        let mut parent = None;
        let is_same = |process: &Process| {
            parent =
                process.stat().ok().filter(|stat| stat.starttime == started).map(|stat| stat.ppid);
            parent.is_some()
        };
        resumed += usize::from(send(key.pid as i32, Signal::CONT, is_same));
        if let Some(parent) = parent {
            parents.add(parent, CgroupId(stop.job));
        }
        stops.remove(&key);
    }
    parents.wake();
    resumed
}

/// Only for jobs that have no scheduler to end them.
pub fn kill(job: &Cgroup) {
    if job.write("cgroup.kill", "1").is_ok() {
        return;
    }
    // That file came with Linux 5.14. The job is frozen, so its pids stay its own until they die.
    for pid in job.processes() {
        send(pid, Signal::KILL, |_| true);
    }
}

/// Returns whether the signal was sent.
pub fn quit(pid: i32, is_meant: fn(&Process) -> bool) -> bool {
    send(pid, Signal::QUIT, is_meant)
}

pub(super) fn send(pid: i32, signal: Signal, is_meant: impl FnOnce(&Process) -> bool) -> bool {
    let Some(Ok(handle)) = Pid::from_raw(pid).map(|pid| pidfd_open(pid, PidfdFlags::empty()))
    else {
        return false;
    };
    Process::new(pid).is_ok_and(|process| is_meant(&process))
        && pidfd_send_signal(handle, signal).is_ok()
}
