//! Huge calls that the kernel refuses before its permission check, each followed by a small write.

use std::io::{IoSlice, Write};
use std::os::fd::AsRawFd;

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::libc;
use nix::sys::uio::writev;

use crate::disk::{LOG, create};

const UNKNOWN_MODE: FallocateFlags = FallocateFlags::from_bits_retain(1 << 20);
const TOO_MANY_SEGMENTS: usize = 1025;

pub fn carry_on_after_each() -> Result<()> {
    let (file, block) = (create(LOG)?, vec![0_u8; 2 << 20]);
    let carry_on = |answer: Option<Errno>, expected| {
        ensure!(answer == Some(expected), "the answer was {answer:?}, not {expected}");
        Ok((&file).write_all(b"x")?)
    };
    carry_on(fallocate(&file, UNKNOWN_MODE, 0, 4 << 30).err(), Errno::EOPNOTSUPP)?;
    carry_on(writev(&file, &[IoSlice::new(&block); TOO_MANY_SEGMENTS]).err(), Errno::EINVAL)?;
    // SAFETY: the kernel reads nothing. This is the length that a failed `read` hands on.
    let written = unsafe { libc::write(file.as_raw_fd(), block.as_ptr().cast(), usize::MAX) };
    carry_on(Errno::result(written).err(), Errno::EFAULT)
}
