//! Tells the admin what a victim leaves behind, and remembers it so that no other job pays for it.

use crate::guard::effect::Effect;
use crate::guard::events;
use crate::guard::node::Node;
use crate::guard::tuning::{FEW_INODES, FEW_LEFTOVER_BYTES};
use crate::model::{JobKey, Leftovers};

/// For a job that has just had its verdict.
pub fn note(node: &mut Node, key: JobKey, in_memory: Option<Leftovers>, effects: &mut Vec<Effect>) {
    let Some(job) = node.roster.jobs.get_mut(&key).filter(|job| job.life.order().is_some()) else {
        return;
    };
    job.memory_that_stays = in_memory.as_ref().map_or(0, |leftovers| leftovers.bytes);
    for leftovers in in_memory.iter().chain(job.files_that_stay()) {
        if leftovers.bytes >= FEW_LEFTOVER_BYTES.0 || leftovers.count > FEW_INODES {
            effects.push(events::job_alarm(job, leftovers.to_string()).into());
        }
    }
    if let Some(unfound) = job.unfound() {
        let message = format!("{unfound} That space may stay after it has gone.");
        effects.push(events::job_alarm(job, message).into());
    }
    for resource in job.resources().into_iter().flatten() {
        *node.left_behind.entry(resource).or_default() += job.stays(resource);
    }
}

/// In any later shortage, they are old files like others.
pub fn forget_unless_they_matter(node: &mut Node) {
    let is_short = |resource: &_| node.decisions.get(resource).is_some_and(|last| last.is_short);
    node.left_behind.retain(|resource, _| is_short(resource));
}
