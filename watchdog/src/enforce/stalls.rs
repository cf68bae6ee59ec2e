//! Finds the readers of `/proc` that a slowed job keeps waiting, as it can HTCondor's daemons.
//!
//! A call that fills a mapping has its process's memory map locked for all of its length, which in a
//! slowed job can be minutes. Once another thread waits to change that map, every reader waits too.

use std::fs;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::threads::may_wait_for_a_lock;
use crate::measure::cgroup::CgroupFiles;
use crate::model::Cgroup;

/// A search reads the state of every thread on the node.
const SEARCH_EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct StalledReaders {
    search: Option<JoinHandle<Vec<i32>>>,
    searched: Option<Instant>,
    /// The threads that the last search found. One that gets through soon stalls on its next file.
    found: Vec<i32>,
}

impl StalledReaders {
    /// To be called again and again while there is reason to.
    pub fn search_if_due(&mut self, now: Instant) {
        if self.search.is_none() && self.searched.is_none_or(|then| now - then >= SEARCH_EVERY) {
            self.searched = Some(now);
            self.search = thread::Builder::new().spawn(search).ok();
        }
    }

    pub fn wait_for(&mut self, job: &Cgroup) -> bool {
        if let Some(search) = self.search.take_if(|search| search.is_finished()) {
            self.found = search.join().unwrap_or_default();
        }
        let awaited: Vec<_> = self.found.iter().copied().filter_map(process_awaited_by).collect();
        !awaited.is_empty() && job.processes().iter().any(|pid| awaited.contains(pid))
    }
}

fn search() -> Vec<i32> {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    let threads = processes.flat_map(|process| process.tasks().into_iter().flatten().flatten());
    threads.map(|it| it.tid).filter(|&thread| process_awaited_by(thread).is_some()).collect()
}

/// `None` unless the thread sleeps uninterruptibly, in a call on one of a process's files in `/proc`.
fn process_awaited_by(thread: i32) -> Option<i32> {
    if !may_wait_for_a_lock(thread) {
        return None;
    }
    // The call's number comes first, and then its arguments.
    let call = fs::read_to_string(format!("/proc/{thread}/syscall")).ok()?;
    let descriptor = u32::from_str_radix(call.split(' ').nth(1)?.strip_prefix("0x")?, 16).ok()?;
    let file = fs::read_link(format!("/proc/{thread}/fd/{descriptor}")).ok()?;
    file.strip_prefix("/proc").ok()?.iter().next()?.to_str()?.parse().ok()
}
