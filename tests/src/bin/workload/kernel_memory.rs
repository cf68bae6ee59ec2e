//! The ways in which a job has the kernel take memory for it, and where that may come from.

use std::fs::File;
use std::io::Write;

use anyhow::Result;
use memmap2::{Advice, MmapOptions};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use watchdog_tests::MIB;

/// Each read maps the kernel's page of zeros, through a new table.
pub fn grow_page_tables() -> Result<()> {
    let area = MmapOptions::new().len(1 << 42).no_reserve_swap().map_anon()?;
    area.advise(Advice::NoHugePage)?;
    area.iter().step_by(2 * MIB as usize).for_each(|byte| _ = std::hint::black_box(*byte));
    Ok(())
}

pub fn grow_pipes() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let (mut readers, data) = (Vec::new(), vec![1; MIB as usize]);
    loop {
        let (reader, writer) = nix::unistd::pipe()?;
        fcntl(&writer, FcntlArg::F_SETPIPE_SZ(MIB as i32))?;
        File::from(writer).write_all(&data)?;
        readers.push(reader);
    }
}

pub fn bind_to_numa_node(node: u64) -> Result<()> {
    let mask = 1_u64 << node;
    // SAFETY: the mask has as many bits as the call is told.
    let result = unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_BIND, &mask, 64) };
    Ok(nix::Error::result(result).map(drop)?)
}
