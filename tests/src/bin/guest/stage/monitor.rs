//! Watches the node from outside the product: its lowest headroom, its swap, and its pauses.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};
use nix::sys::statvfs::{Statvfs, statvfs};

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
        Self::exact_below(u64::MAX, filesystem)
    }

    /// With more than `disk` free, it may leave out XFS's loans, which are slow to find.
    fn exact_below(disk: u64, filesystem: Filesystem) -> Result<Self> {
        let free = |figures: Statvfs| figures.blocks_available() * figures.fragment_size();
        let figures = statvfs(EXECUTE)?;
        let lent = if free(figures) < disk { lent(filesystem) } else { 0 };
        // The daemon may have had XFS take a loan back since, which would then be in neither figure.
        let after = if filesystem == Filesystem::Xfs { statvfs(EXECUTE)? } else { figures };
        Ok(Self {
            memory: available_memory().context("no MemAvailable")?,
            disk: (free(figures).max(free(after)) + lent).saturating_sub(promised(filesystem)),
            inodes: if figures.files() == 0 { u64::MAX } else { figures.files_available() },
        })
    }
}

fn available_memory() -> Option<u64> {
    Some((figure("/proc/meminfo", "MemAvailable:")? << 10) + on_the_cpus_own_lists()?)
}

/// These pages are free, but `MemAvailable` leaves them out.
pub fn on_the_cpus_own_lists() -> Option<u64> {
    let zones = fs::read_to_string("/proc/zoneinfo").ok()?;
    let counts = zones.split("count:").skip(1).filter_map(|rest| rest.split_whitespace().next());
    Some(counts.flat_map(str::parse::<u64>).sum::<u64>() * procfs::page_size())
}

/// Parsing all of such a file, many times a second, would slow an emulated guest down.
pub fn figure(file: impl AsRef<Path>, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.split_once(name)?.1.split_whitespace().next()?.parse().ok()
}

/// XFS's preallocation past the ends of the files that jobs, or Docker's client, have open.
fn lent(filesystem: Filesystem) -> u64 {
    if filesystem != Filesystem::Xfs {
        return 0;
    }
    let Ok(partition) = fs::metadata(EXECUTE).map(|it| it.dev()) else { return 0 };
    let is_job = |process: &PathBuf| {
        let is_a_process =
            process.as_os_str().as_encoded_bytes().last().is_some_and(u8::is_ascii_digit);
        is_a_process && fs::metadata(process).is_ok_and(|it| it.uid() != 0)
    };
    let files = entries("/proc").filter(is_job).flat_map(|process| entries(process.join("fd")));
    // An overlay shows a device of its own for a file that lies on the partition.
    let may_be_on_it = |file: &PathBuf| {
        fs::metadata(file).is_ok_and(|it| it.dev() == partition)
            || statfs(file).is_ok_and(|it| it.filesystem_type() == OVERLAYFS_SUPER_MAGIC)
    };
    let files: HashMap<_, _> = files
        .filter(may_be_on_it)
        .flat_map(fs::metadata)
        .map(|file| (file.ino(), (file.blocks() * 512).saturating_sub(file.len())))
        .collect();
    files.values().sum()
}

/// What btrfs owes to writes that it has not committed yet.
fn promised(filesystem: Filesystem) -> u64 {
    if filesystem != Filesystem::Btrfs {
        return 0;
    }
    let holds_execute = |mounted: &PathBuf| {
        let serial = |device: PathBuf| fs::read_to_string(device.join("device/serial"));
        entries(mounted.join("devices")).flat_map(serial).any(|serial| serial.trim() == "execute")
    };
    let owed = |mounted: PathBuf| {
        let data = mounted.join("allocation/data");
        Some(number(&data.join("bytes_may_use"))? + number(&data.join("bytes_reserved"))?)
    };
    entries("/sys/fs/btrfs").find(holds_execute).and_then(owed).unwrap_or(0)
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
        fs::write(Path::new(TRACING).join("events/cgroup/cgroup_freeze/enable"), "1")?;
        fs::write(Path::new(TRACING).join("trace"), "")?;
        super::slowings::seen().clear();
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
        traced("signal_generate:")
    }
}

/// The id of each cgroup that the watchdog has slowed or frozen in this scenario, once each time.
pub fn paused_cgroups() -> Result<Vec<u64>> {
    let id = |line: &String| line.split_once(" id=")?.1.split(' ').next()?.parse().ok();
    Ok(freezes()?.iter().filter_map(id).chain(super::slowings::seen().clone()).collect())
}

/// Every order of the watchdog's to freeze a cgroup in this scenario. Each has the cgroup's ` id=`.
pub fn freezes() -> Result<Vec<String>> {
    let mut freezes = traced("cgroup_freeze:")?;
    // HTCondor freezes each job as it ends it.
    freezes.retain(|line| !line.trim_start().starts_with("condor_"));
    Ok(freezes)
}

fn traced(event: &str) -> Result<Vec<String>> {
    let trace = fs::read_to_string(Path::new(TRACING).join("trace"))?;
    Ok(trace.lines().filter(|line| line.contains(event)).map(str::to_owned).collect())
}

fn sample(lowest: &Weak<Mutex<Headroom>>, filesystem: Filesystem) {
    // SAFETY: it has no preconditions. A busy job must not keep the observer from looking.
    unsafe { nix::libc::nice(-15) };
    // What XFS has lent or btrfs has promised moves between two reads, so there a dip has to last.
    let mut recent_disk = vec![u64::MAX; if filesystem == Filesystem::Ext4 { 1 } else { 4 }];
    while let Some(lowest) = lowest.upgrade() {
        let so_far = lowest.lock().map_or(u64::MAX, |lowest| lowest.disk);
        if let (Ok(now), Ok(mut lowest)) =
            (Headroom::exact_below(so_far, filesystem), lowest.lock())
        {
            lowest.memory = lowest.memory.min(now.memory);
            recent_disk.rotate_right(1);
            recent_disk[0] = now.disk;
            lowest.disk = lowest.disk.min(recent_disk.iter().copied().fold(0, u64::max));
            lowest.inodes = lowest.inodes.min(now.inodes);
        }
        drop(lowest);
        thread::sleep(SAMPLE_EVERY);
    }
}
