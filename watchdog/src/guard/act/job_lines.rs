//! Turns a job's rulings into its lines in the kernel.

use watchdog_ebpf::{Counts, JobLines, Lines};

use super::distances::Distances;
use super::trials;
use crate::guard::jobs::{Hold, Job, Urgency};
use crate::guard::node::Node;
use crate::guard::snapshot::Judgement;
use crate::guard::tuning::FREE_MEMORY_STEP;
use crate::model::{JobKey, Resource, Ruling};

/// The lines for one of the job's cgroups, which has counted `own`.
pub fn for_cgroup(
    node: &Node,
    key: JobKey,
    job: &Job,
    own: &Counts,
    judgement: &Judgement,
) -> JobLines {
    let mut lines = JobLines {
        partition: job.disk.as_ref().map_or(JobLines::ANY_PARTITION, |disk| disk.partition as u64),
        ..JobLines::NEVER
    };
    // The probes compare this cgroup's count alone, so what the others have counted comes off.
    let start = |resource, count_then: u64| {
        count_then as i64 - (job.count(resource) - resource.count_in(own)) as i64
    };
    // A victim is about to get its time back.
    let is_slowed = job.paused.as_ref().is_some_and(|paused| paused.hold == Hold::Slowed)
        && !judgement.decisions().any(|(_, it)| matches!(it.ruling(key), Ruling::Preempt(_)));
    for (supply, decision) in &judgement.0 {
        let (resource, mut ruling) = (supply.resource, decision.ruling(key));
        let end_of_its_creep = trials::end_of_its_creep(node, key, resource);
        if let (Ruling::Wait { creeps_to, .. }, Some(end)) = (&mut ruling, end_of_its_creep) {
            *creeps_to = end.min(*creeps_to);
        }
        if ruling.ration().is_some_and(|ration| ration.passes_the_floor) {
            lines.freed_on |= resource.target().bit();
        }
        let (used_then, count_then) = match (resource, job.disk_on(resource)) {
            (Resource::Memory, _) => {
                (job.memory.amount().unwrap_or_default(), job.memory.charged_then())
            }
            (_, Some(disk)) => (disk.presumed_then(resource), disk.count_then(resource)),
            // It has no lines of its own on another partition.
            _ if job.disk.is_some() => continue,
            _ => (0, 0),
        };
        // Only a job that really is slowed may go on past the line at which it waits.
        let creeps = is_slowed && matches!(ruling, Ruling::Wait { .. });
        if creeps {
            lines.slowed_on |= resource.target().bit();
        }
        let spare = supply.reserve.spare_ration(decision.taken_on_rations);
        let mut distances = distances(node, job, resource, ruling, creeps, spare, used_then);
        // A soft line brakes only on a node that is short, and a trial for a limit needs no shortage.
        if let Some(end) = end_of_its_creep {
            let (line, lead) = match ruling.ration() {
                Some(run) => (run.up_to, supply.reserve.ration() / 2),
                None => (end, 0),
            };
            distances = distances.alerting_at(resource, used_then, line, lead);
        }
        let drawn = distances.lines_from(start(resource, count_then));
        match resource {
            Resource::Memory => {
                lines.charged = drawn;
                // A job whose turn has yet to come may hold all that it has been charged since.
                let added = job.added_since_measured(resource) as i64;
                // The level falls behind by a batch of free pages if they go to the kernel's own use.
                let hard_lead = distances.hard_lead + FREE_MEMORY_STEP.0 as i64;
                lines.level_on_node = Distances { hard_lead, ..distances }.lines_from(-added);
            }
            // Until its scratch directory is known, the tightest partition counts.
            Resource::Disk(_) => lines.written = tighter(lines.written, drawn),
            Resource::Inodes(_) => lines.files = tighter(lines.files, drawn),
        }
    }
    // A survey has yet to name the partitions.
    if node.partitions.list.is_empty() {
        (lines.written, lines.files) = (Lines::SPENT, Lines::SPENT);
    }
    lines
}

fn tighter(earlier: Lines, other: Lines) -> Lines {
    if earlier.soft < other.soft { earlier } else { other }
}

/// Counted from the job's last figure, which was `used_then`.
fn distances(
    node: &Node,
    job: &Job,
    resource: Resource,
    ruling: Ruling,
    creeps: bool,
    spare_ration: u64,
    used_then: u64,
) -> Distances {
    let terms = node.terms(job, resource).filter(|_| !job.life.is_reported());
    let allowance = terms.map_or(0, |terms| terms.allowance);
    let braked_from = match (ruling, ruling.ration()) {
        _ if job.life.is_leaving() || job.life.is_accused() => allowance,
        (_, Some(ration)) => ration.up_to,
        (Ruling::Wait { creeps_to, .. }, _) if creeps => creeps_to,
        _ if ruling.pauses() => allowance,
        // Its ration stands ready, so that the start of a shortage need not pause it.
        _ => allowance.max(job.presumed(resource)).saturating_add(spare_ration),
    };
    let usual = match terms {
        Some(terms) => Distances::for_job(resource, used_then, &terms, job.leeway(resource)),
        None => Distances::UNLIMITED,
    };
    let mut distances = usual.braked_from(resource, used_then, braked_from);
    if ruling.ration().is_some() && terms.is_some() {
        distances = distances.waking_before_the_brake();
    }
    // Only the daemon can tell when space that no walk finds has taken the job to its limit.
    if let (Resource::Disk(_), bound @ 1.., Some(terms)) =
        (resource, job.elimination.at_least(), &terms)
        && let unfound = bound.saturating_sub(job.presumed(resource))
        && let Some(limit) = terms.limit.filter(|_| unfound > terms.margin_of_limit())
    {
        distances =
            distances.alerting_at(resource, used_then + unfound, limit, terms.margin_of_limit());
    }
    let disk = job.disk_on(resource);
    if disk.is_some_and(|disk| disk.running.is_some() && job.disk_urgency >= Urgency::Urgent) {
        // Nothing more can be learned until the walk ends, and its end wakes the daemon.
        distances.wake = None;
    }
    distances
}
