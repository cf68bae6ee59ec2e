//! One huge write, by each of the system calls whose size the gate reads.

use std::arch::asm;
use std::fs::File;
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::num::NonZeroUsize;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};

const NAME: &str = "at-once";
const WRITE_32: u32 = 4;
const WRITEV_32: u32 = 146;
const PWRITE_32: u32 = 181;

#[derive(Clone, Copy)]
pub enum Call {
    Write,
    Pwrite,
    Write32,
    Pwrite32,
    Writev,
    Writev32,
}

/// Adds `size` to the file, which may be there already.
pub fn append(call: Call, size: u64) -> Result<()> {
    let mut file = open()?;
    let end = file.metadata()?.len();
    // A `pwrite` leaves the file's own position at the start, so that only its argument tells.
    if !matches!(call, Call::Pwrite | Call::Pwrite32) {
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

fn open() -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(NAME)
}

fn write(call: Call, mut file: &File, position: u64, size: u64) -> Result<()> {
    let is_32_bit = matches!(call, Call::Write32 | Call::Pwrite32 | Call::Writev32);
    let place = if is_32_bit { MapFlags::MAP_32BIT } else { MapFlags::empty() };
    // They are never written to, so they take no memory.
    let zeros = &*map_zeros(size as usize, place)?;
    let halves = <[_; 2]>::from(zeros.split_at(zeros.len() / 2));
    let written = match call {
        Call::Write => file.write(zeros),
        Call::Pwrite => file.write_at(zeros, position),
        Call::Writev => file.write_vectored(&halves.map(IoSlice::new)),
        Call::Write32 => call_as_i386(WRITE_32, file, zeros, 0),
        Call::Pwrite32 => call_as_i386(PWRITE_32, file, zeros, position),
        Call::Writev32 => {
            let segments = map_zeros(halves.len(), place)?;
            segments.copy_from_slice(&halves.map(|it| [it.as_ptr() as u32, it.len() as u32]));
            call_as_i386(WRITEV_32, file, segments, 0)
        }
    }?;
    ensure!(written == zeros.len(), "only {written} bytes were written");
    Ok(())
}

fn map_zeros<T: Copy>(count: usize, place: MapFlags) -> Result<&'static mut [T]> {
    let length = NonZeroUsize::new(count * size_of::<T>()).context("nothing to write")?;
    let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE | place;
    // SAFETY: the mapping is new, and stays. `T` is made of integers, for which zero is valid.
    unsafe {
        let start = mmap_anonymous(None, length, protection, flags)?;
        Ok(std::slice::from_raw_parts_mut(start.as_ptr().cast(), count))
    }
}

fn call_as_i386<T>(number: u32, file: &File, items: &[T], position: u64) -> io::Result<usize> {
    let result: i32;
    // SAFETY: the call only reads `items`. `rbx` is the compiler's, so it is swapped in and out.
    unsafe {
        asm!(
            "xchg {descriptor:r}, rbx",
            "int 0x80",
            "xchg {descriptor:r}, rbx",
            descriptor = inout(reg) file.as_raw_fd() => _,
            inout("eax") number => result,
            in("ecx") items.as_ptr() as u32,
            in("edx") items.len() as u32,
            in("esi") position as u32,
            in("edi") (position >> 32) as u32,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))
}
