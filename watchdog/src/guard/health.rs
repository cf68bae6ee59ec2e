//! Whether the node is really guarded, and what the machine ad says of it.

use std::time::Instant;

use super::discovery::Discovery;
use super::node::Node;
use super::tuning::DEGRADED_AFTER;
use crate::config::Mode;
use crate::model::{Health, MachineAd, RecentVerdicts, Resource, Room, Text};

/// Those that concern more than one job.
pub fn node_problems(node: &Node, discovery: &Discovery, now: Instant) -> Vec<String> {
    let mut problems = Vec::new();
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
    problems
}

#[derive(Default)]
pub struct HealthWatch {
    /// Since when the guard has had a gap.
    troubled_since: Option<Instant>,
}

impl HealthWatch {
    pub fn is_troubled(&self) -> bool {
        self.troubled_since.is_some()
    }

    /// The recent verdicts are left out, as the journal has them from before this daemon too.
    pub fn machine_ad(&mut self, node: &Node, discovery: &Discovery, now: Instant) -> MachineAd {
        let is_disarmed = node.disarmed_until.is_some();
        let has_problem = !node_problems(node, discovery, now).is_empty()
            || node.roster.present().any(|job| job.why_unguarded(now).is_some());
        if has_problem && !is_disarmed {
            self.troubled_since.get_or_insert(now);
        } else {
            self.troubled_since = None;
        }
        let health = if is_disarmed {
            Health::Disarmed
        } else if node.config.mode == Mode::Observe {
            Health::Observing
        } else if self.troubled_since.is_some_and(|since| now - since >= DEGRADED_AFTER) {
            Health::Degraded
        } else {
            Health::Guarding
        };
        let room = |resource| {
            let (level, reserve) = node.level(resource);
            Room { headroom: level.free, reserve: reserve.0 }
        };
        let disks = (0..node.partitions.list.len()).map(Resource::Disk).map(room);
        MachineAd {
            health,
            memory: Some(room(Resource::Memory)),
            disk: disks.min_by_key(|disk| disk.headroom.saturating_sub(disk.reserve)),
            verdicts: RecentVerdicts::default(),
            scheduler_limit_first: node.caps.act_first(),
            missing: node
                .missing
                .iter()
                .map(|missing| Text::new(missing.capability.name()))
                .collect(),
        }
    }
}
