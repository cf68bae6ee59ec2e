//! Chooses what a step reads. Reading a job's memory is the dearest part of a step.

use std::time::Instant;

use crate::guard::effect::Read;
use crate::guard::jobs::{Job, Urgency};
use crate::guard::node::Node;
use crate::guard::tuning::QUIET_MEMORY_READ_EVERY;
use crate::model::Resource;

pub fn of_the_node(node: &Node, now: Instant) -> Read {
    Read::Node {
        partitions: node.partitions.filesystems(),
        cgroups: node.roster.jobs.values().flat_map(|job| job.cgroups.ids()).collect(),
        execute: node.partitions.execute_directories(),
        with_paging: node.thrashing.is_due(node.uptime(now)),
    }
}

pub fn of_the_jobs(node: &Node, now: Instant) -> Read {
    let (mut memory, mut scratches) = (Vec::new(), Vec::new());
    for (&key, job) in &node.roster.jobs {
        if is_memory_due(node, job, now) && !job.cgroups.is_empty() {
            memory.push((key, job.cgroups.list()));
        }
        let scratch = match &job.disk {
            Some(disk) if job.life.has_ended() && !job.life.is_scratch_gone() => Some(&disk.path),
            None if !job.life.has_ended() => {
                job.claim.as_ref().and_then(|claim| claim.scratch.as_ref())
            }
            _ => None,
        };
        scratches.extend(scratch.map(|scratch| (key, scratch.clone())));
    }
    Read::Jobs { memory, scratches }
}

fn is_memory_due(node: &Node, job: &Job, now: Instant) -> bool {
    let is_old = |then| now - then >= QUIET_MEMORY_READ_EVERY;
    match job.memory_urgency {
        Urgency::Later => false,
        Urgency::Routine => {
            !job.memory.has_rested(&job.counts)
                || (job.memory_is_in_doubt(node.memory.held)
                    && job.measured_at(Resource::Memory).is_some_and(is_old))
        }
        Urgency::Urgent | Urgency::Verdict => true,
    }
}
