//! The execute partitions, and the best current figure for the room on each.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use watchdog_ebpf::{MAX_PARTITIONS, PartitionCounts};

use super::xfs_loans::FreeByCount;
use crate::config;
use crate::measure::filesystem::{self};
use crate::model::{Bytes, Filesystem, FilesystemKind, Level, Provision, Reserve, Resource, Space};

const SETTLED_FOR: Duration = Duration::from_secs(2);
const REST_BETWEEN_SETTLING: Duration = Duration::from_millis(200);

pub struct Partition {
    pub filesystem: Filesystem,
    directories: Vec<Directory>,
    pub cores: u32,
    pub reserve: Reserve,
    /// As the filesystem reports it, at `counts`.
    space: Space,
    pub counts: PartitionCounts,
    /// `space`, plus what XFS has only lent.
    headroom: u64,
    by_count: FreeByCount,
    short_since: Option<Instant>,
    settled: Option<Settled>,
    /// The count of bytes written when the running settling began.
    settling: Option<u64>,
}

struct Directory {
    path: PathBuf,
    mount: u64,
    modified: Option<SystemTime>,
}

#[derive(Clone, Copy)]
struct Settled {
    at: Instant,
    written: u64,
    headroom: u64,
}

#[derive(Default)]
pub struct Partitions {
    pub list: Vec<Partition>,
    /// Execute directories that cannot be guarded, and why.
    pub problems: Vec<String>,
}

impl Partitions {
    pub fn find(execute: &[PathBuf], settings: &config::Disk) -> Self {
        let mut partitions = Self::default();
        for directory in execute {
            if let Err(error) = partitions.add(directory, settings) {
                partitions.problems.push(format!("{error:#}"));
            }
        }
        partitions
    }

    fn add(&mut self, path: &Path, settings: &config::Disk) -> Result<()> {
        let filesystem = filesystem::holding(path)?;
        let directory =
            Directory { path: path.into(), mount: filesystem::mount_id(path)?, modified: None };
        if let Some(known) =
            self.list.iter_mut().find(|it| it.filesystem.device == filesystem.device)
        {
            known.directories.push(directory);
            return Ok(());
        }
        ensure!(
            self.list.len() < MAX_PARTITIONS,
            "{} is past the limit of {MAX_PARTITIONS} execute partitions",
            path.display()
        );
        let space = filesystem::space(&filesystem)?;
        let reserve = settings.reserve_of(Bytes(space.bytes.total));
        self.list.push(Partition {
            reserve: reserve.with_context(|| path.display().to_string())?,
            filesystem,
            directories: vec![directory],
            cores: 0,
            space,
            counts: PartitionCounts::default(),
            headroom: 0,
            by_count: FreeByCount::default(),
            short_since: None,
            settled: None,
            settling: None,
        });
        Ok(())
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        let identity = |partitions: &Self| -> Vec<_> {
            let directories = partitions.list.iter().flat_map(|it| &it.directories);
            directories.map(|directory| (directory.path.clone(), directory.mount)).collect()
        };
        identity(self) == identity(other) && self.problems == other.problems
    }

    /// `None` for a scratch directory that is missing, or on a volume of its own.
    pub fn holding(&self, scratch: &Path) -> Option<usize> {
        let mount = filesystem::mount_id(scratch).ok()?;
        self.list.iter().position(|it| it.directories.iter().any(|it| it.mount == mount))
    }

    pub fn take_cores(&mut self, slots: &[Provision]) {
        for partition in &mut self.list {
            let is_own =
                |slot: &&Provision| partition.directories.iter().any(|it| it.path == slot.execute);
            partition.cores = slots.iter().filter(is_own).map(|slot| slot.cores).sum();
        }
    }

    /// Whether a scratch directory came or went since the last call.
    pub fn listing_changed(&mut self) -> bool {
        let directories = self.list.iter_mut().flat_map(|partition| &mut partition.directories);
        directories.fold(false, |changed, directory| {
            let modified = fs::metadata(&directory.path).and_then(|it| it.modified()).ok();
            (std::mem::replace(&mut directory.modified, modified) != modified) || changed
        })
    }

    pub fn resources(&self) -> impl Iterator<Item = Resource> {
        self.list.iter().enumerate().flat_map(|(index, partition)| partition.resources(index))
    }
}

impl Partition {
    pub fn resources(&self, index: usize) -> impl Iterator<Item = Resource> + use<> {
        let inodes = (self.space.inodes.total > 0).then_some(Resource::Inodes(index));
        [Resource::Disk(index)].into_iter().chain(inodes)
    }

    /// `counts` must have been read first, so that no write falls between the two.
    pub fn measure(&mut self, counts: PartitionCounts) -> Result<()> {
        let written = counts.written.saturating_sub(self.counts.written);
        self.space = filesystem::space(&self.filesystem)?;
        self.counts = counts;
        self.headroom = match self.filesystem.kind {
            FilesystemKind::Xfs => self.by_count.update(self.space.bytes.free, written),
            _ => self.space.bytes.free,
        };
        Ok(())
    }

    pub fn level(&self, resource: Resource) -> (Level, Reserve) {
        let Space { bytes, inodes } = self.space;
        if let Resource::Inodes(_) = resource {
            (inodes, self.reserve.scaled(bytes.total, inodes.total))
        } else {
            (Level { free: self.headroom, ..bytes }, self.reserve)
        }
    }

    /// For bytes or inodes, whichever ran short first.
    pub fn short_since(&mut self, now: Instant) -> Option<Instant> {
        let levels = [Resource::Disk(0), Resource::Inodes(0)].map(|resource| self.level(resource));
        let is_short = |(level, reserve): &(Level, Reserve)| {
            level.total > 0 && reserve.is_short(level.free, self.short_since.is_some())
        };
        self.short_since = levels.iter().any(is_short).then(|| self.short_since.unwrap_or(now));
        self.short_since
    }

    pub fn is_settled(&self, now: Instant) -> bool {
        self.filesystem.kind == FilesystemKind::Plain
            || self.settled.is_some_and(|it| now - it.at < SETTLED_FOR)
    }

    /// Returns whether the caller should now have the filesystem settle.
    pub fn start_settling(&mut self, is_wanted: bool, now: Instant) -> bool {
        let is_near = self.reserve.is_near(self.space.bytes.free);
        let is_due = match (&self.filesystem.kind, self.settled) {
            (FilesystemKind::Plain, _) => false,
            (_, None) => true,
            (_, Some(last)) if last.written == self.counts.written => {
                (is_wanted || is_near) && now - last.at > SETTLED_FOR / 2
            }
            // A sync takes time, so btrfs starts well before the reserve.
            (FilesystemKind::Btrfs(_), Some(last)) if self.headroom < last.headroom / 2 => true,
            (_, Some(last)) => (is_wanted || is_near) && now - last.at > REST_BETWEEN_SETTLING,
        };
        let starts = is_due && self.settling.is_none();
        if starts {
            self.settling = Some(self.counts.written);
        }
        starts
    }

    /// `written` is the count as of now.
    pub fn take_settling(&mut self, space: Option<Space>, written: u64, now: Instant) {
        let Some(written_before) = self.settling.take() else { return };
        if let Some(space) = space {
            self.headroom = self.headroom.max(space.bytes.free);
            // A write meanwhile may have taken a new loan.
            if written == written_before {
                self.by_count.reset(space.bytes.free);
            }
        }
        self.settled = Some(Settled { at: now, written: written_before, headroom: self.headroom });
    }
}
