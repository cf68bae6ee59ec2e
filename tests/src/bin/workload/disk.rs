//! The ways in which a job takes disk space that no common tool offers.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use io_uring::{IoUring, opcode, types};
use memmap2::MmapMut;
use nix::fcntl::{FallocateFlags, copy_file_range};
use watchdog_tests::MIB;

pub const LOG: &str = "output.log";
const BLOCK: usize = 128 << 10;
const SMALL_BLOCK: usize = 4096;

pub fn create(path: impl AsRef<Path>) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(true).open(path)
}

/// One file that stays open.
#[derive(Default)]
pub struct Log(Option<File>);

impl Log {
    pub fn append(&mut self, size: u64) -> Result<()> {
        let file = self.0.take().map_or_else(|| create(LOG), Ok)?;
        fill(self.0.insert(file), size)
    }
}

pub fn fill(mut file: &File, size: u64) -> Result<()> {
    static DATA: [u8; BLOCK] = [b'x'; BLOCK];
    for start in (0..size).step_by(BLOCK) {
        file.write_all(&DATA[..BLOCK.min((size - start) as usize)])?;
    }
    Ok(())
}

pub fn append_small(size: u64) -> Result<()> {
    let (mut file, block) = (create(LOG)?, [b'x'; SMALL_BLOCK]);
    Ok((0..size).step_by(SMALL_BLOCK).try_for_each(|_| file.write_all(&block))?)
}

/// Rewrites the first block after each new one, as a database does.
pub fn append_with_header(size: u64) -> Result<()> {
    let (mut file, block) = (create(LOG)?, [b'x'; SMALL_BLOCK]);
    let round = |_| file.write_all(&block).and_then(|()| file.write_all_at(&block, 0));
    Ok((0..size).step_by(SMALL_BLOCK).try_for_each(round)?)
}

/// Goes round and round the log.
pub fn read_small(size: u64) -> Result<()> {
    let (file, mut block) = (File::open(LOG)?, [0; SMALL_BLOCK]);
    let length = file.metadata()?.len();
    Ok((0..size)
        .step_by(SMALL_BLOCK)
        .try_for_each(|at| file.read_exact_at(&mut block, at % length))?)
}

pub fn fallocate(file: &File, size: u64) -> Result<()> {
    Ok(nix::fcntl::fallocate(file, FallocateFlags::empty(), 0, size as i64)?)
}

pub fn uring_fallocate(size: u64) -> Result<()> {
    let (file, mut ring) = (create("allocated")?, IoUring::new(1)?);
    let request = opcode::Fallocate::new(types::Fd(file.as_raw_fd()), size).build();
    // SAFETY: the file stays open until the request has completed.
    unsafe { ring.submission().push(&request) }?;
    let [result] = complete(&mut ring)?;
    if result < 0 { Err(nix::Error::from_raw(-result).into()) } else { Ok(()) }
}

/// Submits what is queued, and waits for `N` results. A pause may interrupt the wait.
pub fn complete<const N: usize>(ring: &mut IoUring) -> Result<[i32; N]> {
    while ring.completion().len() < N {
        match ring.submit_and_wait(N) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error.into()),
            _ => {}
        }
    }
    let results: Vec<_> = ring.completion().map(|entry| entry.result()).collect();
    results.try_into().ok().context("too many completions")
}

pub fn write_deleted(size: u64) -> Result<()> {
    let file = create("hidden")?;
    fs::remove_file("hidden")?;
    fill(&file, size)
}

pub fn write_mapped() -> Result<()> {
    let file = create("mapped")?;
    file.set_len(4096 * MIB)?;
    // SAFETY: nothing else changes the file.
    let mut mapping = unsafe { MmapMut::map_mut(&file) }?;
    mapping.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
    Ok(())
}

pub fn copy_range() -> Result<()> {
    let (source, target) = (create("source")?, create("copy")?);
    fill(&source, 16 * MIB)?;
    loop {
        // From an odd offset, so that XFS and btrfs cannot share the blocks instead.
        match copy_file_range(&source, Some(&mut 1), &target, None, 8 * MIB as usize) {
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

pub fn create_entries(count: u64, create: impl Fn(&str) -> io::Result<()>) -> Result<()> {
    Ok((0..count).try_for_each(|index| create(&index.to_string()))?)
}
