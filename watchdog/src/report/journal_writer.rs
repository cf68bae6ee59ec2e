//! Copies the journal to disk beside the loop, and catches up when a full disk has room again.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::journal::Journal;
use super::journal_files::JournalFiles;

const RETRY_EVERY: Duration = Duration::from_secs(5);
const LONGEST_WAIT_AT_EXIT: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Progress {
    next: u64,
    error: Option<String>,
}

#[derive(Clone)]
pub struct JournalWriter {
    journal: Journal,
    progress: watch::Receiver<Progress>,
}

impl JournalWriter {
    pub fn start(journal: Journal, files: JournalFiles) -> Self {
        let (report, progress) = watch::channel(Progress { next: journal.next(), error: None });
        tokio::spawn(copy(journal.clone(), files, report));
        Self { journal, progress }
    }

    pub fn error(&self) -> Option<String> {
        self.progress.borrow().error.clone()
    }

    pub async fn finish(mut self) {
        let is_done = |progress: &Progress| progress.next >= self.journal.next();
        let _ = timeout(LONGEST_WAIT_AT_EXIT, self.progress.wait_for(is_done)).await;
    }
}

async fn copy(journal: Journal, files: JournalFiles, report: watch::Sender<Progress>) {
    loop {
        let mut next = report.borrow().next;
        let (entries, files) = (journal.wait_for(next).await, files.clone());
        let write = move || {
            let written = entries
                .iter()
                .try_for_each(|entry| files.append(entry).map(|()| next = entry.sequence + 1));
            Progress { next, error: written.err().map(|error| format!("{error:#}")) }
        };
        let Ok(progress) = tokio::task::spawn_blocking(write).await else { return };
        let before = report.send_replace(progress.clone());
        if let Some(error) = progress.error {
            if before.error.is_none() {
                warn!("events are kept in memory for now: {error}");
            }
            sleep(RETRY_EVERY).await;
        }
    }
}
