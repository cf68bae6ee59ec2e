//! Watches the node from outside the product: its lowest headroom, its swap, and its signals.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::statvfs::statvfs;

use crate::machine::{EXECUTE, Filesystem};

const SAMPLE_EVERY: Duration = Duration::from_millis(20);
const TRACING: &str = "/sys/kernel/tracing";

#[derive(Clone, Copy, Debug)]
pub struct Headroom {
    pub memory: u64,
    pub disk: u64,
    pub inodes: u64,
}

impl Headroom {
    pub fn now(filesystem: Filesystem) -> Result<Self> {
        // Space that is lent or promised moves while it is looked at, so take the better of two looks.
        let (lent, promised) = (lent(filesystem), promised(filesystem));
        let figures = statvfs(EXECUTE)?;
        let free = figures.blocks_available() * figures.fragment_size();
        Ok(Self {
            memory: available_memory().context("no MemAvailable")?,
            disk: (free + lent.max(self::lent(filesystem)))
                .saturating_sub(promised.min(self::promised(filesystem))),
            inodes: if figures.files() == 0 { u64::MAX } else { figures.files_available() },
        })
    }
}

fn available_memory() -> Option<u64> {
    Some(figure("/proc/meminfo", "MemAvailable:")? << 10)
}

/// Parsing all of such a file, many times a second, would slow an emulated guest down.
fn figure(file: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.split_once(name)?.1.split_whitespace().next()?.parse().ok()
}

/// XFS's preallocation past the ends of the files that the jobs' user has open.
fn lent(filesystem: Filesystem) -> u64 {
    use std::os::unix::fs::MetadataExt;
    if filesystem != Filesystem::Xfs {
        return 0;
    }
    let is_job =
        |process: &PathBuf| fs::metadata(process).is_ok_and(|it| it.uid() == crate::machine::USER);
    let files = entries("/proc").filter(is_job).flat_map(|process| entries(process.join("fd")));
    let files: std::collections::HashMap<_, _> = files
        .flat_map(fs::metadata)
        .map(|file| (file.ino(), (file.blocks() * 512).saturating_sub(file.len())))
        .collect();
    files.values().sum()
}

/// What btrfs owes to writes that are still in the page cache.
fn promised(filesystem: Filesystem) -> u64 {
    if filesystem != Filesystem::Btrfs {
        return 0;
    }
    let owed = |mounted: PathBuf| number(&mounted.join("allocation/data/bytes_may_use"));
    entries("/sys/fs/btrfs").filter_map(owed).max().unwrap_or(0)
}

pub fn entries(directory: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

pub struct Monitor {
    lowest: Arc<Mutex<Headroom>>,
    swapped_before: u64,
    oom_kills_before: u64,
}

fn counter(name: &str) -> Result<u64> {
    figure("/proc/vmstat", name).with_context(|| format!("no {name}"))
}

impl Monitor {
    pub fn start(filesystem: Filesystem) -> Result<Self> {
        let signals = Path::new(TRACING).join("events/signal/signal_generate");
        fs::write(signals.join("filter"), "sig == 19")?;
        fs::write(signals.join("enable"), "1")?;
        fs::write(Path::new(TRACING).join("trace"), "")?;
        let lowest = Arc::new(Mutex::new(Headroom::now(filesystem)?));
        let shared = Arc::downgrade(&lowest);
        thread::spawn(move || sample(&shared, filesystem));
        Ok(Self {
            lowest,
            swapped_before: counter("pswpout")?,
            oom_kills_before: counter("oom_kill")?,
        })
    }

    pub fn lowest(&self) -> Headroom {
        *self.lowest.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn pages_swapped(&self) -> Result<u64> {
        Ok(counter("pswpout")? - self.swapped_before)
    }

    pub fn oom_kills(&self) -> Result<u64> {
        Ok(counter("oom_kill")? - self.oom_kills_before)
    }

    /// Every SIGSTOP on the node, as the kernel traced it.
    pub fn stop_signals(&self) -> Result<Vec<String>> {
        let trace = fs::read_to_string(Path::new(TRACING).join("trace"))?;
        Ok(trace.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect())
    }
}

fn sample(lowest: &Weak<Mutex<Headroom>>, filesystem: Filesystem) {
    // SAFETY: it has no preconditions. A busy job must not keep the observer from looking.
    unsafe { nix::libc::nice(-15) };
    while let Some(lowest) = lowest.upgrade() {
        if let (Ok(now), Ok(mut lowest)) = (Headroom::now(filesystem), lowest.lock()) {
            lowest.memory = lowest.memory.min(now.memory);
            lowest.disk = lowest.disk.min(now.disk);
            lowest.inodes = lowest.inodes.min(now.inodes);
        }
        drop(lowest);
        thread::sleep(SAMPLE_EVERY);
    }
}
