//! Whether the node and each job are really guarded, and what the pool is told of that.

use std::time::{Duration, Instant};

use crate::config::Mode;
use crate::guard::{Guard, Job, Node};
use crate::model::{CapPolicy, Health, RecentVerdicts, Resource, Room, Text, Vitals};

/// A job's start or end leaves a gap in the guard for a moment, which the pool need not hear of.
const DEGRADED_AFTER: Duration = Duration::from_secs(30);

/// Why the node is not guarded, apart from what single jobs lack.
pub fn problems(guard: &Guard, now: Instant) -> Vec<String> {
    let (node, discovery, mut problems) = (guard.node(), guard.discovery(), Vec::new());
    if let Some(end) = node.end_of_disarmament(now) {
        problems.push(format!("disarmed until {end}: `condor-watchdog arm` ends that early"));
    }
    let obstacle = discovery.obstacle().filter(|_| node.config.mode == Mode::Enforce);
    problems.extend(discovery.problem().or(obstacle).map(String::from));
    problems.extend(discovery.gaps.iter().chain(&node.partitions.problems).cloned());
    problems
        .extend(node.read_error.iter().map(|error| format!("the node cannot be read: {error}")));
    let brakes = node.missing.iter().filter(|missing| missing.capability.is_a_brake());
    problems.extend(brakes.map(|missing| format!("{} {}", missing.what, missing.fix)));
    problems.extend(guard.failed_resumes());
    if guard.is_starting() && problems.is_empty() {
        problems.push("the daemon is starting".into());
    }
    problems
}

pub fn why_unguarded(job: &Job, now: Instant) -> Option<&'static str> {
    if job.awaits_request(now) || job.is_exempt {
        return None;
    }
    if job.claim.is_none() {
        // A scheduler that is killed leaves its empty cgroups behind.
        return (!job.memory.was_found_empty()).then_some("its request is not known");
    }
    let lacks_room_in_the_kernel =
        job.cgroups.members.iter().any(|member| !member.is_counted || member.were_lines_refused);
    if job.life.pending_verdict().is_some_and(|verdict| verdict.is_overdue) {
        Some("its verdict is overdue: run `condor-watchdog check`")
    } else if job.disk.is_none() && !job.has_own_volume {
        Some("its scratch directory was not found")
    } else if job.disk.as_ref().is_some_and(|disk| disk.keeps_failing(now)) {
        Some("its scratch directory cannot be read whole: the daemon's verbose log says why")
    } else if job.runs_outside_any_cgroup() {
        Some("it has no cgroup that the watchdog can find, so only its disk is watched")
    } else if !job.cgroups.is_empty() && job.memory.amount().is_none() {
        Some("its cgroup lacks the memory controller")
    } else if lacks_room_in_the_kernel {
        Some("the kernel's map of jobs is full")
    } else {
        None
    }
}

/// Whether the scheduler's own limit will end each new job at its request.
pub fn are_new_jobs_capped(node: &Node) -> bool {
    node.caps.for_new_jobs.is_some_and(|limits| limits.memory > CapPolicy::Loose)
}

pub fn is_the_schedulers_limit_first(node: &Node) -> bool {
    are_new_jobs_capped(node) || !node.caps.jobs.is_empty()
}

#[derive(Default)]
pub struct HealthWatch {
    /// Since when the guard has had a gap.
    troubled_since: Option<Instant>,
}

impl HealthWatch {
    /// For each step.
    pub fn vitals(&mut self, guard: &Guard, verdicts: RecentVerdicts, now: Instant) -> Vitals {
        let node = guard.node();
        let room = |resource| {
            let (level, reserve) = node.level(resource);
            Room { headroom: level.free, reserve: reserve.0 }
        };
        let disks = (0..node.partitions.list.len()).map(Resource::Disk).map(room);
        Vitals {
            health: self.health(guard, now),
            memory: Some(room(Resource::Memory)),
            disk: disks.min_by_key(|disk| disk.headroom.saturating_sub(disk.reserve)),
            verdicts,
            loans: node.loans.clone(),
            scheduler_limit_first: is_the_schedulers_limit_first(node),
            missing: node.missing.iter().map(|it| Text::new(it.capability.name())).collect(),
        }
    }

    fn health(&mut self, guard: &Guard, now: Instant) -> Health {
        let node = guard.node();
        let is_disarmed = node.disarmed_until.is_some();
        let has_problem = !problems(guard, now).is_empty()
            || node.roster.present().any(|job| why_unguarded(job, now).is_some());
        self.troubled_since =
            (has_problem && !is_disarmed).then(|| self.troubled_since.unwrap_or(now));
        if is_disarmed {
            Health::Disarmed
        } else if node.config.mode == Mode::Observe {
            Health::Observing
        } else if self.troubled_since.is_some_and(|since| now - since >= DEGRADED_AFTER) {
            Health::Degraded
        } else {
            Health::Guarding
        }
    }
}
