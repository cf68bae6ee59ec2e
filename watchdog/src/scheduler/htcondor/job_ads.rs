//! Gets each job's account into its ad, and so into `condor_history`.
//!
//! With each of its updates, a starter copies the attributes that the drop-in names from the job's
//! `.update.ad`. The startd rewrites that file only as it updates the collector, so a cron record would
//! be minutes late. The daemon therefore adds to the file itself, and again after each rewrite.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use tracing::debug;

use super::update_ad;
use crate::model::{Account, JobKey, Statement};
use crate::process;

/// A job that keeps replacing its file gets no more of the daemon's time than this allows.
const REST: Duration = Duration::from_millis(10);
const MOST_NEWS_WAITING: usize = 1024;

enum News {
    Accounts(Vec<(JobKey, Option<Statement>)>),
    Replaced(WatchDescriptor),
}

/// Its threads start with the first account.
#[derive(Default)]
pub struct JobAds(OnceLock<SyncSender<News>>);

struct Followed {
    path: PathBuf,
    account: Account,
    watch: Option<WatchDescriptor>,
}

impl JobAds {
    pub fn take(&self, changes: Vec<(JobKey, Option<Statement>)>) {
        if changes.is_empty() {
            return;
        }
        if self.0.get().is_none() {
            match start() {
                Ok(sender) => _ = self.0.set(sender),
                Err(error) => return debug!("the next account tries again: {error}"),
            }
        }
        if self.0.get().is_some_and(|sender| sender.try_send(News::Accounts(changes)).is_err()) {
            debug!("some accounts do not reach the jobs' ads");
        }
    }
}

fn start() -> io::Result<SyncSender<News>> {
    let inotify = Arc::new(Inotify::init(InitFlags::IN_CLOEXEC)?);
    let (sender, receiver) = mpsc::sync_channel(MOST_NEWS_WAITING);
    let (watcher, replacements) = (inotify.clone(), sender.clone());
    thread::Builder::new().spawn(move || keep_up(&receiver, &inotify))?;
    thread::Builder::new().spawn(move || pass_on_replacements(&watcher, &replacements))?;
    Ok(sender)
}

fn pass_on_replacements(inotify: &Inotify, news: &SyncSender<News>) {
    loop {
        let events = match inotify.read_events() {
            Ok(events) => events,
            Err(Errno::EINTR) => continue,
            Err(_) => return,
        };
        for event in events.iter().filter(|event| event.mask != AddWatchFlags::IN_IGNORED) {
            if news.send(News::Replaced(event.wd)).is_err() {
                return;
            }
        }
    }
}

fn keep_up(news: &Receiver<News>, inotify: &Inotify) {
    process::yield_precedence();
    let mut jobs = BTreeMap::<JobKey, Followed>::new();
    while let Ok(first) = news.recv() {
        let (mut due, mut replaced) = (BTreeSet::new(), BTreeSet::new());
        for item in [first].into_iter().chain(news.try_iter()) {
            match item {
                News::Replaced(watch) => _ = replaced.insert(watch),
                News::Accounts(changes) => {
                    for (key, statement) in changes {
                        let earlier = jobs.remove(&key);
                        jobs.extend(
                            statement
                                .and_then(|it| Followed::of(&it, earlier))
                                .map(|job| (key, job)),
                        );
                        due.insert(key);
                    }
                }
            }
        }
        for (key, job) in &mut jobs {
            if due.contains(key) || job.watch.is_some_and(|watch| replaced.contains(&watch)) {
                job.write(inotify);
            }
        }
        thread::sleep(REST);
    }
}

impl Followed {
    fn of(statement: &Statement, earlier: Option<Self>) -> Option<Self> {
        let account = statement.account;
        Some(match earlier {
            Some(earlier) => Self { account, ..earlier },
            None => Self {
                path: update_ad::place_in(statement.scratch.as_ref()?),
                account,
                watch: None,
            },
        })
    }

    fn write(&mut self, inotify: &Inotify) {
        // The startd may replace the file between the write and the watch, but hardly twice.
        for _ in 0..2 {
            match update_ad::write(&self.path, &self.account)
                .and_then(|file| self.watch(inotify, &file))
            {
                Ok(true) => return,
                Ok(false) => {}
                Err(error) => {
                    return debug!(path = ?self.path, "the job's ad misses its account: {error}");
                }
            }
        }
    }

    /// Returns whether the file still has its name. Losing that is a change of its attributes.
    fn watch(&mut self, inotify: &Inotify, file: &File) -> io::Result<bool> {
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        self.watch = Some(
            inotify
                .add_watch(path.as_str(), AddWatchFlags::IN_ATTRIB | AddWatchFlags::IN_ONESHOT)?,
        );
        Ok(file.metadata()?.nlink() > 0)
    }
}
