//! Renews every budget in the kernel.

use watchdog_ebpf::{JobLines, Lines, NodeLines};

use super::disk_account::Need;
use super::job::Job;
use super::node::Node;
use crate::model::{Bytes, Decision, JobKey, Resource, Supply};
use crate::policy::budget::Budget;
use crate::probes::{Counters, unbraked};

/// A CPU takes free pages in batches of up to this much, so the brake comes one batch early.
const FREE_MEMORY_STEP: Bytes = Bytes::mib(8);

pub fn for_node(node: &Node, outcome: &[(&Supply, &Decision)], gate_is_live: bool) -> NodeLines {
    let partitions = node.partitions.list.iter().map(|partition| &partition.filesystem);
    let mut drawn = NodeLines {
        low_watermark: node.low_watermark.0,
        held: node.memory.held,
        ..unbraked(partitions, gate_is_live)
    };
    for (supply, _) in outcome {
        let budget = Budget::for_node(supply.headroom, supply.reserve);
        let counts = node.partition(supply.resource).map(|it| it.counts).unwrap_or_default();
        match supply.resource {
            Resource::Memory => {
                // Never so early that the policy would not yet call the node short.
                let lead = FREE_MEMORY_STEP.0.min(supply.reserve.0 / 16) as i64;
                let budget = Budget { soft: budget.soft.map(|left| left - lead), ..budget };
                drawn.memory = budget.lines_from(-node.memory.gauge);
            }
            Resource::Disk(index) => {
                drawn.partitions[index].written = budget.lines_from(counts.written as i64);
                drawn.at_floor |= u32::from(budget.hard.is_some_and(|left| left <= 0));
            }
            Resource::Inodes(index) => {
                drawn.partitions[index].files = budget.lines_from(counts.files as i64)
            }
        }
    }
    drawn
}

pub fn draw_jobs(node: &mut Node, outcome: &[(&Supply, &Decision)], counters: &mut Counters) {
    let draw = |(key, job): (&JobKey, &Job)| {
        let id = job.id().filter(|_| job.is_counted && !job.is_exempt)?;
        let is_let_go = |resource| {
            let decisions = outcome.iter().filter(|(supply, _)| supply.resource == resource);
            decisions
                .flat_map(|(_, it)| &it.waiting)
                .any(|it| it.job == *key && it.has_waited_enough)
        };
        let freed = outcome.iter().filter(|(_, decision)| decision.freed.contains(key));
        let freed_on = freed.map(|(supply, _)| supply.resource.target().bit()).sum();
        let lines = JobLines { freed_on, ..for_job(node, job, is_let_go) };
        (job.lines == Some(lines) || counters.draw_job(id, lines).is_ok()).then_some(lines)
    };
    let drawn: Vec<_> = node.roster.jobs.iter().map(draw).collect();
    for (job, drawn) in node.roster.jobs.values_mut().zip(drawn) {
        job.lines = drawn;
    }
}

/// The limit of a job that is let go would only stop it again at once.
fn for_job(node: &Node, job: &Job, is_let_go: impl Fn(Resource) -> bool) -> JobLines {
    let budget = |resource| match node
        .terms(job, resource)
        .filter(|_| !job.is_reported && !is_let_go(resource))
    {
        Some(terms) => Budget::for_job(resource, job.amount(resource).unwrap_or(0), &terms),
        None => Budget::SPENT,
    };
    let memory = budget(Resource::Memory);
    let on_disk = |resource: fn(usize) -> Resource| match &job.disk {
        Some(disk) => {
            let resource = resource(disk.partition);
            if node.level(resource).0.total == 0 {
                return Lines::NEVER;
            }
            let mut budget = budget(resource);
            // Nothing more can be learned until the walk ends, and its end wakes the daemon.
            budget.wake = budget.wake.filter(|_| !disk.is_walking() || disk.need == Need::Routine);
            budget.lines_from(disk.count_then(resource) as i64)
        }
        None => Lines::SPENT,
    };
    JobLines {
        freed_on: 0,
        charged: memory.lines_from(job.memory.map_or(0, |memory| memory.charged_then) as i64),
        held_on_node: memory.lines_from(0),
        written: on_disk(Resource::Disk),
        files: on_disk(Resource::Inodes),
        partition: job.disk.as_ref().map_or(JobLines::ANY_PARTITION, |disk| disk.partition as u64),
    }
}
