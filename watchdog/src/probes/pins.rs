//! Keeps the probes attached after their daemon has gone, so that a restart leaves no gap.
//!
//! Each daemon pins its links and its lines in a directory that is named for its process.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use aya::maps::MapData;
use nix::mount::{MsFlags, mount};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};
use nix::time::ClockId;
use procfs::process::{Process, Stat};
use tracing::warn;

use super::syscall;
use crate::state::unless_missing;

const BPF_FILESYSTEM: &str = "/sys/fs/bpf";
const DIRECTORY: &str = "/sys/fs/bpf/condor-watchdog";
const PREFIX: &str = "probes-";
const LINES: &str = "lines";
/// Each map that one daemon's probes share with the next one's, and its pin.
pub(super) const STOPS: (&str, &str) = ("STOPS", "stops_v1");
pub(super) const FILE_RECORD: [(&str, &str); 2] =
    [("FILES", "files_v1"), ("LARGE_FILES", "large_files_v1")];

pub(super) fn path_of(pin: &str) -> PathBuf {
    Path::new(DIRECTORY).join(pin)
}

pub(super) fn make_room() -> Result<()> {
    PinnedProbes::own().context("/proc cannot be read")?;
    if statfs(BPF_FILESYSTEM)?.filesystem_type() != BPF_FS_MAGIC {
        mount(Some("bpf"), BPF_FILESYSTEM, Some("bpf"), MsFlags::empty(), Some("mode=700"))
            .with_context(|| format!("mounting {BPF_FILESYSTEM}"))?;
    }
    fs::create_dir_all(DIRECTORY).with_context(|| format!("making {DIRECTORY}"))
}

/// With no probes to keep it up to date, it would be wrong about files that are made from now on.
pub fn forget_the_file_record() {
    for (_, pin) in FILE_RECORD {
        // It may never have been there.
        let _ = fs::remove_file(path_of(pin));
    }
}

/// One daemon's.
#[derive(Clone, PartialEq, Eq)]
pub struct PinnedProbes(PathBuf);

impl PinnedProbes {
    pub fn all() -> Result<Vec<Self>> {
        let entries = unless_missing(fs::read_dir(DIRECTORY))
            .with_context(|| format!("listing {DIRECTORY}"))?;
        let entries = entries.into_iter().flatten().flatten();
        let sets = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
        Ok(sets.map(|entry| Self(entry.path())).collect())
    }

    fn of(process: &Stat) -> Self {
        Self(path_of(&format!("{PREFIX}{}-{}", process.pid, process.starttime)))
    }

    /// It is found once, so that a daemon that has run out of descriptors still knows its own.
    fn own() -> Option<&'static Self> {
        static OWN: OnceLock<Option<PinnedProbes>> = OnceLock::new();
        OWN.get_or_init(|| Some(Self::of(&Process::myself().ok()?.stat().ok()?))).as_ref()
    }

    pub(super) fn create(lines: &MapData) -> Result<Self> {
        let own = Self::own().context("/proc cannot be read")?;
        fs::create_dir_all(&own.0)?;
        lines.pin(own.0.join(LINES))?;
        Ok(own.clone())
    }

    pub(super) fn place_for(&self, link: usize) -> PathBuf {
        self.0.join(format!("link-{link}"))
    }

    /// `None` once the last thread of their daemon has ended, and it has been reaped.
    pub fn process(&self) -> Option<Stat> {
        let pid = self.0.file_name()?.to_str()?.split('-').nth(1)?.parse().ok()?;
        Process::new(pid).ok()?.stat().ok().filter(|process| Self::of(process) == *self)
    }

    pub fn has_a_daemon(&self) -> bool {
        self.process().is_some_and(|process| process.state != 'Z')
    }

    pub fn is_own(&self) -> bool {
        Self::own() == Some(self)
    }

    /// How long they go on braking with no new lines. `None` if they are not meant to brake.
    pub fn time_left(&self) -> Option<Duration> {
        // Every version of the lines begins with the time at which they lapse.
        let lines = syscall::first_entry(&MapData::from_pin(self.0.join(LINES)).ok()?).ok()?;
        let valid_until = Duration::from_nanos(u64::from_ne_bytes(*lines.first_chunk()?));
        let now = Duration::from(ClockId::CLOCK_MONOTONIC.now().ok()?);
        (!valid_until.is_zero()).then(|| valid_until.saturating_sub(now))
    }

    /// From now on they brake nothing, until a daemon of theirs draws its lines again.
    pub fn expire(&self) {
        let clear = || {
            let map = MapData::from_pin(self.0.join(LINES))?;
            let mut lines = syscall::first_entry(&map)?;
            *lines.first_chunk_mut().context("they are too short")? = 0_u64.to_ne_bytes();
            anyhow::Ok(syscall::set_first_entry(&map, &lines)?)
        };
        if let Err(error) = clear() {
            warn!("cannot expire the lines in {}: {error:#}", self.0.display());
        }
    }

    /// The kernel detaches them a moment later.
    pub fn detach(self) -> Result<()> {
        // Another release may have got there first.
        unless_missing(fs::remove_dir_all(&self.0))
            .map(drop)
            .with_context(|| format!("removing {}", self.0.display()))
    }
}
