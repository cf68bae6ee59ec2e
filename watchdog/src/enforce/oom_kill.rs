//! Ends a pilot's payload the way that pilots know how to report.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::changes::{
    Changes, FREEZE, MEMORY_MAX, OOM_GROUP, SWAP_MAX, unless_gone, warn_unless_done,
};
use crate::measure::cgroup::CgroupFiles;
use crate::model::Cgroup;

const DIES_WITHIN: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// Blocks until the cgroup is empty. The kill spreads no higher than the cgroup whose limit is hit.
pub fn oom_kill(payload: &Cgroup) -> Result<()> {
    let changes = Changes::default();
    let killed = take_all_memory_away(&changes, payload);
    for setting in [MEMORY_MAX, SWAP_MAX, OOM_GROUP, FREEZE] {
        warn_unless_done(payload, "restore a setting of", changes.restore(payload, setting));
    }
    killed
}

fn take_all_memory_away(changes: &Changes, payload: &Cgroup) -> Result<()> {
    // The rest of its pilot runs on meanwhile.
    changes.set(payload, FREEZE, "1").context(FREEZE)?;
    // That file is absent where the kernel keeps no account of swap.
    unless_gone(changes.set(payload, SWAP_MAX, "0")).context(SWAP_MAX)?;
    changes.set(payload, OOM_GROUP, "1").context(OOM_GROUP)?;
    changes.set(payload, MEMORY_MAX, "0").context(MEMORY_MAX)?;
    // From Linux 6.16, that write leaves the kill to the next charge, and a frozen job makes none.
    unless_gone(payload.write_and_wait(MEMORY_MAX, "0")).context(MEMORY_MAX)?;
    let start = Instant::now();
    while unless_gone(payload.is_populated())? == Some(true) {
        ensure!(start.elapsed() < DIES_WITHIN, "a process has outlived the OOM kill");
        thread::sleep(LOOK_EVERY);
    }
    Ok(())
}
