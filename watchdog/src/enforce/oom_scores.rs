//! Sets the order in which the kernel's OOM killer takes the jobs. A child inherits its score.

use std::fs;

use crate::measure::cgroup::CgroupFiles;
use crate::model::Cgroup;

// A score adds that many thousandths of the memory to a process's size.
const FIRST: i32 = 1000;
/// This is still ahead of the node's own daemons.
const LAST_OF_THE_JOBS: i32 = 100;

/// A process that has ended meanwhile needs no score.
pub fn rank_for_the_oom_killer(cgroups: &[Cgroup], is_first: bool) {
    for pid in cgroups.iter().flat_map(Cgroup::processes) {
        let file = format!("/proc/{pid}/oom_score_adj");
        let present = fs::read_to_string(&file).ok().and_then(|text| text.trim().parse().ok());
        let Some::<i32>(present) = present else { continue };
        let score = if is_first { FIRST } else { present.min(LAST_OF_THE_JOBS) };
        if score != present {
            let _ = fs::write(file, score.to_string());
        }
    }
}
