//! Whether the node is really guarded, and why not.

use std::time::Instant;

use super::Daemon;
use super::job::Job;
use crate::config::Mode;
use crate::disarmament;
use crate::measure::cgroup::CgroupFiles;

impl Daemon {
    /// Those that concern more than one job.
    pub(super) fn node_problems(&self) -> Vec<String> {
        let disarmed = self
            .disarmed_until()
            .map(|end| format!("disarmed until {end}: `condor-watchdog arm` ends that early"));
        let obstacle = self.discovery.obstacle().filter(|_| self.node.config.mode == Mode::Enforce);
        let of_the_scheduler = self.discovery.problem.clone().or(obstacle.map(String::from));
        disarmed
            .into_iter()
            .chain(of_the_scheduler)
            .chain(self.node.partitions.problems.clone())
            .collect()
    }

    pub(super) fn disarmed_until(&self) -> Option<String> {
        let left = self.node.disarmed_until?.saturating_duration_since(Instant::now());
        Some(disarmament::show_end(left))
    }
}

/// Why a job is not guarded.
pub fn lack(job: &Job, now: Instant) -> Option<&'static str> {
    if job.awaits_request(now) || job.is_exempt {
        return None;
    }
    let Some(claim) = &job.claim else {
        // A starter that is killed leaves its empty cgroup behind.
        let is_leftover = job.cgroup.as_ref().is_some_and(|it| !it.is_populated().unwrap_or(true));
        return (!is_leftover).then_some("its request is not known");
    };
    // A scratch directory on a volume of its own cannot fill the partition.
    let has_scratch = job.disk.is_some() || claim.scratch.as_ref().is_some_and(|it| it.exists());
    Some(match () {
        () if job.pending_sentence().is_some_and(|sentence| sentence.is_overdue) => {
            "its verdict is overdue: run `condor-watchdog check`"
        }
        () if !has_scratch => "its scratch directory was not found",
        () if job.runs_outside_any_cgroup() => {
            "it has no cgroup, as in the Docker universe, so only its disk is watched"
        }
        () if job.cgroup.is_some() && job.memory.is_none() => {
            "its cgroup lacks the memory controller"
        }
        () if job.lacks_lines() => "the kernel's map of jobs is full",
        () => return None,
    })
}
