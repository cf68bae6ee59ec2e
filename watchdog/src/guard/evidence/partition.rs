//! The execute partitions, and the best current figure for the room on each.

use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use watchdog_ebpf::{MAX_PARTITIONS, PartitionCounts};

use super::elimination::{Interval, Losses};
use super::trial::Trial;
use super::xfs_loans::FreeByCount;
use crate::config;
use crate::guard::tuning::{FRESH_FOR, XFS_SETTLINGS_TO_AGREE};
use crate::model::{
    Bytes, ExecuteDirectory, Filesystem, FilesystemKind, Level, MountId, Provision, Reserve,
    Resource, Space,
};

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
    /// Whether the probes count every way to take space.
    is_all_counted: bool,
    pub settled: Option<Settled>,
    /// The count of bytes written when the running settling began.
    pub settling: Option<u64>,
    /// How many settlings in a row have found less room than the counts, and were not believed.
    doubted_settlings: u32,
    huge_calls: HugeCalls,
    pub losses: Losses,
    /// One at a time, as each job's writes would blur the other's.
    pub trial: Option<Trial>,
}

/// The most that huge calls have had reserved at once.
#[derive(Default)]
struct HugeCalls {
    now: u64,
    since_settling_began: u64,
    before_the_running_settling: u64,
}

struct Directory {
    path: PathBuf,
    mount: MountId,
    modified: Option<SystemTime>,
}

#[derive(Clone, Copy)]
pub struct Settled {
    pub at: Instant,
    pub written: u64,
    pub headroom: u64,
}

#[derive(Default)]
pub struct Partitions {
    pub list: Vec<Partition>,
    /// Execute directories that cannot be guarded, and why.
    pub problems: Vec<String>,
}

impl Partitions {
    pub fn of(execute: Vec<Result<ExecuteDirectory, String>>, settings: &config::Disk) -> Self {
        let mut partitions = Self::default();
        for directory in execute {
            let outcome = directory.and_then(|directory| {
                partitions.add(directory, settings).map_err(|error| format!("{error:#}"))
            });
            partitions.problems.extend(outcome.err());
        }
        partitions
    }

    fn add(&mut self, found: ExecuteDirectory, settings: &config::Disk) -> Result<()> {
        let ExecuteDirectory { mount, filesystem, space } = found;
        let path = filesystem.path.clone();
        let directory = Directory { path: path.clone(), mount, modified: None };
        let is_same = |known: &&mut Partition| known.filesystem.device == filesystem.device;
        if let Some(known) = self.list.iter_mut().find(is_same) {
            known.directories.push(directory);
            return Ok(());
        }
        ensure!(
            self.list.len() < MAX_PARTITIONS,
            "{} is past the limit of {MAX_PARTITIONS} execute partitions",
            path.display()
        );
        let reserve = settings.reserve_of(Bytes(space.bytes.total), 0);
        self.list.push(Partition {
            reserve: reserve.with_context(|| path.display().to_string())?,
            filesystem,
            directories: vec![directory],
            cores: 0,
            space,
            counts: PartitionCounts::default(),
            headroom: 0,
            by_count: FreeByCount::default(),
            is_all_counted: true,
            settled: None,
            settling: None,
            doubted_settlings: 0,
            huge_calls: HugeCalls::default(),
            losses: Losses::default(),
            trial: None,
        });
        Ok(())
    }

    fn directories(&self) -> impl Iterator<Item = &Directory> {
        self.list.iter().flat_map(|partition| &partition.directories)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        fn identity(directory: &Directory) -> (&PathBuf, MountId) {
            (&directory.path, directory.mount)
        }
        self.directories().map(identity).eq(other.directories().map(identity))
            && self.problems == other.problems
    }

    /// From a later survey of the same partitions.
    pub fn take_the_images_of(&mut self, later: Self) {
        for (known, found) in self.list.iter_mut().zip(later.list) {
            let earlier = std::mem::replace(&mut known.filesystem.images, found.filesystem.images);
            for image in &mut known.filesystem.images {
                let same =
                    earlier.iter().find(|it| (it.device, &it.file) == (image.device, &image.file));
                image.overhead = same.map_or(image.overhead, |it| it.overhead.min(image.overhead));
            }
        }
    }

    pub fn require_room_for_the_reserves(&self, settings: &config::Disk) -> Result<()> {
        let mut sizes = self.list.iter().map(|partition| Bytes(partition.space.bytes.total));
        sizes.try_for_each(|size| settings.reserve_of(size, 0).map(drop))
    }

    /// The index of the partition that has an execute directory on that mount.
    pub fn on(&self, mount: MountId) -> Option<usize> {
        let is_on_it = |directory: &Directory| directory.mount == mount;
        self.list.iter().position(|partition| partition.directories.iter().any(is_on_it))
    }

    pub fn filesystems(&self) -> Vec<Filesystem> {
        self.list.iter().map(|partition| partition.filesystem.clone()).collect()
    }

    pub fn execute_directories(&self) -> Vec<PathBuf> {
        self.directories().map(|directory| directory.path.clone()).collect()
    }

    /// Unless the list `is_whole`, it takes no core away.
    pub fn take_cores(&mut self, slots: &[Provision], is_whole: bool) {
        for partition in &mut self.list {
            let is_own = |slot: &&Provision| {
                partition.directories.iter().any(|directory| directory.path == slot.execute)
            };
            let cores = slots.iter().filter(is_own).map(|slot| slot.cores).sum();
            partition.cores = if is_whole { cores } else { partition.cores.max(cores) };
        }
    }

    /// Takes a time for each execute directory. Returns whether a scratch directory came or went.
    pub fn take_modification_times(&mut self, times: &[Option<SystemTime>]) -> bool {
        let directories = self.list.iter_mut().flat_map(|partition| &mut partition.directories);
        let mut has_changed = false;
        for (directory, &modified) in directories.zip(times) {
            has_changed |= directory.modified != modified;
            directory.modified = modified;
        }
        has_changed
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

    /// Unless all is counted, only a settling tells use from a loan, and only a tight partition is
    /// settled.
    pub fn take_reading(&mut self, space: Space, counts: PartitionCounts, is_all_counted: bool) {
        let written = counts.written.saturating_sub(self.counts.written);
        (self.space, self.counts, self.is_all_counted) = (space, counts, is_all_counted);
        if !is_all_counted && !self.looks_tight() {
            self.by_count.reset(space.bytes.free, self.huge_calls.now);
        }
        self.headroom = match self.filesystem.kind {
            FilesystemKind::Xfs => {
                self.by_count.update(space.bytes.free, written, self.huge_calls.now)
            }
            _ => self.space.bytes.free,
        };
    }

    /// For each step.
    pub fn follow_its_losses(&mut self, now: Instant) -> Interval {
        let used = self.space.bytes.total.saturating_sub(self.headroom);
        // A commit counts the new copy of each block of metadata before it lets go of the old one.
        if matches!(self.filesystem.kind, FilesystemKind::Btrfs(_)) && self.settling.is_some() {
            self.losses.follow_warily(used, self.counts.written, now)
        } else {
            self.losses.follow(used, self.counts.written, now)
        }
    }

    pub fn follow_its_size(&mut self, settings: &config::Disk, cpus: u32) {
        let total = Bytes(self.space.bytes.total);
        self.reserve = settings.reserve_of(total, cpus).unwrap_or(Reserve(total.0 / 2));
    }

    pub fn level(&self, resource: Resource) -> (Level, Reserve) {
        let Space { bytes, inodes } = self.space;
        if let Resource::Inodes(_) = resource {
            (inodes, self.reserve.scaled(bytes.total, inodes.total))
        } else {
            (Level { free: self.headroom, ..bytes }, self.reserve)
        }
    }

    pub fn take_calls_under_way(&mut self, reserved: u64) {
        let HugeCalls { now, since_settling_began, .. } = &mut self.huge_calls;
        (*now, *since_settling_began) = (reserved, reserved.max(*since_settling_began));
    }

    /// What huge calls may take that the headroom does not show. On btrfs, no figure shows a call's
    /// effect truly until a sync that began after it has ended.
    pub fn unmeasured_calls(&self) -> u64 {
        let HugeCalls { now, since_settling_began, before_the_running_settling } = self.huge_calls;
        match self.filesystem.kind {
            FilesystemKind::Btrfs(_) => since_settling_began.max(before_the_running_settling),
            _ => now,
        }
    }

    pub fn is_settled(&self, now: Instant) -> bool {
        let last = self.settled.filter(|last| now - last.at < FRESH_FOR);
        let has_room = |headroom| headroom >= self.reserve.recovered();
        match self.filesystem.kind {
            FilesystemKind::Plain => true,
            FilesystemKind::Xfs => last.is_some(),
            // It sets space aside even for a write into preallocated blocks, until writeback.
            FilesystemKind::Btrfs(_) => {
                last.is_some_and(|last| has_room(self.headroom) || !has_room(last.headroom))
            }
        }
    }

    pub fn has_settled_since(&self, then: Instant) -> bool {
        self.filesystem.kind == FilesystemKind::Plain
            || self.settled.is_some_and(|last| last.at > then)
    }

    pub fn may_have_been_written_since(&self, last: Settled) -> bool {
        !self.is_all_counted || last.written != self.counts.written
    }

    /// By the filesystem's own figure, in which XFS's loans count as used.
    pub fn looks_tight(&self) -> bool {
        self.reserve.is_near(self.space.bytes.free)
    }

    pub fn start_settling(&mut self) -> Filesystem {
        self.settling = Some(self.counts.written);
        let calls = &mut self.huge_calls;
        calls.before_the_running_settling =
            std::mem::replace(&mut calls.since_settling_began, calls.now);
        self.filesystem.clone()
    }

    /// `written` is the count as of now.
    pub fn take_settling(&mut self, space: Option<Space>, written: u64, now: Instant) {
        let Some(written_before) = self.settling.take() else { return };
        self.huge_calls.before_the_running_settling = 0;
        let doubted_before = std::mem::take(&mut self.doubted_settlings);
        if let Some(space) = space {
            self.headroom = self.headroom.max(space.bytes.free);
            // A write meanwhile may have taken a new loan. A count with gaps is still worse.
            if written == written_before || !self.is_all_counted {
                if self.may_show_a_new_loan(space) && doubted_before + 1 < XFS_SETTLINGS_TO_AGREE {
                    self.doubted_settlings = doubted_before + 1;
                    return;
                }
                self.by_count.reset(space.bytes.free, self.huge_calls.since_settling_began);
            }
        }
        self.settled = Some(Settled { at: now, written: written_before, headroom: self.headroom });
    }

    /// Counts come in batches, so a small write can take a loan during a settling that seems quiet.
    fn may_show_a_new_loan(&self, settled: Space) -> bool {
        self.filesystem.kind == FilesystemKind::Xfs
            && self.is_all_counted
            && self.by_count.is_well_above(settled.bytes.free)
    }

    pub fn doubts_its_last_settling(&self) -> bool {
        self.doubted_settlings > 0
    }
}

#[cfg(test)]
mod tests;
