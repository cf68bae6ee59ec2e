//! The small jobs that `check` tries the kernel with. None takes more than `SIZE`.

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use io_uring::{IoUring, opcode, types};
use memmap2::{Mmap, MmapMut, MmapOptions};
use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate};

pub const SIZE: usize = 8 << 20;
const PAGE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    TouchMemory,
    Populate,
    CreateFile,
    SmallWrites,
    Write,
    Writev,
    Fallocate,
    WriteMapped,
    ReadMapped,
    UringWrite,
}

impl Workload {
    /// Starts when its input closes. Its output is an empty file with no name.
    pub fn perform(self) -> Result<()> {
        io::stdin().read_to_end(&mut Vec::new())?;
        let mut file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        ensure!(file.metadata()?.is_file(), "this is only for `condor-watchdog check` to run");
        let mut memory = MmapMut::map_anon(SIZE)?;
        let touch = |memory: &mut [u8]| memory.iter_mut().step_by(PAGE).for_each(|it| *it = 1);
        match self {
            Self::TouchMemory => {
                // Kernels without huge pages refuse the advice, and need none.
                let _ = memory.advise(memmap2::Advice::NoHugePage);
                touch(&mut memory);
            }
            Self::Populate => drop(MmapOptions::new().len(SIZE).populate().map_anon()?),
            Self::CreateFile => drop(tempfile::tempfile_in(".")?),
            Self::SmallWrites => memory.chunks(16 * PAGE).try_for_each(|it| file.write_all(it))?,
            Self::Write => ensure!(file.write(&memory)? == SIZE, "the write was cut short"),
            Self::Writev => {
                let parts: Vec<_> = memory.chunks(SIZE / 4).map(IoSlice::new).collect();
                ensure!(file.write_vectored(&parts)? == SIZE, "the write was cut short");
            }
            Self::Fallocate => fallocate(&file, FallocateFlags::empty(), 0, SIZE as u64)?,
            Self::WriteMapped => {
                file.set_len(SIZE as u64)?;
                // SAFETY: the file has no name, so nothing else changes it.
                touch(&mut unsafe { MmapMut::map_mut(&file) }?);
            }
            Self::ReadMapped => {
                file.write_all(&[1; 16 * PAGE])?;
                file.sync_data()?;
                fadvise(&file, 0, None, Advice::DontNeed)?;
                // SAFETY: the file has no name, so nothing else changes it.
                ensure!(unsafe { Mmap::map(&file) }?[0] == 1, "the file reads back wrong");
            }
            Self::UringWrite => {
                let mut ring = IoUring::new(1)?;
                let write = opcode::Write::new(types::Fd(file.as_raw_fd()), memory.as_ptr(), 1);
                // SAFETY: the file and the memory outlive the wait for the request.
                unsafe { ring.submission().push(&write.build()) }?;
                ring.submit_and_wait(1)?;
            }
        }
        Ok(())
    }
}
