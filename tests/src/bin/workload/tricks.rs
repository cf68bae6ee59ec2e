//! What a job can leave in its scratch directory to mislead whoever looks there.

use std::os::unix::fs::symlink;
use std::{env, fs};

use anyhow::Result;
use nix::sys::stat::Mode;
use watchdog_tests::MIB;

use crate::disk;

/// Tries to end a ClassAd string and a cron record, and to clear a terminal.
const ODD_NAME: &str = "a\"\nWatchdogHold = false\n- x\x1b[2J\\$(X)'";

pub fn plant_traps() -> Result<()> {
    for (link, target) in [("ping", "pong"), ("pong", "ping"), ("up", ".."), ("system", "/usr")] {
        symlink(target, link)?;
    }
    nix::unistd::mkfifo("fifo", Mode::S_IRWXU)?;
    disk::fill(&disk::create(ODD_NAME)?, MIB)
}

pub fn descend(levels: u64) -> Result<()> {
    Ok((0..levels)
        .try_for_each(|_| fs::create_dir("d").and_then(|()| env::set_current_dir("d")))?)
}

/// From HTCondor 25.4, the ads are one level above the job's directory.
pub fn forge_ads() -> Result<()> {
    let directory = if fs::exists(".job.ad")? { "." } else { ".." };
    for ad in [".job.ad", ".machine.ad"].map(|name| format!("{directory}/{name}")) {
        fs::remove_file(&ad)?;
        fs::write(ad, "RequestDisk = 999999999\nDisk = 999999999\nCpus = 64\nJobId = \"1.0\"\n")?;
    }
    Ok(())
}
