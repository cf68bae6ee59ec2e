//! One huge write, by each of the system calls that take a single buffer.

use std::arch::asm;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::num::NonZeroUsize;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};

const NAME: &str = "at-once";
const WRITE_32: u32 = 4;
const PWRITE_32: u32 = 181;

#[derive(Clone, Copy)]
pub enum Call {
    Write,
    Pwrite,
    Write32,
    Pwrite32,
}

/// Adds `size` to the file, which may be there already.
pub fn append(call: Call, size: u64) -> Result<()> {
    let mut file = open()?;
    let end = file.metadata()?.len();
    // A `pwrite` leaves the file's own position at the start, so that only its argument tells.
    if matches!(call, Call::Write | Call::Write32) {
        file.seek(SeekFrom::End(0))?;
    }
    write(call, &file, end, size)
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
    let length = NonZeroUsize::new(size as usize).context("nothing to write")?;
    let low = if matches!(call, Call::Write32 | Call::Pwrite32) {
        MapFlags::MAP_32BIT
    } else {
        MapFlags::empty()
    };
    // SAFETY: the mapping is new, and stays. It is never written to, so it takes no memory.
    let zeros = unsafe {
        let start =
            mmap_anonymous(None, length, ProtFlags::PROT_READ, MapFlags::MAP_PRIVATE | low)?;
        std::slice::from_raw_parts(start.as_ptr().cast(), length.get())
    };
    let written = match call {
        Call::Write => file.write(zeros),
        Call::Pwrite => file.write_at(zeros, position),
        Call::Write32 => call_as_i386(WRITE_32, file, zeros, 0),
        Call::Pwrite32 => call_as_i386(PWRITE_32, file, zeros, position),
    }?;
    ensure!(written == zeros.len(), "only {written} bytes were written");
    Ok(())
}

fn call_as_i386(number: u32, file: &File, bytes: &[u8], position: u64) -> io::Result<usize> {
    let result: i32;
    // SAFETY: the call only reads `bytes`. `rbx` is the compiler's, so it is swapped in and out.
    unsafe {
        asm!(
            "xchg {descriptor:r}, rbx",
            "int 0x80",
            "xchg {descriptor:r}, rbx",
            descriptor = inout(reg) file.as_raw_fd() => _,
            inout("eax") number => result,
            in("ecx") bytes.as_ptr() as u32,
            in("edx") bytes.len() as u32,
            in("esi") position as u32,
            in("edi") (position >> 32) as u32,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))
}
