//! Huge calls that the kernel refuses before its permission check, each followed by a small write.

use std::fs::File;
use std::io::{IoSlice, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;

use anyhow::{Result, ensure};
use io_uring::{IoUring, opcode, types};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::libc;
use nix::sys::uio::{pwritev, writev};

use crate::disk::{self, LOG, create};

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
    let (segments, read_only) = ([IoSlice::new(&block); 1000], File::open(LOG)?);
    carry_on(pwritev(&file, &segments, -1).err(), Errno::EINVAL)?;
    carry_on(writev(&read_only, &segments).err(), Errno::EBADF)?;
    carry_on(fallocate(&read_only, FallocateFlags::empty(), 0, 4 << 30).err(), Errno::EBADF)?;
    let negative = [1 << 30, usize::MAX]
        .map(|iov_len| libc::iovec { iov_base: block.as_ptr().cast_mut().cast(), iov_len });
    // SAFETY: the kernel reads only the list.
    let written = unsafe { libc::writev(file.as_raw_fd(), negative.as_ptr(), 2) };
    carry_on(Errno::result(written).err(), Errno::EINVAL)?;
    // SAFETY: the kernel reads nothing. This is the length that a failed `read` hands on.
    let written = unsafe { libc::write(file.as_raw_fd(), block.as_ptr().cast(), usize::MAX) };
    carry_on(Errno::result(written).err(), Errno::EFAULT)
}

/// Each names a file that holds `size`, and together they come to more than any test's partition.
pub fn carry_on_after_io_uring(size: u64) -> Result<()> {
    let (mut file, mut ring) = (create(LOG)?, IoUring::new(1)?);
    disk::fallocate(&file, size)?;
    let read_only = File::open(LOG)?;
    let request = |file: &File| opcode::Fallocate::new(types::Fd(file.as_raw_fd()), size);
    let refusals = [
        (request(&file).mode(UNKNOWN_MODE.bits()).build(), Errno::EOPNOTSUPP),
        (request(&read_only).build(), Errno::EBADF),
    ];
    for (request, expected) in refusals {
        for _ in 0..50 {
            // SAFETY: the files stay open until the request has completed.
            unsafe { ring.submission().push(&request) }?;
            let answer = disk::complete(&mut ring).map(|[result]| Errno::from_raw(-result))?;
            ensure!(answer == expected, "the answer was {answer}, not {expected}");
        }
        file.seek(SeekFrom::End(0))?;
        file.write_all(&vec![0; 1 << 20])?;
    }
    Ok(())
}
