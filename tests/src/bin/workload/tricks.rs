//! What a job can leave behind, in its scratch directory or in the kernel, to mislead the guard.

use std::os::unix::fs::symlink;
use std::{env, fs};

use anyhow::{Result, ensure};
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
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

/// With a leaf on either side, one is still to be visited in whatever order a walk goes.
pub fn descend_with_leaves(levels: u64) -> Result<()> {
    for _ in 0..levels {
        ["a", "d", "z"].into_iter().try_for_each(fs::create_dir)?;
        env::set_current_dir("d")?;
    }
    Ok(())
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

/// Has one child after another make a huge call, and kills each while the gate holds it.
pub fn die_at_the_gate(count: u64) -> Result<()> {
    let file = disk::create("allocated")?;
    for _ in 0..count {
        // SAFETY: there is no other thread.
        let ForkResult::Parent { child } = (unsafe { fork() })? else {
            std::process::exit(disk::fallocate(&file, 100_000 * MIB).is_err().into());
        };
        let status = waitpid(child, Some(WaitPidFlag::WUNTRACED))?;
        ensure!(matches!(status, WaitStatus::Stopped(..)), "the call was not held: {status:?}");
        kill(child, Signal::SIGKILL)?;
        waitpid(child, None)?;
    }
    Ok(())
}

pub fn fill_a_sysv_segment(size: u64, is_locked: bool) -> Result<()> {
    // SAFETY: the segment is new, and has `size` bytes.
    unsafe {
        let segment = libc::shmget(libc::IPC_PRIVATE, size as usize, 0o600);
        ensure!(!is_locked || libc::shmctl(segment, libc::SHM_LOCK, std::ptr::null_mut()) == 0);
        let start = libc::shmat(segment, std::ptr::null(), 0);
        ensure!(start as isize != -1, std::io::Error::last_os_error());
        (0..size as usize)
            .step_by(4096)
            .for_each(|at| start.cast::<u8>().add(at).write_volatile(1));
    }
    Ok(())
}
