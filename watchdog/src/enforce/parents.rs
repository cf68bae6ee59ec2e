//! Resumes a stopped process, and wakes those that have stopped themselves because of that stop.
//!
//! `script` and `sudo` do that, so that a shell above them sees the stop. Nothing in a batch job
//! would ever continue them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use procfs::process::{Process, Stat};
use rustix::process::Signal;
use watchdog_ebpf::{Stop, StopKey};

use super::signals;
use crate::model::{CGROUP_ROOT, CgroupId};

/// A job can make a chain of any length.
const MOST_GENERATIONS: usize = 32;

/// Each is a pid, and its start time in ticks.
#[derive(Default)]
pub struct Parents(BTreeSet<(i32, u64)>);

/// Returns whether the process was still there. Its parents are added to `parents`.
pub fn resume(key: StopKey, stop: Stop, parents: &mut Parents) -> Result<bool> {
    let started = stop.started / (1_000_000_000 / procfs::ticks_per_second());
    let stat = signals::send(key.pid as i32, Signal::CONT, |_, stat| stat.starttime == started)?;
    if let Some(stat) = &stat {
        parents.add(stat.ppid, CgroupId(stop.job));
    }
    Ok(stat.is_some())
}

impl Parents {
    /// Adds this process and its ancestors, as far as they are the job's.
    fn add(&mut self, mut pid: i32, job: CgroupId) {
        for _ in 0..MOST_GENERATIONS {
            let process = Process::new(pid).ok().filter(|process| is_in(process, job));
            let Some(Ok(stat)) = process.map(|process| process.stat()) else { return };
            if !self.0.insert((pid, stat.starttime)) {
                return;
            }
            pid = stat.ppid;
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn wake(&self) {
        for &(pid, started) in &self.0 {
            let is_stopped =
                |_: &Process, stat: &Stat| stat.starttime == started && stat.state == 'T';
            // After a failure, it is looked at again the next time.
            let _ = signals::send(pid, Signal::CONT, is_stopped);
        }
    }
}

/// A cgroup's id is the inode number of its directory.
fn is_in(process: &Process, job: CgroupId) -> bool {
    let cgroups = process.cgroups().into_iter().flatten();
    cgroups.filter(|cgroup| cgroup.hierarchy == 0).any(|cgroup| {
        let path = Path::new(CGROUP_ROOT).join(cgroup.pathname.trim_start_matches('/'));
        let mut above = path.ancestors().take_while(|directory| directory.starts_with(CGROUP_ROOT));
        above.any(|directory| fs::metadata(directory).is_ok_and(|found| found.ino() == job.0))
    })
}
