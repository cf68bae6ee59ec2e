//! Finds out whether a slowed job keeps the readers of `/proc` waiting, as HTCondor's daemons are.
//!
//! A call that fills a mapping has its process's memory map locked for all of its length, which in a
//! slowed job can be minutes. Once another thread waits to change that map, every reader waits too.

use std::fs;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::measure::cgroup::CgroupFiles;
use crate::model::Cgroup;

const TRY_EVERY: Duration = Duration::from_millis(400);
/// A lock that is held only for a moment is free again within two renewals of the quota.
const PATIENCE: Duration = Duration::from_millis(600);

/// The last trial reading, and when it began.
#[derive(Default)]
pub struct TrialReader(Option<(JoinHandle<()>, Instant)>);

impl TrialReader {
    /// To be called again and again.
    pub fn is_stalled(&mut self, cgroup: &Cgroup, now: Instant) -> bool {
        match &self.0 {
            Some((reading, began)) if !reading.is_finished() => return now - *began >= PATIENCE,
            Some((_, began)) if now - *began < TRY_EVERY => return false,
            _ => {}
        }
        let cgroup = cgroup.clone();
        let read = move || {
            for pid in cgroup.processes() {
                // Only the time that it takes matters.
                let _ = fs::read(format!("/proc/{pid}/cmdline"));
            }
        };
        self.0 = thread::Builder::new().spawn(read).ok().map(|reading| (reading, now));
        false
    }
}
