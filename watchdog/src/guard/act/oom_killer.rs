//! Should the kernel's OOM killer run all the same, it is to find a job that is over first.
//!
//! It can, as when a job is bound to one NUMA node and uses that up while the machine has room.

use crate::guard::effect::Effect;
use crate::guard::events;
use crate::guard::jobs::{Job, OomRank};
use crate::guard::node::Node;
use crate::model::{CgroupId, Resource};

/// Until some job is over, the scheduler's own scores stand.
pub fn rank_the_jobs(node: &mut Node, effects: &mut Vec<Effect>) {
    let amount_if_over = |job: &Job| {
        let amount = job
            .memory
            .amount()
            .filter(|&it| it > job.claim.as_ref().map_or(0, |claim| claim.memory.0))?;
        let is_over = amount > node.terms(job, Resource::Memory)?.allowance;
        (is_over && node.enforces() && !job.is_exempt).then_some(amount)
    };
    let over: Vec<_> = node.roster.jobs.values().map(amount_if_over).collect();
    let is_any_over = over.iter().any(Option::is_some);
    for (job, over) in node.roster.jobs.values_mut().zip(over) {
        job.oom_rank = match (job.oom_rank, over) {
            // A job can change its own score, so one that keeps growing gets it again.
            (OomRank::First { at }, Some(amount)) if amount < at + at / 4 => continue,
            (_, Some(amount)) => OomRank::First { at: amount },
            (OomRank::First { .. }, None) => OomRank::Last,
            (OomRank::Untouched, None) if is_any_over && job.claim.is_some() => OomRank::Last,
            (_, None) => continue,
        };
        let cgroups = job.cgroups.list();
        effects.push(Effect::RankForTheOomKiller { cgroups, is_first: over.is_some() });
    }
}

/// The end of a pilot's payload is the watchdog's own doing, and has its own entry.
pub fn note_a_kill(node: &mut Node, cgroup: CgroupId, effects: &mut Vec<Effect>) {
    let Some(job) = node.roster.owner_of(cgroup) else { return };
    let is_ours = job.pilot.as_ref().is_some_and(|pilot| !pilot.ended.is_empty());
    if !is_ours && !std::mem::replace(&mut job.has_had_an_oom_kill, true) {
        let job = node.roster.key_of(cgroup).map(|key| &node.roster.jobs[&key]);
        effects.extend(job.map(|job| events::oom_kill(node, job).into()));
    }
}
