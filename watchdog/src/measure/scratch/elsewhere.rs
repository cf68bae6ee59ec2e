//! The job's files that no name in its scratch directory leads to.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, Statx, openat, statx};
use rustix::io::Errno;
use tracing::debug;

use super::handles::Opener;
use super::{CACHED, WANTED, Walk, makers};

impl Walk<'_> {
    /// Files that have no name left, but that the process has open or mapped.
    pub(super) fn add_deleted_files(&mut self, pid: i32) {
        let listings = ["fd", "map_files"].map(|part| fs::read_dir(format!("/proc/{pid}/{part}")));
        for link in listings.into_iter().flatten().flatten().flatten().map(|entry| entry.path()) {
            let Ok(file) = statx(CWD, &link, CACHED, WANTED) else { continue };
            let device = |file: &Statx| (file.stx_dev_major, file.stx_dev_minor);
            if file.stx_nlink == 0 && device(&file) == device(&self.root) && self.is_own(&file, pid)
            {
                self.unmet.remove(&file.stx_ino);
                let path = fs::read_link(&link).unwrap_or_default();
                let handle = || openat(CWD, &link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
                let added =
                    self.tally.add(&file, path.file_name().unwrap_or_default().as_bytes(), handle);
                self.unless_omitted(added);
            }
        }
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
        let path_of = |file: &OwnedFd| {
            fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default()
        };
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
            if makers::is_older_than_the_job(self.request, &file) {
                continue;
            }
            self.tally.note_a_find_outside();
            let path = path_of(&handle);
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
