//! Renews every budget in the kernel.

use anyhow::Result;
use watchdog_ebpf::{JobLines, Lines, NodeLines, PartitionLines};

use super::job::Job;
use super::node::Node;
use crate::measure::filesystem::Kind;
use crate::model::{Bytes, Decision, Pool, Resource};
use crate::policy::budget::Budget;
use crate::probes::{Counters, lines};

/// A CPU takes free pages in batches of up to this much, so the brake comes one batch early.
const FREE_MEMORY_STEP: Bytes = Bytes::mib(8);

pub fn for_node(node: &Node, outcome: &[(&Pool, &Decision)], gate_is_live: bool) -> NodeLines {
    let mut drawn = NodeLines {
        gate_is_live: gate_is_live.into(),
        low_watermark: node.low_watermark.0,
        ..NodeLines::IDLE
    };
    for ((slot, partition), index) in
        drawn.partitions.iter_mut().zip(&node.partitions.list).zip(0..)
    {
        let copies_on_write = matches!(partition.filesystem.kind, Kind::Btrfs(_)).into();
        *slot =
            PartitionLines { device: partition.filesystem.device, index, copies_on_write, ..*slot };
    }
    for (pool, decision) in outcome {
        let budget = Budget::for_node(pool.headroom, pool.reserve, decision.brakes_are_off);
        let counts = node.partition(pool.resource).map(|it| it.counts).unwrap_or_default();
        match pool.resource {
            Resource::Memory => {
                // Never so early that the policy would not yet call the node short.
                let lead = FREE_MEMORY_STEP.0.min(pool.reserve.0 / 16) as i64;
                let budget = Budget { soft: budget.soft.map(|left| left - lead), ..budget };
                drawn.memory = lines(-node.memory.gauge, budget);
            }
            Resource::Disk(index) => {
                drawn.partitions[index].written = lines(counts.written as i64, budget);
                drawn.at_floor |= u32::from(budget.hard.is_some_and(|left| left <= 0));
            }
            Resource::Inodes(index) => {
                drawn.partitions[index].files = lines(counts.files as i64, budget)
            }
        }
    }
    drawn
}

pub fn draw_jobs(node: &Node, counters: &mut Counters) -> Result<()> {
    for job in node.roster.jobs.values() {
        if let Some(id) = job.id() {
            counters.draw_job(id, for_job(node, job))?;
        }
    }
    Ok(())
}

fn for_job(node: &Node, job: &Job) -> JobLines {
    let budget = |resource| match node.terms(job, resource).filter(|_| !job.is_reported) {
        Some(terms) => Budget::for_job(resource, job.amount(resource).unwrap_or(0), &terms),
        None => Budget::SPENT,
    };
    let memory = budget(Resource::Memory);
    let on_disk = |resource: fn(usize) -> Resource| match &job.disk {
        Some(disk) => {
            let resource = resource(disk.partition);
            let mut budget = budget(resource);
            // Nothing more can be learned until the walk ends, and its end wakes the daemon.
            budget.wake = budget.wake.filter(|_| !disk.is_walking());
            lines(disk.count_then(resource) as i64, budget)
        }
        None => Lines::SPENT,
    };
    JobLines {
        charged: lines(job.memory.map_or(0, |memory| memory.charged_then) as i64, memory),
        held_on_node: lines(node.memory.held as i64, memory),
        written: on_disk(Resource::Disk),
        files: on_disk(Resource::Inodes),
        partition: job.disk.as_ref().map_or(JobLines::ANY_PARTITION, |disk| disk.partition as u64),
    }
}
