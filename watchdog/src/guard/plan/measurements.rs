//! Chooses what a step reads. Reading a job's memory is the dearest part of a step.

use std::time::Instant;

use crate::guard::effect::Read;
use crate::guard::jobs::Job;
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
    let is_urgent = is_any_verdict_near(node) || node.needs_polling();
    let (mut memory, mut scratches) = (Vec::new(), Vec::new());
    for (&key, job) in &node.roster.jobs {
        if !job.cgroups.is_empty() && (is_urgent || needs_its_memory_read(node, job, now)) {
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

/// Whether a resource is tight, or would be after the calls that are held.
fn is_any_verdict_near(node: &Node) -> bool {
    let pauses: Vec<_> = node.roster.jobs.values().filter_map(|job| job.paused.as_ref()).collect();
    let is_tight = |resource| {
        let (level, reserve) = node.level(resource);
        let asks = pauses.iter().map(|paused| paused.ask(resource).at_most);
        reserve.is_near(asks.fold(level.free, u64::saturating_sub))
    };
    node.thrashing.is_thrashing() || node.resources().into_iter().any(is_tight)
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
