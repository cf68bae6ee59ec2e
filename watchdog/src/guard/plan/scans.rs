//! Decides when a job's page tables are read beside the loop, for the pages that it has lazily freed.

use std::time::Instant;

use crate::guard::effect::Effect;
use crate::guard::node::Node;
use crate::model::Resource;

/// Starts what is due, and returns when more will be.
pub fn start_those_due(
    node: &mut Node,
    short_since: Option<Instant>,
    now: Instant,
    effects: &mut Vec<Effect>,
) -> Option<Instant> {
    let is_tight = node.is_tight(Resource::Memory);
    let mut next: Option<Instant> = None;
    for (&key, job) in node.roster.jobs.iter_mut().filter(|(_, job)| !job.life.is_leaving()) {
        let is_near_a_verdict = is_tight || job.paused.is_some();
        match job.memory.next_scan(is_near_a_verdict, short_since, now) {
            Some(at) if at <= now => {
                job.memory.start_scan(now);
                effects.push(Effect::Scan { job: key, cgroups: job.cgroups.list() });
            }
            Some(at) => next = Some(next.map_or(at, |earliest| earliest.min(at))),
            None => {}
        }
    }
    next
}
