//! Tells whether the job made a file. The probes know only which cgroup did, and a cgroup can pass
//! from one job to the next.

use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{Statx, StatxFlags};

use crate::measure::FileRecord;
use crate::model::WalkRequest;

/// A start is known only to the second, and may be noted a little after the job's first act.
const START_IS_KNOWN_WITHIN: Duration = Duration::from_secs(2);

/// `None` if the record does not know.
pub fn was_made_by_the_job(
    request: &WalkRequest,
    record: &dyn FileRecord,
    file: &Statx,
) -> Option<bool> {
    let is_its_cgroups = record.was_made_by(request.device, file.stx_ino, &request.cgroups)?;
    Some(is_its_cgroups && !is_older_than_the_job(request, file))
}

pub fn is_older_than_the_job(request: &WalkRequest, file: &Statx) -> bool {
    let started = request.started.duration_since(UNIX_EPOCH).unwrap_or_default();
    let earliest = started.saturating_sub(START_IS_KNOWN_WITHIN).as_secs() as i64;
    file.stx_mask & StatxFlags::BTIME.bits() != 0 && file.stx_btime.tv_sec < earliest
}
