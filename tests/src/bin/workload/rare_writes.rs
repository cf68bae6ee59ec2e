//! The rarer ways to add blocks to a file. Each goes on without end.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, IoSlice, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use anyhow::Result;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::libc;
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};
use watchdog_tests::MIB;

use crate::disk::{create, fill};

const BLOCK: usize = 128 << 10;
static DATA: [u8; BLOCK] = [b'x'; BLOCK];

/// Each call names position 0, and the kernel moves it to the end.
pub fn append_by_call_flag() -> Result<()> {
    let (file, segment) = (create("out")?, IoSlice::new(&DATA));
    loop {
        // SAFETY: `IoSlice` has the layout of `iovec`, and the call only reads from it.
        let written = unsafe {
            libc::pwritev2(file.as_raw_fd(), (&raw const segment).cast(), 1, 0, libc::RWF_APPEND)
        };
        if written < 0 {
            return Err(io::Error::last_os_error().into());
        }
    }
}

/// The file stays empty, and soon has more blocks than the next call's range is long.
pub fn preallocate_backwards() -> Result<()> {
    for index in 0.. {
        let file = create(format!("out{index}"))?;
        for block in (0..256).rev() {
            let (offset, length) = (block * BLOCK as i64, BLOCK as i64);
            fallocate(&file, FallocateFlags::FALLOC_FL_KEEP_SIZE, offset, length)?;
        }
    }
    Ok(())
}

pub fn zero_ranges() -> Result<()> {
    let file = create("out")?;
    let zero =
        |offset| fallocate(&file, FallocateFlags::FALLOC_FL_ZERO_RANGE, offset, BLOCK as i64);
    Ok((0..).step_by(BLOCK).try_for_each(zero)?)
}

/// Every write but the first lies before the file's end.
pub fn write_backwards() -> Result<()> {
    let file = create("out")?;
    let mut offsets = (0..4096 * MIB / BLOCK as u64).rev().map(|block| block * BLOCK as u64);
    Ok(offsets.try_for_each(|offset| file.write_all_at(&DATA, offset))?)
}

/// Every page of each file is in the page cache before the first write.
pub fn write_cached_holes() -> Result<()> {
    for index in 0.. {
        let mut file = create(format!("out{index}"))?;
        file.set_len(32 * MIB)?;
        io::copy(&mut file, &mut io::sink())?;
        (0..32 * MIB).step_by(BLOCK).try_for_each(|offset| file.write_all_at(&DATA, offset))?;
    }
    Ok(())
}

pub fn send_file() -> Result<()> {
    let (source, target) = (create("source")?, create("out")?);
    fill(&source, 16 * MIB)?;
    loop {
        // SAFETY: both descriptors are open, and the offset outlives the call.
        let sent =
            unsafe { libc::sendfile(target.as_raw_fd(), source.as_raw_fd(), &mut 0, 16 << 20) };
        if sent < 0 && io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return Err(io::Error::last_os_error().into());
        }
    }
}

pub fn write_nameless() -> Result<()> {
    fill(&File::options().write(true).custom_flags(libc::O_TMPFILE).open(".")?, u64::MAX)
}

/// Into a sparse file that was there before the job, a part at a time.
pub fn write_cached_holes_of(path: &str) -> Result<()> {
    let mut file = File::options().read(true).write(true).open(path)?;
    for start in (0..).step_by(32 * MIB as usize) {
        io::copy(&mut (&mut file).take(32 * MIB), &mut io::sink())?;
        let mut offsets = (start..start + 32 * MIB).step_by(BLOCK);
        offsets.try_for_each(|offset| file.write_all_at(&DATA, offset))?;
    }
    Ok(())
}

/// The same, but only up to the file's end, and at 25 MiB a second at most.
pub fn fill_cached_holes_of(path: &str) -> Result<()> {
    let mut file = File::options().read(true).write(true).open(path)?;
    for offset in (0..io::copy(&mut file, &mut io::sink())?).step_by(BLOCK) {
        file.write_all_at(&DATA, offset)?;
        std::thread::sleep(std::time::Duration::from_secs(1) / (25 * MIB / BLOCK as u64) as u32);
    }
    Ok(())
}

/// ext4 takes large values only with its `ea_inode` feature, and stores equal ones once.
pub fn set_attributes(size: usize) -> Result<()> {
    let mut value = vec![b'x'; size];
    for index in 0_u64.. {
        let file = File::options().create(true).append(true).open(format!("out{}", index / 50))?;
        let name = CString::new(format!("user.{index}"))?;
        value[..8].copy_from_slice(&index.to_le_bytes());
        // SAFETY: the name and the value outlive the call, which only reads them.
        let result = unsafe {
            libc::fsetxattr(file.as_raw_fd(), name.as_ptr(), value.as_ptr().cast(), value.len(), 0)
        };
        nix::Error::result(result)?;
    }
    Ok(())
}

/// A file on ext4 can have 65,000 names.
pub fn link_long_names() -> Result<()> {
    for index in 0_u64.. {
        let target = format!("out{}", index / 60_000);
        if index % 60_000 == 0 {
            create(&target)?;
        }
        std::fs::hard_link(target, format!("{index:0>255}"))?;
    }
    Ok(())
}

pub fn dump_core() -> Result<()> {
    setrlimit(Resource::RLIMIT_CORE, RLIM_INFINITY, RLIM_INFINITY)?;
    std::process::abort()
}
