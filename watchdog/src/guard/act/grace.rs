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
    // No request buys more inodes, so nothing would keep the job from coming back for ever.
    let is_granted = matches!(cause, Cause::JobLimit | Cause::TimeOver)
        && !matches!(resource, Resource::Inodes(_))
        && job.claim.as_ref()?.deserves_grace
        && is_within_the_margin
        && !lacks_room(node.thrashing.is_thrashing(), shortages, job);
    is_granted.then_some(length)
}

fn lacks_room(is_thrashing: bool, shortages: &Shortages, job: &Job) -> bool {
    let mut resources = job.resources().into_iter().flatten();
    is_thrashing || resources.any(|resource| shortages.since(resource).is_some())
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
    let is_thrashing = node.thrashing.is_thrashing();
    for job in node.roster.jobs.values_mut() {
        let Life::Saving(grace) = &job.life else { continue };
        if now >= grace.until {
            end(job, "its time is up", now, effects);
        } else if lacks_room(is_thrashing, shortages, job) {
            end(job, "the node has run short", now, effects);
        }
    }
}

pub fn end(job: &mut Job, cause: &str, now: Instant, effects: &mut Vec<Effect>) {
    if let Life::Saving(grace) = &job.life {
        job.condemn(grace.order.clone(), now);
        effects.push(events::job_notice(job, format!("its grace ends, as {cause}")).into());
    }
}
