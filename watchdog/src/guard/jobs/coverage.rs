//! Why one job is not guarded.

use std::time::Instant;

use super::job::Job;

impl Job {
    pub fn why_unguarded(&self, now: Instant) -> Option<&'static str> {
        if self.awaits_request(now) || self.is_exempt {
            return None;
        }
        if self.claim.is_none() {
            // A starter that is killed leaves its empty cgroup behind.
            return (!self.memory.was_found_empty()).then_some("its request is not known");
        }
        let lacks_room_in_the_kernel = self
            .cgroups
            .members
            .iter()
            .any(|member| !member.is_counted || member.were_lines_refused);
        if self.life.pending_verdict().is_some_and(|verdict| verdict.is_overdue) {
            Some("its verdict is overdue: run `condor-watchdog check`")
        } else if self.disk.is_none() && !self.has_own_volume {
            Some("its scratch directory was not found")
        } else if self.disk.as_ref().is_some_and(|disk| disk.keeps_failing(now)) {
            Some("its scratch directory cannot be read whole: the daemon's verbose log says why")
        } else if self.runs_outside_any_cgroup() {
            Some("it has no cgroup that the watchdog can find, so only its disk is watched")
        } else if !self.cgroups.is_empty() && self.memory.amount().is_none() {
            Some("its cgroup lacks the memory controller")
        } else if lacks_room_in_the_kernel {
            Some("the kernel's map of jobs is full")
        } else {
            None
        }
    }
}
