//! Gives a job the time to save its work, for as long as the node can spare it.

use std::time::{Duration, Instant};

use crate::config::Period;
use crate::guard::effect::Effect;
use crate::guard::events;
use crate::guard::jobs::{Grace, Job, Life};
use crate::guard::node::Node;
use crate::guard::policy::Shortages;
use crate::model::{Action, Cause, Order, Resource, Suggestion, Usage};

/// `None` unless the job that this usage is of gets one.
pub fn length(
    node: &Node,
    shortages: &Shortages,
    resource: Resource,
    usage: &Usage,
    cause: Cause,
) -> Option<Duration> {
    let Period(length) = node.config.grace.0?;
    let (job, terms) = (node.roster.jobs.get(&usage.job)?, usage.terms?);
    let is_within_the_margin =
        terms.limit.is_none_or(|limit| usage.proven() <= limit + terms.grace_margin());
    let is_for_borrowing = cause == Cause::Overcommitted && usage.is_a_borrower;
    // No request buys more inodes, so nothing would keep the job from coming back for ever.
    let is_granted = (matches!(cause, Cause::JobLimit | Cause::TimeOver) || is_for_borrowing)
        && !matches!(resource, Resource::Inodes(_))
        && job.claim.as_ref()?.deserves_grace
        && is_within_the_margin
        && !lacks_room(node, shortages, job);
    is_granted.then_some(length)
}

/// A borrower has to go only once memory is short, so it keeps the first quarter of the reserve.
fn lacks_room(node: &Node, shortages: &Shortages, job: &Job) -> bool {
    let lacks = |resource| match node.level(resource) {
        (level, reserve) if resource == Resource::Memory && job.tenancy.is_a_borrower() => {
            level.free < reserve.0 - reserve.floor()
        }
        _ => shortages.since(resource).is_some(),
    };
    node.thrashing.is_thrashing() || job.resources().into_iter().flatten().any(lacks)
}

pub fn begin(job: &mut Job, order: Order, resource: Resource, usage: &Usage, until: Instant) {
    // An eviction gives no reason, so the access point holds the job by this figure.
    if order.action == Action::Hold {
        let above_its_request = usage.terms.map_or(0, |terms| terms.requested + 1);
        let needed = Some(Suggestion::for_need(usage.proven(), true).size.0.max(above_its_request));
        match resource {
            Resource::Memory => job.account.needed_memory = needed,
            _ => job.account.needed_disk = needed,
        }
    }
    job.life = Life::Saving(Box::new(Grace { order: Order { is_soft: true, ..order }, until }));
}

/// This comes before the policy, which then counts on their space.
pub fn end_those_due(
    node: &mut Node,
    shortages: &Shortages,
    now: Instant,
    effects: &mut Vec<Effect>,
) {
    let cause_to_end = |job: &Job| match &job.life {
        Life::Saving(grace) if now >= grace.until => Some("its time is up"),
        Life::Saving(_) if lacks_room(node, shortages, job) => Some("the node has run short"),
        _ => None,
    };
    let jobs = node.roster.jobs.iter();
    let due: Vec<_> = jobs.filter_map(|(key, job)| Some((*key, cause_to_end(job)?))).collect();
    for (key, cause) in due {
        node.roster.jobs.entry(key).and_modify(|job| end(job, cause, now, effects));
    }
}

pub fn end(job: &mut Job, cause: &str, now: Instant, effects: &mut Vec<Effect>) {
    if let Life::Saving(grace) = &job.life {
        job.condemn(grace.order.clone(), now);
        effects.push(events::job_notice(job, format!("its grace ends, as {cause}")).into());
    }
}
