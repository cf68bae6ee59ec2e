//! Gets each job's account into its ad, and so into `condor_history`.
//!
//! With each of its updates, a starter copies the attributes that the drop-in names from the job's
//! `.update.ad`. The startd rewrites that file only as it updates the collector, so a cron record would
//! be minutes late. The daemon therefore adds to the file itself, and again after each rewrite.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use nix::libc;
use nix::unistd::{Gid, Uid, setfsgid, setfsuid};
use tracing::debug;

use crate::model::{Account, Bytes, JobKey, Statement};

/// The starter adds `Usage` to each, and the shadow takes only such names.
pub const METRICS: [&str; 7] = [
    "WatchdogPauseCount",
    "WatchdogPauseSeconds",
    "WatchdogVerdictCount",
    "WatchdogMemory",
    "WatchdogDisk",
    "WatchdogNeededMemory",
    "WatchdogNeededDisk",
];
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The startd rewrites the file of a job that has a verdict just before the job ends.
const LOOK_AT_A_VICTIM_EVERY: Duration = Duration::from_millis(20);
const VICTIM_IS_WATCHED_FOR: Duration = Duration::from_mins(5);
const LARGEST_FILE: Bytes = Bytes::mib(1);
const MOST_BATCHES_WAITING: usize = 1024;

type Changes = Vec<(JobKey, Option<Statement>)>;

/// Its thread starts with the first account.
#[derive(Default)]
pub struct JobAds(OnceLock<SyncSender<Changes>>);

struct UpdateAd {
    path: PathBuf,
    lines: String,
    /// The file's inode and the nanosecond of its last change, as this daemon last left it.
    as_written: Option<(u64, i64)>,
    verdict_seen: Option<Instant>,
}

impl JobAds {
    pub fn take(&self, changes: Changes) {
        if changes.is_empty() {
            return;
        }
        let start = || {
            let (sender, receiver) = mpsc::sync_channel(MOST_BATCHES_WAITING);
            thread::spawn(move || keep_up(&receiver));
            sender
        };
        if self.0.get_or_init(start).try_send(changes).is_err() {
            debug!("accounts are not reaching the jobs' ads");
        }
    }
}

fn keep_up(changes: &Receiver<Changes>) {
    crate::process::yield_precedence();
    let (mut ads, mut all_looked_at) = (BTreeMap::<JobKey, UpdateAd>::new(), Instant::now());
    loop {
        let has_victim = ads.values().any(UpdateAd::is_a_victims);
        let first = match changes.recv_timeout(if has_victim {
            LOOK_AT_A_VICTIM_EVERY
        } else {
            LOOK_EVERY
        }) {
            Err(RecvTimeoutError::Disconnected) => return,
            received => received.unwrap_or_default(),
        };
        let mut changed = BTreeSet::new();
        for (job, statement) in first.into_iter().chain(changes.try_iter().flatten()) {
            let earlier = ads.remove(&job);
            if let Some(ad) = statement.and_then(|statement| UpdateAd::of(&statement, earlier)) {
                ads.insert(job, ad);
                changed.insert(job);
            }
        }
        let are_all_due = all_looked_at.elapsed() >= LOOK_EVERY;
        if are_all_due {
            all_looked_at = Instant::now();
        }
        for (job, ad) in &mut ads {
            if changed.contains(job) || ((are_all_due || ad.is_a_victims()) && ad.was_rewritten()) {
                ad.write();
            }
        }
    }
}

impl UpdateAd {
    fn of(statement: &Statement, earlier: Option<Self>) -> Option<Self> {
        let verdict_seen = earlier.as_ref().and_then(|earlier| earlier.verdict_seen);
        Some(Self {
            path: earlier
                .map(|earlier| earlier.path)
                .or_else(|| statement.scratch.as_deref().map(place_in))?,
            lines: lines(&statement.account),
            as_written: None,
            verdict_seen: verdict_seen.or((statement.account.verdicts > 0).then(Instant::now)),
        })
    }

    fn is_a_victims(&self) -> bool {
        self.verdict_seen.is_some_and(|then| then.elapsed() < VICTIM_IS_WATCHED_FOR)
    }

    fn stamp(&self) -> Option<(u64, i64)> {
        fs::symlink_metadata(&self.path).ok().map(|file| (file.ino(), file.mtime_nsec()))
    }

    fn was_rewritten(&self) -> bool {
        self.stamp() != self.as_written
    }

    fn write(&mut self) {
        match as_the_directorys_owner(&self.path, || replace_own_lines(&self.path, &self.lines)) {
            Ok(written) => self.as_written = Some((written.ino(), written.mtime_nsec())),
            Err(error) => {
                debug!(path = ?self.path, "the job's ad does not get its account: {error}");
                self.as_written = self.stamp();
            }
        }
    }
}

/// From HTCondor 25.4, the scratch directory stays the condor user's, and has the job's below it.
fn place_in(scratch: &Path) -> PathBuf {
    // An older job owns that directory, and may have put links or files with these names there.
    let owner =
        |path: &Path| Some(fs::symlink_metadata(path).ok().filter(fs::Metadata::is_dir)?.uid());
    let (own_files, jobs_files) = (scratch.join("htcondor"), scratch.join("scratch"));
    let is_nested = owner(&own_files).is_some()
        && owner(&jobs_files).is_some_and(|user| Some(user) != owner(scratch));
    if is_nested { own_files } else { scratch.into() }.join(".update.ad")
}

/// Sizes are in HTCondor's units: MiB for memory and KiB for disk.
fn lines(account: &Account) -> String {
    let in_units =
        |size: Option<u64>, unit: Bytes| size.map(|size| size.div_ceil(unit.0).to_string());
    let values = [
        Some(account.pauses.to_string()),
        Some(format!("{:.3}", account.paused.as_secs_f64())),
        Some(account.verdicts.to_string()),
        in_units(account.peak_memory, Bytes::mib(1)),
        in_units(account.peak_disk, Bytes::kib(1)),
        in_units(account.needed_memory, Bytes::mib(1)),
        in_units(account.needed_disk, Bytes::kib(1)),
    ];
    let known = METRICS.iter().zip(values).filter_map(|(name, value)| Some((name, value?)));
    known.map(|(name, value)| format!("{name}Usage = {value}\n")).collect()
}

/// The job can put anything in the file's place, so this thread takes the job's own rights for it.
fn as_the_directorys_owner<T>(file: &Path, act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let directory = fs::symlink_metadata(file.parent().unwrap_or(file))?;
    if directory.uid() == 0 {
        return Err(io::Error::other("its directory is root's"));
    }
    let (group, user) =
        (setfsgid(Gid::from_raw(directory.gid())), setfsuid(Uid::from_raw(directory.uid())));
    // The call reports no error, but gives the id that was in force.
    let has_switched = setfsuid(Uid::from_raw(directory.uid())).as_raw() == directory.uid();
    let outcome = if has_switched { act() } else { Err(io::ErrorKind::PermissionDenied.into()) };
    setfsuid(user);
    setfsgid(group);
    outcome
}

/// They stand at the end. A reader never sees the startd's part torn, as that is not written again.
fn replace_own_lines(path: &Path, lines: &str) -> io::Result<fs::Metadata> {
    let mut options = File::options();
    options.read(true).write(true).create(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let file = options.open(path)?;
    let found = file.metadata()?;
    if !found.is_file() || found.len() > LARGEST_FILE.0 {
        return Err(io::Error::other("it is not the startd's file"));
    }
    let text = io::read_to_string((&file).take(LARGEST_FILE.0))?;
    let is_the_startds = |line: &&str| !line.starts_with(METRICS[0]) && *line != "\n";
    let end: usize = text.split_inclusive('\n').take_while(is_the_startds).map(str::len).sum();
    file.write_all_at(lines.as_bytes(), end as u64)?;
    file.set_len((end + lines.len()) as u64)?;
    file.metadata()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_figures_replace_the_old_and_leave_the_startds_alone() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(".update.ad");
        fs::write(&path, "Cpus = 1\n").unwrap();
        for (pauses, memory) in [(100, 5 << 20), (2, (7 << 20) + 1)] {
            let account = Account { pauses, peak_memory: Some(memory), ..Account::default() };
            replace_own_lines(&path, &lines(&account)).unwrap();
        }
        assert_eq!(
            fs::read_to_string(&path).unwrap(),
            "Cpus = 1\nWatchdogPauseCountUsage = 2\nWatchdogPauseSecondsUsage = 0.000\n\
             WatchdogVerdictCountUsage = 0\nWatchdogMemoryUsage = 8\n"
        );
    }

    #[test]
    fn a_link_in_the_scratch_directory_does_not_move_the_file() {
        let scratch = tempfile::tempdir().unwrap();
        for name in ["htcondor", "scratch"] {
            std::os::unix::fs::symlink("/proc", scratch.path().join(name)).unwrap();
        }
        assert_eq!(place_in(scratch.path()), scratch.path().join(".update.ad"));
    }

    #[test]
    fn a_link_or_a_fifo_in_its_place_is_not_written_through() {
        let directory = tempfile::tempdir().unwrap();
        let [link, fifo, target] =
            ["link", "fifo", "target"].map(|name| directory.path().join(name));
        std::os::unix::fs::symlink(&target, &link).unwrap();
        nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert!(replace_own_lines(&link, "a").is_err() && replace_own_lines(&fifo, "a").is_err());
        assert!(!target.exists());
    }
}
