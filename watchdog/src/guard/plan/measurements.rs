//! Chooses what a step reads. Reading a job's memory is the dearest part of a step.

use std::time::Instant;

use crate::guard::effect::Read;
use crate::guard::jobs::{Job, Turn};
use crate::guard::node::Node;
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
    let is_urgent = node.is_tight_with_the_held_calls()
        || node.thrashing.is_thrashing()
        || node.needs_polling();
    let (mut memory, mut scratches) = (Vec::new(), Vec::new());
    for (&key, job) in &node.roster.jobs {
        let is_due = match job.turns.memory {
            Turn::IsNotTaken => is_urgent || needs_its_memory_read(node, job, now),
            Turn::HasCome => needs_its_memory_read(node, job, now),
            Turn::IsAwaited => false,
        };
        if is_due && !job.cgroups.is_empty() {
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

fn needs_its_memory_read(node: &Node, job: &Job, now: Instant) -> bool {
    let is_in_doubt = job.memory_is_in_doubt(node.memory.held);
    job.paused.is_some()
        || job.life.is_leaving()
        || !job.memory.is_current(&job.counts, is_in_doubt, now)
        || is_past_its_memory_limit(node, job)
}

/// Only a fresh figure convicts, and the limit may be newer than the last one.
fn is_past_its_memory_limit(node: &Node, job: &Job) -> bool {
    let limit = node.terms(job, Resource::Memory).and_then(|terms| terms.limit);
    !job.is_exempt && !job.life.is_reported() && limit.is_some() && job.memory.amount() > limit
}
