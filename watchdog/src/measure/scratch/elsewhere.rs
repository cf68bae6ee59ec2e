//! The job's files that no name in its scratch directory leads to.
//!
//! A walk opens by its handle each file that the job made, that nobody else has written to, and that it
//! has not met in the scratch directory. So no mount, name or deletion hides one.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use procfs::process::{MountInfo, Process};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Statx, openat, statx};
use rustix::io::Errno;
use tracing::debug;

use super::{CACHED, WANTED, Walk, makers, tally};
use crate::measure::FileRecord;
use crate::measure::filesystem::device_of;
use crate::measure::handles::{Opener, path_of};
use crate::model::{CgroupId, FilesystemKind, MadeFile, OutsideLook, WalkRequest};

/// The generations of those that the job made and nobody else has written to, by inode number.
pub(super) fn own_files(
    request: &WalkRequest,
    look: &OutsideLook,
    record: &dyn FileRecord,
) -> rustix::io::Result<HashMap<u64, u32>> {
    let read = || record.files_made_by(&look.makers).inspect_err(|error| debug!("{error}")).ok();
    let found = look.found.get_or_init(read).as_ref().ok_or(Errno::IO)?;
    let is_the_job = |id: CgroupId| request.cgroups.iter().any(|cgroup| cgroup.id == id);
    let is_own = |file: &&MadeFile| {
        file.device == request.device
            && is_the_job(file.maker)
            && file.other_writer.is_none_or(is_the_job)
    };
    Ok(found.iter().filter(is_own).map(|file| (file.number, file.generation)).collect())
}

/// Their links. Going through all of `map_files` would take longer than the rest of a small walk.
fn deleted_mappings(pid: i32) -> impl Iterator<Item = PathBuf> {
    let maps = File::open(format!("/proc/{pid}/maps")).map(BufReader::new);
    let lines = maps.into_iter().flat_map(|maps| maps.split(b'\n').map_while(Result::ok));
    lines.filter(|line| line.ends_with(b" (deleted)")).filter_map(move |line| {
        let line = String::from_utf8_lossy(&line);
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).ok());
        Some(format!("/proc/{pid}/map_files/{:x}-{:x}", start?, end?).into())
    })
}

/// Writeback can keep a deleted file's inode for seconds after its last close. Whoever has such a file
/// open also keeps its last name, so one that a handle opens with no name is held by nobody.
fn is_being_freed(file: &Statx, path: &Path) -> bool {
    file.stx_nlink == 0 && path == Path::new("/")
}

impl Walk<'_> {
    /// Goes through the files that the process has open, and the deleted ones that it has mapped.
    pub(super) fn add_open_files(&mut self, pid: i32) {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        for link in descriptors.map(|entry| entry.path()).chain(deleted_mappings(pid)) {
            let Ok(file) = statx(CWD, &link, CACHED, WANTED) else { continue };
            let device = |file: &Statx| (file.stx_dev_major, file.stx_dev_minor);
            let is_in_the_same_volume = device(&file) == device(&self.root);
            if !is_in_the_same_volume && !self.is_in_another_subvolume(&file, pid) {
                continue;
            }
            let path = || fs::read_link(&link).unwrap_or_default();
            let handle = || openat(CWD, &link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
            // A link has the permissions with which its file was opened.
            let is_open_to_write =
                || fs::symlink_metadata(&link).is_ok_and(|it| it.mode() & 0o200 != 0);
            let written = (file.stx_mtime.tv_sec, file.stx_mtime.tv_nsec);
            if written > self.last_write && is_open_to_write() {
                self.last_write = written;
                self.tally.note_the_last_written(path().as_os_str().as_bytes());
            }
            if file.stx_nlink == 0 && is_in_the_same_volume && self.is_own(&file, pid) {
                self.unmet.remove(&file.stx_ino);
                let added = self.tally.add(
                    &file,
                    path().file_name().unwrap_or_default().as_bytes(),
                    handle,
                );
                self.unless_omitted(added);
            } else {
                self.tally.sight(&file, || tally::open(&handle()?));
            }
        }
    }

    /// Each btrfs subvolume has a device number of its own.
    fn is_in_another_subvolume(&self, file: &Statx, pid: i32) -> bool {
        let is_its_mount = |mount: MountInfo| {
            mount.mnt_id as u64 == file.stx_mnt_id
                && device_of(&mount).is_ok_and(|device| device == self.request.device)
        };
        matches!(self.request.filesystem, FilesystemKind::Btrfs(_))
            && FileType::from_raw_mode(file.stx_mode.into()) == FileType::RegularFile
            && file.stx_dev_major == 0
            && Process::new(pid)
                .and_then(|it| it.mountinfo())
                .into_iter()
                .flatten()
                .any(is_its_mount)
    }

    /// Tells the job's own file from a shared one that it merely reads. Where the record does not
    /// know, the owner decides.
    fn is_own(&self, file: &Statx, pid: i32) -> bool {
        makers::was_made_by_the_job(self.request, self.record, file).unwrap_or_else(|| {
            let process = fs::metadata(format!("/proc/{pid}"));
            file.stx_uid == self.root.stx_uid || process.is_ok_and(|it| it.uid() == file.stx_uid)
        })
    }

    /// These are outside the scratch directory, or deleted and reached through another mount.
    pub(super) fn add_unmet_files(&mut self, top: &OwnedFd) {
        let Some(opener) = Opener::on(top) else { return };
        let scratch = path_of(top);
        for (number, generation) in std::mem::take(&mut self.unmet) {
            let found = opener.open(number, generation).and_then(|handle| {
                Ok((statx(&handle, c"", CACHED | AtFlags::EMPTY_PATH, WANTED)?, handle))
            });
            if matches!(found, Err(Errno::PERM)) {
                return debug!(
                    "files outside a scratch directory take CAP_DAC_READ_SEARCH to open"
                );
            }
            let Some((file, handle)) = self.unless_omitted(found) else { continue };
            let path = path_of(&handle);
            if makers::is_older_than_the_job(self.request, &file) || is_being_freed(&file, &path) {
                continue;
            }
            self.tally.note_a_find_outside();
            let (name, handle) =
                (path.as_os_str().as_bytes(), || rustix::io::fcntl_dupfd_cloexec(&handle, 0));
            // A file that was moved during the walk can still be inside.
            let added = if file.stx_nlink == 0 || path.starts_with(&scratch) {
                self.tally.add(&file, name, handle)
            } else {
                self.tally.add_outside(&file, name, handle)
            };
            self.unless_omitted(added);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;

    use rustix::mm::{MapFlags, ProtFlags, mmap};

    use super::*;

    #[test]
    fn a_mapped_file_is_found_once_it_is_deleted() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(OsStr::from_bytes(b"a-b \n\xff"));
        let file = File::create_new(&path).unwrap();
        // The list pads so low an address with zeros, and the link's name does not.
        let low = std::ptr::without_provenance_mut(0x10_0000);
        // SAFETY: the address is only a hint, and nothing touches the mapping.
        unsafe { mmap(low, 4096, ProtFlags::READ, MapFlags::SHARED, &file, 0) }.unwrap();
        let is_found = || {
            let mut targets = deleted_mappings(std::process::id() as i32).flat_map(fs::read_link);
            targets.any(|target| target.starts_with(directory.path()))
        };
        assert!(!is_found());
        fs::remove_file(&path).unwrap();
        assert!(is_found());
    }
}
