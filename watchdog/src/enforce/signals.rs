//! Sends signals, to the process that is meant and no later one with its pid.

use anyhow::Result;
use procfs::process::{Process, Stat};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::threads::has_ended;
use crate::measure::cgroup::CgroupFiles;
use crate::model::Cgroup;

/// Only for jobs that have no scheduler to end them. Whoever calls it does so until the job is gone.
pub fn kill(job: &Cgroup) {
    if job.write("cgroup.kill", "1").is_ok() {
        return;
    }
    // That file came with Linux 5.14. The job is frozen, so its pids stay its own until they die.
    for pid in job.processes() {
        let _ = send(pid, Signal::KILL, |_, _| true);
    }
}

/// For a scheduler's own processes. Returns whether the signal was sent.
pub fn signal(pid: i32, signal: Signal, is_meant: impl Fn(&Process) -> bool) -> bool {
    send(pid, signal, |process, _| is_meant(process)).is_ok_and(|sent| sent.is_some())
}

/// Gives the process's state from just before the signal, or `None` if it has ended or is not
/// meant. After an error, it may still be there and have had no signal.
pub(super) fn send(
    pid: i32,
    signal: Signal,
    is_meant: impl FnOnce(&Process, &Stat) -> bool,
) -> Result<Option<Stat>> {
    let handle = match Pid::from_raw(pid).map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
        // The last two are for an id that has passed to a thread.
        None | Some(Err(Errno::SRCH | Errno::INVAL | Errno::NOENT)) => return Ok(None),
        Some(opened) => opened?,
    };
    let (stat, process) = match Process::new(pid).and_then(|it| Ok((it.stat()?, it))) {
        Err(error) if has_ended(&error) => return Ok(None),
        other => other?,
    };
    if !is_meant(&process, &stat) {
        return Ok(None);
    }
    match pidfd_send_signal(handle, signal) {
        Err(Errno::SRCH) => Ok(None),
        sent => Ok(sent.map(|()| Some(stat))?),
    }
}
