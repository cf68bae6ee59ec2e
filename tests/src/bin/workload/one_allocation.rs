//! One huge allocation, by each of the calls that lead to `fallocate`.

use std::os::fd::AsRawFd;

use anyhow::Result;
use clap::ValueEnum;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::libc::{self, SEEK_END};
use nix::sys::mman::MapFlags;

use crate::i386;
use crate::one_write::{map_zeros, open};

const IOCTL_32: u32 = 54;
const FALLOCATE_32: u32 = 324;
const FS_IOC_RESVSP: u32 = 0x4030_5828;
const FS_IOC_RESVSP_32: u32 = 0x402c_5828;

#[derive(Clone, Copy, ValueEnum)]
pub enum Call {
    Fallocate,
    Fallocate32,
    Ioctl,
    Ioctl32,
}

/// Adds `size` at the end of the file that `one_write` writes to.
pub fn append(call: Call, size: u64) -> Result<()> {
    let file = open()?;
    let (descriptor, end) = (file.as_raw_fd(), file.metadata()?.len());
    let ([end_low, end_high], [size_low, size_high]) = (i386::halves(end), i386::halves(size));
    // A `struct space_resv`, with a range that starts at the file's end.
    let request = map_zeros::<u32>(12, MapFlags::MAP_32BIT)?;
    request[0] = (SEEK_END as u32) << 16;
    match call {
        Call::Fallocate => fallocate(&file, FallocateFlags::empty(), end as i64, size as i64)?,
        Call::Fallocate32 => {
            let arguments = [descriptor as u32, 0, end_low, end_high, size_low, size_high];
            // SAFETY: the call touches no memory.
            unsafe { i386::call(FALLOCATE_32, arguments) }?;
        }
        Call::Ioctl => {
            request[4..6].copy_from_slice(&[size_low, size_high]);
            // SAFETY: the call only reads the request.
            Errno::result(unsafe {
                libc::ioctl(descriptor, FS_IOC_RESVSP as _, request.as_ptr())
            })?;
        }
        Call::Ioctl32 => {
            request[3..5].copy_from_slice(&[size_low, size_high]);
            let arguments = [descriptor as u32, FS_IOC_RESVSP_32, request.as_ptr() as u32, 0, 0, 0];
            // SAFETY: the call only reads the request.
            unsafe { i386::call(IOCTL_32, arguments) }?;
        }
    }
    Ok(())
}
