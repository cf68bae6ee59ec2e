//! Sends signals, to the process that is meant and no later one with its pid.

use procfs::process::Process;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use watchdog_ebpf::{Stop, StopKey};

use crate::measure::cgroup::CgroupFiles;
use crate::model::Cgroup;
use crate::probes::Stops;

/// Returns how many of the processes were still there. A note goes only after its signal, so that
/// a crash in between loses nothing.
pub fn resume(stops: &mut Stops, notes: impl IntoIterator<Item = (StopKey, Stop)>) -> usize {
    let resume = |(key, stop): &(StopKey, Stop)| {
        let started = stop.started / (1_000_000_000 / procfs::ticks_per_second());
        let is_same = |process: Process| Some(process.stat().ok()?.starttime == started);
        let sent = send(key.pid as i32, Signal::CONT, is_same);
        stops.remove(key);
        sent.is_some()
    };
    notes.into_iter().filter(resume).count()
}

/// Only for jobs that have no scheduler to end them.
pub fn kill(job: &Cgroup) {
    if job.write("cgroup.kill", "1").is_ok() {
        return;
    }
    // Before Linux 5.14. The job is frozen, so its pids stay its own until they are killed.
    for pid in job.processes() {
        send(pid, Signal::KILL, |_| Some(true));
    }
}

pub fn quit(pid: i32, is_meant: fn(&Process) -> bool) -> Option<()> {
    send(pid, Signal::QUIT, |process| Some(is_meant(&process)))
}

fn send(pid: i32, signal: Signal, is_meant: impl FnOnce(Process) -> Option<bool>) -> Option<()> {
    let handle = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
    is_meant(Process::new(pid).ok()?)?.then_some(())?;
    pidfd_send_signal(handle, signal).ok()
}
