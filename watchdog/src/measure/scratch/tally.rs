//! Decides how much of each file that a walk meets would be freed by ending the job.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{CWD, FileType, Mode, OFlags, Statx, openat};
use rustix::io::{Errno, Result};
use watchdog_ebpf::Extent;

use super::clones::SharedRanges;
use super::links::{FileId, Links, NamesMet};
use super::{extents, makers};
use crate::measure::FileRecord;
use crate::model::{Bytes, DiskUse, FilesystemKind, Leftover, Sighting, Text, WalkRequest};

/// Files from this size on are remembered, so that one renamed during the walk counts once.
const NOTABLE: u64 = Bytes::mib(1).0;
/// As many as fit into tables of 2^18 places. Further ones could count twice, and so are left out.
const MOST_REMEMBERED: usize = 229_376;
const MOST_WRITERS: usize = 4096;
const XFS_PREALLOCATED: u32 = 0x2;

// The argument is `struct fsxattr`, whose first word holds the flags.
nix::ioctl_read!(extended_flags, b'X', 31, [u32; 7]);

pub struct Tally<'a> {
    request: &'a WalkRequest,
    record: &'a dyn FileRecord,
    seen: HashSet<FileId>,
    /// For files with several names that the job is not known to have made.
    names_met: NamesMet,
    /// For files that it has made: their size, and how many of their names have not been met.
    names_unmet: HashMap<FileId, (Bytes, u32)>,
    /// The subvolume of each file that was sought.
    sighted_on: HashMap<u64, u32>,
    /// `None` if shared blocks are not looked for, and count in full.
    shared: Option<SharedRanges>,
    /// Without the shared blocks.
    found: DiskUse,
}

impl<'a> Tally<'a> {
    pub fn new(
        request: &'a WalkRequest,
        record: &'a dyn FileRecord,
        looks_for_clones: bool,
    ) -> Self {
        Self {
            request,
            record,
            names_unmet: HashMap::new(),
            seen: HashSet::new(),
            sighted_on: HashMap::new(),
            names_met: NamesMet::default(),
            shared: looks_for_clones.then(SharedRanges::default),
            found: DiskUse::default(),
        }
    }

    /// Whether the figure has grown too large to be given with its clones counted in full.
    pub fn must_look_for_clones(&self) -> bool {
        self.shared.is_none()
            && self.request.clones_matter_above.is_some_and(|line| self.found.bytes > line)
    }

    pub fn found(&self) -> DiskUse {
        // The filesystem does not say whether a file outside has the repeated blocks too. They can
        // be the job's own only as far as it has written that much.
        let repeated = self.shared.as_ref().map_or(0, SharedRanges::repeated_bytes);
        let own = repeated.min(self.request.written.saturating_sub(self.found.bytes));
        let mut found = DiskUse { bytes: self.found.bytes + own, ..self.found.clone() };
        for (&(_, number), &(size, _)) in
            self.names_unmet.iter().filter(|(_, (_, unmet))| *unmet > 0)
        {
            found.stays.add(size, || {
                Some(self.leftover(b"a file that it has linked outside", number, size))
            });
        }
        found
    }

    fn leftover(&self, path: &[u8], number: u64, size: Bytes) -> Leftover {
        // The scratch directory itself will be gone by the time that anyone runs the command.
        let execute = self.request.scratch.parent().unwrap_or(&self.request.scratch);
        Leftover::file(path, number, size, &format!("{execute:?}"))
    }

    /// The scheduler made the scratch directory, but the job's names take all its further blocks.
    pub fn add_growth_of_the_top(&mut self, directory: &Statx) {
        self.found.bytes += (directory.stx_blocks * 512).saturating_sub(4096);
    }

    pub fn note_a_find_outside(&mut self) {
        self.found.inodes_outside += 1;
    }

    /// For a file of the job's own that has no name in the scratch directory.
    pub fn add_outside(
        &mut self,
        file: &Statx,
        path: &[u8],
        handle: impl Fn() -> Result<OwnedFd>,
    ) -> Result<bool> {
        let size = self.count(file, path, handle)?;
        let is_directory = FileType::from_raw_mode(file.stx_mode.into()) == FileType::Directory;
        let leftover = (!is_directory).then(|| self.leftover(path, file.stx_ino, size));
        self.found.stays.add(size, || leftover);
        Ok(true)
    }

    /// `handle` gives an `O_PATH` descriptor. Returns false if the file has been met before.
    pub fn add(
        &mut self,
        file: &Statx,
        name: &[u8],
        handle: impl Fn() -> Result<OwnedFd>,
    ) -> Result<bool> {
        let kind = FileType::from_raw_mode(file.stx_mode.into());
        let (id, blocks) = ((file.stx_dev_minor, file.stx_ino), file.stx_blocks * 512);
        let may_recur = file.stx_nlink != 1 || kind == FileType::Directory || blocks >= NOTABLE;
        if may_recur && self.seen.len() >= MOST_REMEMBERED && !self.seen.contains(&id) {
            return Err(Errno::TOOBIG);
        }
        let is_new = !may_recur || self.seen.insert(id);
        let has_several_names = kind != FileType::Directory && file.stx_nlink > 1;
        let may_be_from_outside = if is_new {
            has_several_names
                && makers::was_made_by_the_job(self.request, self.record, file) != Some(true)
        } else {
            self.names_met.is_following(id)
        };
        let links = Links {
            names: file.stx_nlink,
            changed: (file.stx_ctime.tv_sec, file.stx_ctime.tv_nsec),
        };
        let counts_now = if may_be_from_outside { self.names_met.meet(id, links) } else { is_new };
        if counts_now {
            let size = self.count(file, name, handle)?;
            if has_several_names && !may_be_from_outside {
                self.names_unmet.insert(id, (size, file.stx_nlink));
            }
        }
        if let Some((_, unmet)) = self.names_unmet.get_mut(&id) {
            *unmet = unmet.saturating_sub(1);
        }
        Ok(is_new)
    }

    fn count(
        &mut self,
        file: &Statx,
        name: &[u8],
        handle: impl Fn() -> Result<OwnedFd>,
    ) -> Result<Bytes> {
        let mut size = Bytes(file.stx_blocks * 512);
        if FileType::from_raw_mode(file.stx_mode.into()) == FileType::RegularFile {
            size = Bytes(self.unshared_bytes(file, || open(&handle()?))?);
            self.found.largest.offer(name, size);
        }
        self.found.bytes += size.0;
        self.found.inodes += 1;
        if self.request.tells_writers_apart {
            self.note_its_writer(file, size);
        }
        Ok(size)
    }

    fn note_its_writer(&mut self, file: &Statx, size: Bytes) {
        let Some(writer) = self.record.last_writer_of(self.request.device, file.stx_ino) else {
            return;
        };
        let writers = &mut self.found.by_writer;
        if writers.len() < MOST_WRITERS || writers.contains_key(&writer) {
            let written = writers.entry(writer).or_default();
            written.bytes += size.0;
            written.inodes += 1;
        }
    }

    /// `None` unless XFS has lent the file blocks past its end.
    fn size_without_a_loan(&self, file: &Statx, open: impl Fn() -> Result<OwnedFd>) -> Option<u64> {
        let needed = file.stx_size.next_multiple_of(4096);
        let may_be_on_loan =
            self.request.filesystem == FilesystemKind::Xfs && file.stx_blocks * 512 > needed;
        (may_be_on_loan && !open().is_ok_and(|opened| was_preallocated(&opened))).then_some(needed)
    }

    /// Notes what the file has, if a held call would fill it. A later sighting replaces an earlier.
    pub fn sight(&mut self, file: &Statx, open: impl Fn() -> Result<OwnedFd>) {
        if !self.request.sought.contains(&file.stx_ino) {
            return;
        }
        let end = self.size_without_a_loan(file, &open);
        let copies_on_write = matches!(self.request.filesystem, FilesystemKind::Btrfs(_));
        let blocks = |file| extents::blocks(&file, end.unwrap_or(u64::MAX), copies_on_write);
        let on_disk = end.unwrap_or(file.stx_blocks * 512);
        let sighting = Sighting {
            extent: Extent { size: file.stx_size, on_disk, cached: 0 },
            blocks: open().ok().and_then(blocks),
        };
        let first_seen_on = *self.sighted_on.entry(file.stx_ino).or_insert(file.stx_dev_minor);
        let earlier = self.found.sighted.get(&file.stx_ino);
        let is_the_only_one = first_seen_on == file.stx_dev_minor && earlier != Some(&None);
        self.found.sighted.insert(file.stx_ino, is_the_only_one.then_some(sighting));
    }

    pub fn note_the_last_written(&mut self, path: &[u8]) {
        self.found.last_written = Some(Text::new(path));
    }

    fn unshared_bytes(&mut self, file: &Statx, open: impl Fn() -> Result<OwnedFd>) -> Result<u64> {
        let bytes = self.size_without_a_loan(file, &open).unwrap_or(file.stx_blocks * 512);
        self.sight(file, &open);
        match &mut self.shared {
            Some(shared) if bytes > 0 => Ok(bytes.saturating_sub(shared.add_file(&open()?)?)),
            _ => Ok(bytes),
        }
    }
}

pub fn open(handle: &OwnedFd) -> Result<OwnedFd> {
    // The name may have become a FIFO or a device since it was looked at.
    if FileType::from_raw_mode(rustix::fs::fstat(handle)?.st_mode) != FileType::RegularFile {
        return Err(Errno::NOENT);
    }
    let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
    openat(CWD, path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
}

/// Whether the job asked XFS for the space past the file's end.
fn was_preallocated(file: &OwnedFd) -> bool {
    let mut attributes = [0; 7];
    // SAFETY: the descriptor is open, and the buffer has the size of `struct fsxattr`.
    let answer = unsafe { extended_flags(file.as_raw_fd(), &mut attributes) };
    answer.is_ok() && attributes[0] & XFS_PREALLOCATED != 0
}
