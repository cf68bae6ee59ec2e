//! Jobs that keep taking and freeing a little.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::Result;
use memmap2::MmapOptions;
use watchdog_tests::{BUSY_FILES, BUSY_WRITE, MIB};

use crate::until_told_to_finish;

pub fn make_files(directory: &str) -> Result<()> {
    env::set_current_dir(directory)?;
    Ok((0..BUSY_FILES).try_for_each(|number| fs::write(number.to_string(), ""))?)
}

/// A round allocates and frees 1 MiB, and fills the next file. It empties the one before, as a
/// guest's partition would otherwise be full within a minute.
pub fn rounds(every: Duration) -> Result<()> {
    let open = |round: u64| File::options().write(true).open((round % BUSY_FILES).to_string());
    // The jobs must not all be at work in the same instant.
    thread::sleep(every.mul_f64(fastrand::f64()));
    let (mut due, mut round) = (Instant::now(), 0);
    until_told_to_finish(|| {
        let memory = MmapOptions::new().len(MIB as usize).populate().map_anon()?;
        open(round)?.set_len(0)?;
        round += 1;
        open(round)?.write_all(&memory[..BUSY_WRITE as usize])?;
        drop(memory);
        // Rounds that it has had no time for are not made up.
        due = (due + every).max(Instant::now());
        thread::sleep(due - Instant::now());
        Ok(())
    })
}

/// Keeps the thread inside the filesystem's journal and its own memory map, and takes no more room.
pub fn take_locks() -> Result<()> {
    let name = nix::unistd::gettid().to_string();
    until_told_to_finish(|| {
        let memory = MmapOptions::new().len(BUSY_WRITE as usize).populate().map_anon()?;
        let mut file = File::create(&name)?;
        file.write_all(&memory)?;
        if fastrand::u8(..8) == 0 {
            file.sync_all()?;
        }
        fs::rename(&name, "shared").map_err(Into::into)
    })
}
