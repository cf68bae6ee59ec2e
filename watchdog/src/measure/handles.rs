//! Opens a file by its inode number and generation, wherever on the partition it is, named or not.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::PathBuf;

use nix::libc;
use rustix::io::{Errno, Result};

const MOST_BYTES: usize = 20;

/// `struct file_handle`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Handle {
    length: u32,
    kind: i32,
    bytes: [u8; MOST_BYTES],
}

pub struct Opener<'a> {
    directory: &'a OwnedFd,
    /// That directory's own, which shows how its filesystem writes them.
    sample: Handle,
}

/// Empty if it cannot be read.
pub fn path_of(file: &OwnedFd) -> PathBuf {
    std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default()
}

fn last_error() -> Errno {
    Errno::from_raw_os_error(nix::errno::Errno::last_raw())
}

impl<'a> Opener<'a> {
    /// `None` on a filesystem whose handles are not known here.
    pub fn on(directory: &'a OwnedFd) -> Option<Self> {
        let mut sample = Handle { length: MOST_BYTES as u32, kind: 0, bytes: [0; MOST_BYTES] };
        let (descriptor, mut mount) = (directory.as_raw_fd(), 0_i32);
        // SAFETY: the handle has as much room as its length says, and the path ends in NUL.
        let result = unsafe {
            let (path, flags) = (c"".as_ptr(), libc::AT_EMPTY_PATH);
            libc::syscall(
                libc::SYS_name_to_handle_at,
                descriptor,
                path,
                &raw mut sample,
                &raw mut mount,
                flags,
            )
        };
        (result == 0 && sample.of_file(0, 0).is_some()).then_some(Self { directory, sample })
    }

    /// Gives an `O_PATH` descriptor, or `NOENT` for a file that is gone.
    pub fn open(&self, number: u64, generation: u32) -> Result<OwnedFd> {
        let handle = self.sample.of_file(number, generation).ok_or(Errno::NOENT)?;
        let (directory, flags) = (self.directory.as_raw_fd(), libc::O_PATH | libc::O_CLOEXEC);
        // SAFETY: the kernel reads no more of the handle than its length says.
        match unsafe {
            libc::syscall(libc::SYS_open_by_handle_at, directory, &raw const handle, flags)
        } {
            ..0 if last_error() == Errno::STALE => Err(Errno::NOENT),
            ..0 => Err(last_error()),
            // SAFETY: the descriptor is new, so nothing else owns it.
            descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }),
        }
    }
}

impl Handle {
    fn of_file(mut self, number: u64, generation: u32) -> Option<Self> {
        let (number, generation) = (number.to_le_bytes(), generation.to_le_bytes());
        let parts: [&[u8]; 3] = match (self.kind, self.length) {
            // ext4, and XFS with small inode numbers.
            (0x01, 8) => [&number[..4], &generation, &[]],
            // XFS.
            (0x81, 12) => [&number, &generation, &[]],
            // btrfs. The subvolume is taken to be the scratch directory's.
            (0x4d, 20) => [&number, &self.bytes[8..16], &generation],
            _ => return None,
        };
        let bytes = parts.concat();
        self.bytes[..bytes.len()].copy_from_slice(&bytes);
        Some(self)
    }
}
