//! One queue of the work that runs beside the loop, the most urgent first, and the time of the next step.

mod due;
pub mod readings;
mod steps;
mod walks;

use std::cmp::Reverse;
use std::time::Instant;

use super::discovery::Discovery;
use super::effect::Effect;
use super::jobs::Urgency;
use super::jobs::pilot::Listing;
use super::node::Node;
use crate::model::JobKey;
pub use steps::{Call, Steps};
pub use walks::Walks;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    Survey,
    Settle { partition: usize },
    ListPayloads(JobKey),
    Scan(JobKey),
    Walk(JobKey),
}

/// Starts what is due, and returns when a step should start more.
pub fn start_what_is_due(
    node: &mut Node,
    discovery: &mut Discovery,
    walks: &mut Walks,
    memory_short_since: Option<Instant>,
    now: Instant,
    effects: &mut Vec<Effect>,
) -> Option<Instant> {
    let mut queue = queue(node, discovery, memory_short_since, now);
    let rested = now + Steps::rest(node);
    let not_yet_due = queue.extract_if(.., |(_, at, _)| *at > now);
    let next = not_yet_due
        .map(|(urgency, at, _)| if urgency == Urgency::Verdict { at } else { at.max(rested) })
        .min();
    queue.sort_unstable_by_key(|&(urgency, at, work)| (Reverse(urgency), at, work));

    let mut due_walks = Vec::new();
    for (_, _, work) in queue {
        match work {
            Work::Survey => effects.push(discovery.start_survey(node)),
            Work::Settle { partition } => {
                let filesystem = node.partitions.list[partition].start_settling();
                effects.push(Effect::Settle { partition, filesystem });
            }
            Work::ListPayloads(key) => {
                let Some(job) = node.roster.jobs.get_mut(&key) else { continue };
                job.pilot.get_or_insert_default().listing = Listing::Running;
                effects.push(Effect::ListPayloads { job: key, cgroups: job.cgroups.list() });
            }
            Work::Scan(key) => {
                let Some(job) = node.roster.jobs.get_mut(&key) else { continue };
                job.memory.start_scan(now);
                effects.push(Effect::Scan { job: key, cgroups: job.cgroups.list() });
            }
            Work::Walk(key) => due_walks.push(key),
        }
    }
    walks.start_in_order(node, due_walks, now, effects);
    next
}

fn queue(
    node: &Node,
    discovery: &Discovery,
    memory_short_since: Option<Instant>,
    now: Instant,
) -> Vec<(Urgency, Instant, Work)> {
    let mut queue = Vec::new();
    let mut add =
        |urgency, at: Option<Instant>, work| queue.extend(at.map(|at| (urgency, at, work)));
    // Until a survey, a new job has no allowance.
    add(Urgency::Verdict, due::survey(node, discovery, now), Work::Survey);
    for partition in 0..node.partitions.list.len() {
        let at = due::is_settling_due(node, partition, now).then_some(now);
        add(Urgency::Urgent, at, Work::Settle { partition });
    }
    let budget = node.budget();
    for (&key, job) in &node.roster.jobs {
        add(
            Urgency::Routine,
            due::is_listing_due(job, now).then_some(now),
            Work::ListPayloads(key),
        );
        if !job.life.is_leaving() {
            let may_share = node.is_sharing_in_doubt(job);
            let scan =
                due::scan(&job.memory, may_share, job.memory_urgency, memory_short_since, now);
            add(job.memory_urgency, scan, Work::Scan(key));
            add(job.disk_urgency, due::walk_of(job, budget, now), Work::Walk(key));
        }
    }
    queue
}
