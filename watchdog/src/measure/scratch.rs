//! Adds up a job's scratch directory, trusting nothing in it.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{CStr, CString};
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags, Statx, StatxFlags, openat, openat2,
    statx,
};
use rustix::io::Errno;
use tracing::debug;
use watchdog_ebpf::Extent;

use crate::measure::cgroup::CgroupFiles;
use crate::model::{Bytes, Cgroup, DiskUse, FilesystemKind, WalkReport, WalkRequest};

const REPORT_EVERY: Duration = Duration::from_secs(1);
/// Files from this size on are remembered, so that one renamed during the walk counts once.
const NOTABLE: u64 = Bytes::mib(1).0;
const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// Never asks a FUSE server, which a paused job may be.
const CACHED: AtFlags = AtFlags::STATX_DONT_SYNC.union(AtFlags::NO_AUTOMOUNT);
const WANTED: StatxFlags = StatxFlags::BASIC_STATS.union(StatxFlags::MNT_ID);
const XFS_PREALLOCATED: u32 = 0x2;

// The argument is `struct fsxattr`, whose first word holds the flags.
nix::ioctl_read!(extended_flags, b'X', 31, [u32; 7]);

struct Walk<'a> {
    sought: &'a BTreeSet<u64>,
    root: Statx,
    lends_space: bool,
    seen: HashSet<(u32, u64)>,
    found: DiskUse,
    /// Why something that may be the job's was left out.
    omission: Option<Errno>,
}

/// Calls `report` every second, and gives up when that returns false.
pub fn walk(request: &WalkRequest, report: impl FnMut(&DiskUse) -> bool) -> WalkReport {
    let path = &request.scratch;
    let opened = openat(CWD, path, DIRECTORY, Mode::empty())
        .and_then(|top| Ok((statx(&top, c"", AtFlags::EMPTY_PATH, WANTED)?, top)));
    let Ok((root, top)) = opened.inspect_err(|error| debug!(?path, "no walk: {error}")) else {
        return WalkReport::Failed;
    };
    let mut walk = Walk {
        sought: &request.sought,
        root,
        lends_space: request.filesystem == FilesystemKind::Xfs,
        seen: HashSet::new(),
        found: DiskUse::default(),
        omission: None,
    };
    for pid in request.cgroups.iter().flat_map(Cgroup::processes) {
        walk.add_deleted_files(pid);
    }
    walk.add_tree(top, report);
    match walk.omission {
        None => WalkReport::Complete(walk.found),
        Some(error) => {
            debug!(?path, "the walk was cut short: {error}");
            WalkReport::CutShort(walk.found)
        }
    }
}

impl Walk<'_> {
    fn add_tree(&mut self, top: OwnedFd, mut report: impl FnMut(&DiskUse) -> bool) {
        // A directory stays open only while it has children pending, so depth costs no descriptors.
        let mut pending: Vec<(Rc<OwnedFd>, CString)> = vec![(Rc::new(top), c".".into())];
        let mut reported = Instant::now();
        while let Some((parent, name)) = pending.pop() {
            let confined = ResolveFlags::NO_XDEV | ResolveFlags::NO_SYMLINKS;
            let opened = openat2(parent, name, DIRECTORY, Mode::empty(), confined)
                .and_then(|directory| Ok((Dir::read_from(&directory)?, Rc::new(directory))));
            let Some((entries, directory)) = self.unless_omitted(opened) else { continue };
            for entry in entries {
                let Some(entry) = self.unless_omitted(entry) else { break };
                if self.add_entry(&directory, entry.file_name()) == Some(FileType::Directory) {
                    pending.push((directory.clone(), entry.file_name().into()));
                }
                if reported.elapsed() >= REPORT_EVERY {
                    reported = Instant::now();
                    if !report(&self.found) {
                        self.omission = Some(Errno::CANCELED);
                        return;
                    }
                }
            }
        }
    }

    /// An entry that the job has just removed or replaced is no omission.
    fn unless_omitted<T>(&mut self, result: rustix::io::Result<T>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV) => {}
            Err(error) => self.omission = Some(error),
        }
        None
    }

    /// Gives the entry's type, if it was counted.
    fn add_entry(&mut self, directory: &OwnedFd, name: &CStr) -> Option<FileType> {
        if name == c"." || name == c".." {
            return None;
        }
        let file = match statx(directory, name, CACHED | AtFlags::SYMLINK_NOFOLLOW, WANTED) {
            // These are the answers of a user's FUSE mount, which takes nothing of the partition.
            Err(Errno::ACCESS | Errno::NOTCONN) => return None,
            other => self.unless_omitted(other)?,
        };
        if file.stx_mnt_id != self.root.stx_mnt_id {
            return None;
        }
        let handle = || {
            openat(
                directory,
                name,
                OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                Mode::empty(),
            )
        };
        self.add(&file, name.to_bytes(), handle)
    }

    /// Files that have no name left, but that the process has open or mapped.
    fn add_deleted_files(&mut self, pid: i32) {
        let listings = ["fd", "map_files"].map(|part| fs::read_dir(format!("/proc/{pid}/{part}")));
        for link in listings.into_iter().flatten().flatten().flatten().map(|entry| entry.path()) {
            let Ok(file) = statx(CWD, &link, CACHED, WANTED) else { continue };
            let device = |file: &Statx| (file.stx_dev_major, file.stx_dev_minor);
            // The owner tells the job's own files from a shared one that it merely reads.
            let is_own = file.stx_uid == self.root.stx_uid && device(&file) == device(&self.root);
            if file.stx_nlink == 0 && is_own {
                let path = fs::read_link(&link).unwrap_or_default();
                let handle = || openat(CWD, &link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
                self.add(&file, path.file_name().unwrap_or_default().as_bytes(), handle);
            }
        }
    }

    fn add(
        &mut self,
        file: &Statx,
        name: &[u8],
        handle: impl FnOnce() -> rustix::io::Result<OwnedFd>,
    ) -> Option<FileType> {
        let kind = FileType::from_raw_mode(file.stx_mode.into());
        let mut bytes = file.stx_blocks * 512;
        let may_recur = file.stx_nlink != 1 || kind == FileType::Directory || bytes >= NOTABLE;
        // Each btrfs subvolume numbers its inodes anew, under a minor device number of its own.
        if may_recur && !self.seen.insert((file.stx_dev_minor, file.stx_ino)) {
            return None;
        }
        let needed = file.stx_size.next_multiple_of(4096);
        if self.lends_space && kind == FileType::RegularFile && bytes > needed {
            let is_on_purpose = handle().and_then(|handle| was_preallocated(&handle)) == Ok(true);
            bytes = if is_on_purpose { bytes } else { needed };
        }
        self.found.bytes += bytes;
        self.found.inodes += 1;
        if kind == FileType::RegularFile {
            self.found.largest.offer(name, Bytes(bytes));
            if self.sought.contains(&file.stx_ino) {
                let extent = Extent { size: file.stx_size, on_disk: bytes, cached: 0 };
                let sighting = self.found.sighted.entry(file.stx_ino);
                sighting.and_modify(|seen| *seen = None).or_insert(Some(extent));
            }
        }
        Some(kind)
    }
}

/// Whether the job asked XFS for the space past the file's end.
fn was_preallocated(handle: &OwnedFd) -> rustix::io::Result<bool> {
    // The name may have become a FIFO or a device since it was looked at.
    if FileType::from_raw_mode(rustix::fs::fstat(handle)?.st_mode) != FileType::RegularFile {
        return Ok(false);
    }
    let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
    let file = openat(CWD, path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
    let mut attributes = [0; 7];
    // SAFETY: the descriptor is open, and the buffer has the size of `struct fsxattr`.
    let answer = unsafe { extended_flags(file.as_raw_fd(), &mut attributes) };
    Ok(answer.is_ok() && attributes[0] & XFS_PREALLOCATED != 0)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use std::path::Path;

    use super::*;
    use crate::model::{JobKey, WalkId};

    const MIB: usize = 1 << 20;

    fn report_on(scratch: &Path) -> WalkReport {
        let request = WalkRequest {
            id: WalkId { job: JobKey(1), serial: 1 },
            scratch: scratch.into(),
            filesystem: FilesystemKind::Plain,
            cgroups: Vec::new(),
            sought: BTreeSet::new(),
        };
        walk(&request, |_| true)
    }

    fn use_of(scratch: &Path) -> DiskUse {
        let WalkReport::Complete(found) = report_on(scratch) else { panic!("it is not complete") };
        found
    }

    #[test]
    fn hard_links_count_once_and_holes_not_at_all() {
        let scratch = tempfile::tempdir().unwrap();
        let path = |name: &str| scratch.path().join(name);
        fs::create_dir(path("below")).unwrap();
        fs::write(path("below/da\"ta\n"), vec![1; 2 * MIB]).unwrap();
        fs::hard_link(path("below/da\"ta\n"), path("below/da\\ta\t")).unwrap();
        fs::File::create(path("sparse")).unwrap().set_len(1 << 33).unwrap();
        let found = use_of(scratch.path());
        assert_eq!((found.bytes as usize / MIB, found.inodes), (2, 3));
        assert_eq!(found.largest.first().unwrap().name.to_string(), "da?ta?");
    }

    #[test]
    fn symlinks_and_fifos_are_neither_followed_nor_opened() {
        let (scratch, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(elsewhere.path().join("data"), vec![1; MIB]).unwrap();
        symlink(elsewhere.path(), scratch.path().join("out")).unwrap();
        symlink("loop", scratch.path().join("loop")).unwrap();
        nix::unistd::mkfifo(&scratch.path().join("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        let found = use_of(scratch.path());
        assert_eq!((found.bytes as usize / MIB, found.inodes), (0, 3));
        let out = scratch.path().join("out");
        assert!(matches!(report_on(&out), WalkReport::Failed));
    }

    #[test]
    fn a_tree_deeper_than_any_path_is_walked_to_its_end() {
        let scratch = tempfile::tempdir().unwrap();
        let mut directory = openat(CWD, scratch.path(), DIRECTORY, Mode::empty()).unwrap();
        let name = "d".repeat(100);
        for _ in 0..300 {
            rustix::fs::mkdirat(&directory, &name, Mode::RWXU).unwrap();
            directory = openat(&directory, &name, DIRECTORY, Mode::empty()).unwrap();
        }
        assert_eq!(use_of(scratch.path()).inodes, 300);
    }
}
