//! The record of warnings, pauses and verdicts, with the numbers behind each.

use std::collections::VecDeque;
use std::time::SystemTime;

use tokio::sync::watch;
use tracing::{info, warn};

use super::bookkeeper::{Bookkeeper, Task};
use super::metrics::Totals;
use crate::model::{Entry, EntryKind};

const FORMAT_VERSION: u32 = 1;
const MOST_ENTRIES: usize = 4096;

/// The latest entries of this daemon. Recording one never waits for a disk.
#[derive(Clone)]
pub struct Journal {
    entries: watch::Sender<VecDeque<Entry>>,
    first: u64,
    totals: Totals,
    bookkeeper: Bookkeeper,
}

impl Journal {
    pub fn new(first: u64, totals: Totals, bookkeeper: Bookkeeper) -> Self {
        Self { entries: watch::Sender::default(), first, totals, bookkeeper }
    }

    /// Returns the entry with its number and time.
    pub fn record(&self, entry: Entry) -> Entry {
        let job = entry.job.as_ref().map(tracing::field::display);
        match entry.kind {
            EntryKind::Verdict | EntryKind::Alarm | EntryKind::Shortage | EntryKind::Warning => {
                warn!(job, "{}", entry.message)
            }
            EntryKind::Recovery
            | EntryKind::Pause
            | EntryKind::Resume
            | EntryKind::Notice
            | EntryKind::Outcome => {
                info!(job, "{}", entry.message);
            }
        }
        self.totals.count(&entry);
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let entry = Entry { version: FORMAT_VERSION, sequence: self.next(), time, ..entry };
        self.entries.send_modify(|entries| {
            if entries.len() == MOST_ENTRIES {
                entries.pop_front();
            }
            entries.push_back(entry.clone());
        });
        self.bookkeeper.take(Task::Entry(Box::new(entry.clone())));
        entry
    }

    pub fn alarm(&self, message: String) {
        self.record(Entry::alarm(message));
    }

    pub fn next(&self) -> u64 {
        self.entries.borrow().back().map_or(self.first, |last| last.sequence + 1)
    }

    pub fn since(&self, sequence: u64) -> Vec<Entry> {
        let entries = self.entries.borrow();
        let start = entries.partition_point(|entry| entry.sequence < sequence);
        entries.range(start..).cloned().collect()
    }

    /// Like `since`, but with at least one entry.
    pub async fn wait_for(&self, sequence: u64) -> Vec<Entry> {
        let has_it = |all: &VecDeque<Entry>| all.back().is_some_and(|it| it.sequence >= sequence);
        drop(self.entries.subscribe().wait_for(has_it).await);
        self.since(sequence)
    }
}
