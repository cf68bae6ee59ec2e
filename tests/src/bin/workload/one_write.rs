//! One huge write, by each of the system calls whose size the gate reads.

use std::fs::File;
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::num::NonZeroUsize;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use nix::errno::Errno;
use nix::libc::{self, RWF_APPEND};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use nix::sys::uio::pwritev;

use crate::i386;

const NAME: &str = "at-once";
const WRITE_32: u32 = 4;
const WRITEV_32: u32 = 146;
const PWRITE_32: u32 = 181;
const PWRITEV_32: u32 = 334;
const PWRITEV2_32: u32 = 379;

#[derive(Clone, Copy, ValueEnum)]
pub enum Call {
    Write,
    Pwrite,
    Write32,
    Pwrite32,
    Writev,
    Writev32,
    Pwritev,
    Pwritev32,
    /// These two name position 0, and append by their flag.
    Pwritev2,
    Pwritev2As32,
}

/// Adds `size` to the file, which may be there already.
pub fn append(call: Call, size: u64) -> Result<()> {
    let mut file = open()?;
    let end = file.metadata()?.len();
    // A `pwrite` leaves the file's own position at the start, so that only its argument tells.
    if matches!(call, Call::Write | Call::Write32 | Call::Writev | Call::Writev32) {
        file.seek(SeekFrom::End(0))?;
    }
    write(call, &file, end, size)
}

/// As a shell's `>>` does it, with the file's own position at the start.
pub fn append_by_flag(size: u64) -> Result<()> {
    write(Call::Write, &File::options().append(true).create(true).open(NAME)?, 0, size)
}

/// Adds nothing to the file, though its own position is at the end.
pub fn overwrite(call: Call) -> Result<()> {
    let mut file = open()?;
    let size = file.seek(SeekFrom::End(0))?;
    write(call, &file, 0, size)
}

/// For a device or a FIFO that has the file's name.
pub fn stream(size: u64) -> Result<()> {
    write(Call::Write, &open()?, 0, size)
}

pub fn open() -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(NAME)
}

fn write(call: Call, mut file: &File, position: u64, size: u64) -> Result<()> {
    let is_32_bit = matches!(
        call,
        Call::Write32 | Call::Pwrite32 | Call::Writev32 | Call::Pwritev32 | Call::Pwritev2As32
    );
    let place = if is_32_bit { MapFlags::MAP_32BIT } else { MapFlags::empty() };
    // They are never written to, so they take no memory.
    let zeros = &*map_zeros(size as usize, place)?;
    let halves = <[_; 2]>::from(zeros.split_at(zeros.len() / 2));
    let segments = halves.map(IoSlice::new);
    let segments_32 = map_zeros(halves.len(), place)?;
    segments_32.copy_from_slice(&halves.map(|it| [it.as_ptr() as u32, it.len() as u32]));
    let written = match call {
        Call::Write => file.write(zeros),
        Call::Pwrite => file.write_at(zeros, position),
        Call::Writev => file.write_vectored(&segments),
        Call::Pwritev => pwritev(file, &segments, position as i64).map_err(Into::into),
        Call::Pwritev2 => {
            // SAFETY: `IoSlice` has the layout of `iovec`, and the call only reads from it.
            let written = unsafe {
                libc::pwritev2(file.as_raw_fd(), segments.as_ptr().cast(), 2, 0, RWF_APPEND)
            };
            Ok(Errno::result(written)? as usize)
        }
        Call::Write32 => call_as_i386(WRITE_32, file, zeros, 0, 0),
        Call::Pwrite32 => call_as_i386(PWRITE_32, file, zeros, position, 0),
        Call::Writev32 => call_as_i386(WRITEV_32, file, segments_32, 0, 0),
        Call::Pwritev32 => call_as_i386(PWRITEV_32, file, segments_32, position, 0),
        Call::Pwritev2As32 => call_as_i386(PWRITEV2_32, file, segments_32, 0, RWF_APPEND),
    }?;
    ensure!(written == zeros.len(), "only {written} bytes were written");
    Ok(())
}

pub fn map_zeros<T: Copy>(count: usize, place: MapFlags) -> Result<&'static mut [T]> {
    let length = NonZeroUsize::new(count * size_of::<T>()).context("nothing to write")?;
    let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE | place;
    // SAFETY: the mapping is new, and stays. `T` is made of integers, for which zero is valid.
    unsafe {
        let start = mmap_anonymous(None, length, protection, flags)?;
        Ok(std::slice::from_raw_parts_mut(start.as_ptr().cast(), count))
    }
}

fn call_as_i386<T>(
    number: u32,
    file: &File,
    items: &[T],
    position: u64,
    flags: i32,
) -> io::Result<usize> {
    let (address, [low, high]) = (items.as_ptr() as u32, i386::halves(position));
    let arguments = [file.as_raw_fd() as u32, address, items.len() as u32, low, high, flags as u32];
    // SAFETY: the call only reads `items`.
    unsafe { i386::call(number, arguments) }
}
