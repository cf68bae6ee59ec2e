//! Writes known data and reads it back, over and over, allowing no error and no short write.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::{Result, ensure};
use io_uring::{IoUring, opcode, types};

use crate::{disk, until_told_to_finish};

/// Large enough for the gate.
const BLOCK: usize = 256 << 10;
const QUEUE: usize = 4;

fn check(write: impl FnMut(&File, &[u8]) -> Result<()>, blocks: usize) -> Result<()> {
    let (mut write, thread) = (write, nix::unistd::gettid().as_raw());
    let file = disk::create(format!("data-{thread}"))?;
    let pattern: Vec<u8> =
        (0..blocks * BLOCK + 251).map(|at| (at % 251) as u8 ^ thread as u8).collect();
    let (mut round, mut read) = (0, vec![0; blocks * BLOCK]);
    until_told_to_finish(|| {
        round = (round + 1) % 251;
        let data = &pattern[round..][..read.len()];
        file.set_len(0)?;
        write(&file, data)?;
        file.read_exact_at(&mut read, 0)?;
        ensure!(
            read == data && file.metadata()?.len() == data.len() as u64,
            "the data has changed"
        );
        Ok(())
    })
}

pub fn with_plain_writes(rest: Duration) -> Result<()> {
    let write = |file: &File, data: &[u8]| {
        std::thread::sleep(rest);
        let written = file.write_at(data, 0)?;
        ensure!(written == data.len(), "only {written} bytes were written");
        Ok(())
    };
    check(write, 1)
}

pub fn with_io_uring() -> Result<()> {
    let mut ring = IoUring::new(QUEUE as u32)?;
    let write = |file: &File, data: &[u8]| {
        for (index, block) in data.chunks(BLOCK).enumerate() {
            let request =
                opcode::Write::new(types::Fd(file.as_raw_fd()), block.as_ptr(), BLOCK as u32);
            // SAFETY: the file and the data outlive the request, which completes below.
            unsafe { ring.submission().push(&request.offset((index * BLOCK) as u64).build()) }?;
        }
        let results: [i32; QUEUE] = disk::complete(&mut ring)?;
        ensure!(results == [BLOCK as i32; QUEUE], "the writes gave {results:?}");
        Ok(())
    };
    check(write, QUEUE)
}
