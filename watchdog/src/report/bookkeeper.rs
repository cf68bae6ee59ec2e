//! Writes down what has to outlast the daemon, on a thread of its own, as a disk may be slow or full.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::warn;

use super::ledger::Ledger;
use super::saved_explanations;
use crate::model::{Entry, JobKey, Statement};
use crate::state::{self, RUN_DIRECTORY};

const MOST_NEWS_WAITING: usize = 4096;
const WRITE_EVERY: Duration = Duration::from_secs(1);
const RETRY_EVERY: Duration = Duration::from_secs(30);
/// A crash costs the running jobs' accounts this much of their history.
const SAVE_ACCOUNTS_EVERY: Duration = Duration::from_secs(10);
const LONGEST_WAIT_AT_EXIT: Duration = Duration::from_secs(2);

pub enum News {
    Entry(Box<Entry>),
    Accounts(Vec<(JobKey, Option<Statement>)>),
    /// The last statements of jobs that this daemon never saw.
    Closed(Vec<Statement>),
    /// One has been saved.
    Explanation,
    Stop(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Bookkeeper(SyncSender<News>);

#[derive(Default)]
struct Books {
    ledger: Ledger,
    running: BTreeMap<JobKey, Statement>,
    /// When the first change came that has not been saved.
    running_changed: Option<Instant>,
    /// The next daemon would count that job again, so the accounts are saved with the totals.
    has_closed_one: bool,
    has_new_explanation: bool,
    has_failed: bool,
}

fn accounts_file() -> PathBuf {
    Path::new(RUN_DIRECTORY).join("accounts.json")
}

/// As an earlier daemon left them. The inner error is an alarm.
pub fn running_accounts() -> std::io::Result<Result<Vec<Statement>, String>> {
    Ok(state::load(&accounts_file())?.map(Option::unwrap_or_default))
}

impl Bookkeeper {
    pub fn start() -> Self {
        let (sender, receiver) = mpsc::sync_channel(MOST_NEWS_WAITING);
        thread::spawn(move || Books::default().keep(&receiver));
        Self(sender)
    }

    pub fn take(&self, news: News) {
        if self.0.try_send(news).is_err() {
            warn!("the daily totals miss an event, as their disk does not answer");
        }
    }

    pub async fn finish(self) {
        let (done, is_done) = oneshot::channel();
        self.take(News::Stop(done));
        let _ = timeout(LONGEST_WAIT_AT_EXIT, is_done).await;
    }
}

impl Books {
    fn keep(mut self, news: &Receiver<News>) {
        crate::process::yield_precedence();
        let mut written = Instant::now();
        loop {
            let patience = if self.is_all_written() { Duration::MAX } else { WRITE_EVERY };
            match news.recv_timeout(patience) {
                Ok(News::Entry(entry)) => self.take_entry(&entry),
                Ok(News::Accounts(changes)) => self.take_accounts(changes),
                Ok(News::Closed(statements)) => statements.iter().for_each(|last| self.close(last)),
                Ok(News::Explanation) => self.has_new_explanation = true,
                Ok(News::Stop(done)) => {
                    self.write(Duration::ZERO);
                    let _ = done.send(());
                    return;
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if written.elapsed() >= if self.has_failed { RETRY_EVERY } else { WRITE_EVERY } {
                self.write(SAVE_ACCOUNTS_EVERY);
                written = Instant::now();
            }
        }
    }

    fn is_all_written(&self) -> bool {
        self.ledger.is_all_written() && self.running_changed.is_none() && !self.has_new_explanation
    }

    fn take_entry(&mut self, entry: &Entry) {
        self.ledger.take_entry(entry);
        if entry.outcome.is_some() {
            self.has_new_explanation = true;
            if let Err(error) = saved_explanations::note_outcome(entry) {
                warn!("`explain` will not know this outcome: {error}");
            }
        }
    }

    fn take_accounts(&mut self, changes: Vec<(JobKey, Option<Statement>)>) {
        self.running_changed.get_or_insert_with(Instant::now);
        for (job, statement) in changes {
            match statement {
                Some(statement) => drop(self.running.insert(job, statement)),
                None => self.running.remove(&job).iter().for_each(|last| self.close(last)),
            }
        }
    }

    fn close(&mut self, last: &Statement) {
        self.ledger.close(last);
        self.running_changed.get_or_insert_with(Instant::now);
        self.has_closed_one = true;
    }

    /// What cannot be written now stays for the next time.
    fn write(&mut self, accounts_after: Duration) {
        let mut outcome = self.ledger.write();
        if self.has_new_explanation {
            let kept = saved_explanations::keep_for_a_reboot();
            self.has_new_explanation = kept.is_err();
            outcome = outcome.and(kept);
        }
        let are_due = self.running_changed.is_some_and(|then| then.elapsed() >= accounts_after);
        if are_due || self.has_closed_one {
            let saved = state::save(&accounts_file(), &Vec::from_iter(self.running.values()));
            if saved.is_ok() {
                (self.running_changed, self.has_closed_one) = (None, false);
            }
            outcome = outcome.and(saved);
        }
        if let Some(error) = outcome.as_ref().err().filter(|_| !self.has_failed) {
            warn!("the totals and the explanations are kept in memory for now: {error}");
        }
        self.has_failed = outcome.is_err();
    }
}
