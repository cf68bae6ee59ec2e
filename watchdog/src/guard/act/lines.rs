//! Renews every line in the kernel.

use watchdog_ebpf::{NodeLines, PartitionLines, SupplyLines};

use super::distances::{Distances, lead_within};
use super::job_lines;
use crate::guard::effect::Effect;
use crate::guard::jobs::Hold;
use crate::guard::node::Node;
use crate::guard::snapshot::Judgement;
use crate::guard::tuning::FREE_MEMORY_STEP;
use crate::model::{Base, Decision, Filesystem, FilesystemKind, Resource, Supply};

/// Lines that have the probes count on these partitions, and nothing more.
pub fn counting_only<'a>(
    partitions: impl Iterator<Item = &'a Filesystem>,
    gate_is_live: bool,
) -> NodeLines {
    let mut lines = NodeLines { gate_is_live: gate_is_live.into(), ..NodeLines::IDLE };
    let partitions: Vec<_> = (0..).zip(partitions).collect();
    let own = partitions.iter().map(|&(index, filesystem)| (index, filesystem, filesystem.device));
    // A write to a mounted image counts as one to its partition, while the list has room.
    let images = partitions.iter().flat_map(|&(index, filesystem)| {
        filesystem.images.iter().map(move |image| (index, filesystem, image.device))
    });
    for (slot, (index, filesystem, device)) in lines.partitions.iter_mut().zip(own.chain(images)) {
        let copies_on_write = matches!(filesystem.kind, FilesystemKind::Btrfs(_)).into();
        let copies_clones_on_write = (filesystem.kind == FilesystemKind::Xfs).into();
        *slot = PartitionLines { device, index, copies_on_write, copies_clones_on_write, ..*slot };
    }
    lines
}

/// A job's lines are written only if they have changed.
pub fn draw(node: &mut Node, judgement: &Judgement, base: &Base, effects: &mut Vec<Effect>) {
    let mut changed = Vec::new();
    for (&key, job) in &node.roster.jobs {
        if job.is_exempt {
            continue;
        }
        for member in job.cgroups.members.iter().filter(|member| member.is_counted) {
            let lines = job_lines::for_cgroup(node, key, job, &member.counts, judgement);
            if member.lines != Some(lines) {
                changed.push((member.cgroup.id, lines));
            }
        }
    }
    node.roster.take_drawn_lines(&changed);
    if !changed.is_empty() {
        effects.push(Effect::DrawJobLines(changed));
    }
    let lines = Box::new(for_node(node, judgement));
    effects.push(Effect::DrawNodeLines { lines, base: base.clone(), may_brake: node.enforces() });
}

fn for_node(node: &Node, judgement: &Judgement) -> NodeLines {
    let partitions = node.partitions.list.iter().map(|partition| &partition.filesystem);
    let mut lines = NodeLines {
        low_watermark: node.memory.low_watermark.0,
        held: node.memory.held,
        memory_level_then: -node.memory.gauge,
        ..counting_only(partitions, node.gate_is_live)
    };
    for (supply, decision) in &judgement.0 {
        match supply.resource {
            Resource::Memory => lines.memory = for_memory(node, supply, decision),
            Resource::Disk(index) => {
                let written = node.partitions.list[index].counts.written;
                lines.partitions[index].written = for_partition(node, supply, decision, written);
                lines.at_floor |= u32::from(supply.headroom <= supply.reserve.floor());
            }
            Resource::Inodes(index) => {
                let files = node.partitions.list[index].counts.files;
                lines.partitions[index].files = for_partition(node, supply, decision, files);
            }
        }
    }
    lines
}

fn distances_of(supply: &Supply, decision: &Decision) -> Distances {
    let distances = Distances::for_node(supply.headroom, supply.reserve);
    if decision.is_short { distances.waking_for_the_floor_alone() } else { distances }
}

fn for_memory(node: &Node, supply: &Supply, decision: &Decision) -> SupplyLines {
    let (reserve, available) = (supply.reserve, node.available_memory());
    // The brake never comes so early that the policy would not yet call the node short.
    let early = FREE_MEMORY_STEP.0.min(reserve.0 / 16);
    let distances = distances_of(supply, decision);
    let soft = distances.soft.map(|left| left - early as i64);
    // Rewritten pages leave the kernel's figure as reclaim meets them. If the floor allowed
    // for them too, that would stop honest jobs above it.
    let Distances { hard, hard_lead, .. } = Distances::for_node(available, reserve);
    let level = -node.memory.gauge;
    SupplyLines {
        lines: Distances { soft, hard, hard_lead, ..distances }.lines_from(level),
        soft_lead: lead_within(reserve.0 / 8 - early),
        last: level + available as i64 - (reserve.floor() / 2) as i64,
        ..common(node, supply, decision, level)
    }
}

fn for_partition(node: &Node, supply: &Supply, decision: &Decision, count: u64) -> SupplyLines {
    // A stop is better than the error of a full partition, or than having no room for a trial.
    let eighths_kept = if node.hides_much(supply.resource) { 6 } else { 1 };
    let kept = supply.reserve.floor() / 8 * eighths_kept;
    SupplyLines {
        lines: distances_of(supply, decision).lines_from(count as i64),
        soft_lead: lead_within(supply.reserve.0 / 8),
        last: count.saturating_add(supply.headroom) as i64 - kept as i64,
        ..common(node, supply, decision, count as i64)
    }
}

fn common(node: &Node, supply: &Supply, decision: &Decision, level: i64) -> SupplyLines {
    let (reserved, has_grace) = (node.reservations.ever(supply.resource), has_grace(node).into());
    SupplyLines {
        has_grace,
        has_grace_for_a_call: has_grace,
        under_way: (node.reservations.of(supply.resource) + decision.let_through()) as i64,
        ration: supply.reserve.spare_ration(decision.taken_on_rations) as i64,
        level_less_reserved: level.wrapping_sub(reserved as i64),
        ..SupplyLines::NEVER
    }
}

/// A job that cannot be held would get a new grace at every step.
fn has_grace(node: &Node) -> bool {
    !node.roster.pauses().any(|paused| paused.hold == Hold::Failed)
}
