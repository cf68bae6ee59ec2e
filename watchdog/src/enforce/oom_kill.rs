//! Ends a pilot's payload the way that pilots know how to report.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tracing::warn;

use super::changes::{Changes, FREEZE, MEMORY_MAX, OOM_GROUP, SWAP_MAX, unless_gone};
use crate::measure::cgroup::CgroupFiles;
use crate::model::Cgroup;

const DIES_WITHIN: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(5);
const RESTORE_EVERY: Duration = Duration::from_secs(1);

/// Calls `report` once the cgroup is empty, or the kill has failed. The kill spreads no higher than
/// the cgroup whose limit is hit.
///
/// Blocks until every setting is back, as a payload that has survived would otherwise stay frozen.
pub fn oom_kill(payload: &Cgroup, report: impl FnOnce(Result<()>)) {
    kill_and_restore(&Changes::default(), payload, report);
}

pub(super) fn kill_and_restore(
    changes: &Changes,
    payload: &Cgroup,
    report: impl FnOnce(Result<()>),
) {
    let killed = take_all_memory_away(changes, payload);
    let restore = || {
        let outcomes =
            [MEMORY_MAX, SWAP_MAX, OOM_GROUP, FREEZE].map(|it| changes.restore(payload, it));
        outcomes.into_iter().collect::<Result<()>>()
    };
    let restored = restore();
    report(killed);
    if let Err(error) = restored {
        warn!("restoring the settings of {:?} is tried again: {error:#}", payload.path);
        while restore().is_err() {
            thread::sleep(RESTORE_EVERY);
        }
    }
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
