//! Writes down what has to outlast the daemon: the journal, the daily totals, the explanations, the
//! accounts and the programs. It has a thread of its own, as a disk may be slow or full, and catches up once there is room.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tracing::warn;

use super::journal_files::JournalFiles;
use super::ledger::Ledger;
use super::{saved_explanations, saved_programs};
use crate::guard::policy::programs::Runs;
use crate::model::{Entry, JobKey, Statement};
use crate::state::{self, RUN_DIRECTORY};

const MOST_TASKS_WAITING: usize = 4096;
const WRITE_EVERY: Duration = Duration::from_secs(1);
const RETRY_EVERY: Duration = Duration::from_secs(5);
/// A crash costs the running jobs' accounts this much of their history.
const SAVE_ACCOUNTS_EVERY: Duration = Duration::from_secs(10);
const LONGEST_WAIT_AT_EXIT: Duration = Duration::from_secs(2);

pub enum Task {
    Entry(Box<Entry>),
    Accounts(Vec<(JobKey, Option<Statement>)>),
    /// The last statements of jobs that this daemon never saw.
    Closed(Vec<Statement>),
    /// One has been saved.
    Explanation,
    Programs(Vec<Runs>),
    Stop(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Bookkeeper {
    tasks: SyncSender<Task>,
    journal_error: watch::Receiver<Option<String>>,
}

#[derive(Default)]
struct Books {
    unwritten_entries: VecDeque<Entry>,
    journal_error: watch::Sender<Option<String>>,
    ledger: Ledger,
    running: BTreeMap<JobKey, Statement>,
    /// When the first change came that has not been saved.
    running_changed: Option<Instant>,
    /// The next daemon would count that job again, so the accounts are saved with the totals.
    has_closed_one: bool,
    has_new_explanation: bool,
    unwritten_programs: Option<Vec<Runs>>,
    has_failed: bool,
}

fn accounts_file() -> PathBuf {
    Path::new(RUN_DIRECTORY).join("accounts.json")
}

/// As an earlier daemon left them. The inner error is an alarm.
pub fn running_accounts() -> io::Result<Result<Vec<Statement>, String>> {
    Ok(state::load(&accounts_file())?.map(Option::unwrap_or_default))
}

impl Bookkeeper {
    pub fn start() -> Self {
        let (sender, receiver) = mpsc::sync_channel(MOST_TASKS_WAITING);
        let books = Books::default();
        let journal_error = books.journal_error.subscribe();
        thread::spawn(move || books.keep(&receiver));
        Self { tasks: sender, journal_error }
    }

    /// Why events are not reaching the disk.
    pub fn journal_error(&self) -> Option<String> {
        self.journal_error.borrow().clone()
    }

    pub fn take(&self, task: Task) {
        if self.tasks.try_send(task).is_err() {
            warn!("the records miss an event, as their disk does not answer");
        }
    }

    pub async fn finish(self) {
        let (done, is_done) = oneshot::channel();
        self.take(Task::Stop(done));
        let _ = timeout(LONGEST_WAIT_AT_EXIT, is_done).await;
    }
}

impl Books {
    fn keep(mut self, tasks: &Receiver<Task>) {
        crate::process::yield_precedence();
        let mut written = Instant::now();
        loop {
            let patience = if self.is_all_written() { Duration::MAX } else { WRITE_EVERY };
            match tasks.recv_timeout(patience) {
                Ok(Task::Entry(entry)) => self.take_entry(*entry),
                Ok(Task::Accounts(changes)) => self.take_accounts(changes),
                Ok(Task::Closed(statements)) => statements.iter().for_each(|last| self.close(last)),
                Ok(Task::Explanation) => self.has_new_explanation = true,
                Ok(Task::Programs(programs)) => self.unwritten_programs = Some(programs),
                Ok(Task::Stop(done)) => {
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
        self.unwritten_entries.is_empty()
            && self.ledger.is_all_written()
            && self.running_changed.is_none()
            && !self.has_new_explanation
            && self.unwritten_programs.is_none()
    }

    fn take_entry(&mut self, entry: Entry) {
        self.ledger.take_entry(&entry);
        if entry.outcome.is_some() {
            self.has_new_explanation = true;
            if let Err(error) = saved_explanations::note_outcome(&entry) {
                warn!("`explain` will not know this outcome: {error}");
            }
        }
        if self.unwritten_entries.len() == MOST_TASKS_WAITING {
            self.unwritten_entries.pop_front();
        }
        self.unwritten_entries.push_back(entry);
        // After a failure, the entry waits for the next try with the others.
        if self.unwritten_entries.len() == 1 {
            let _ = self.write_the_journal();
        }
    }

    fn write_the_journal(&mut self) -> io::Result<()> {
        let mut written = Ok(());
        while written.is_ok()
            && let Some(entry) = self.unwritten_entries.front()
        {
            written = JournalFiles::default().append(entry).map_err(|error| format!("{error:#}"));
            self.unwritten_entries.pop_front_if(|_| written.is_ok());
        }
        self.journal_error.send_replace(written.clone().err());
        written.map_err(io::Error::other)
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
        let mut outcome = self.write_the_journal().and(self.ledger.write());
        if self.has_new_explanation {
            let kept = saved_explanations::keep_for_a_reboot();
            self.has_new_explanation = kept.is_err();
            outcome = outcome.and(kept);
        }
        if let Some(programs) = &self.unwritten_programs {
            let saved = saved_programs::save(programs.clone());
            self.unwritten_programs.take_if(|_| saved.is_ok());
            outcome = outcome.and(saved);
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
            warn!("the records are kept in memory for now: {error}");
        }
        self.has_failed = outcome.is_err();
    }
}
