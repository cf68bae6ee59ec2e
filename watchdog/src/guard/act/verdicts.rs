//! Passes the policy's verdicts: words each victim's reason, and condemns it.

use std::time::Instant;

use super::{grace, leftovers, pilots};
use crate::guard::effect::Effect;
use crate::guard::events;
use crate::guard::jobs::{Job, Life};
use crate::guard::node::Node;
use crate::guard::policy::Shortages;
use crate::model::{
    Action, Case, Cause, Claim, LargestFew, Order, Reason, Resource, Subject, Verdict,
};

/// A reason for memory names the job's largest process, and a verdict on a pilot needs its payloads.
/// Those are looked up beside the loop, while the job stays slowed. Any other verdict passes at once.
pub fn accuse(
    node: &mut Node,
    shortages: &Shortages,
    case: Box<Case>,
    now: Instant,
    effects: &mut Vec<Effect>,
) {
    let Some(job) = node.roster.jobs.get_mut(&case.verdict.job) else { return };
    if job.life.is_saving() {
        return grace::end(job, "it goes on taking more", now, effects);
    }
    let is_a_pilot = job.pilot.is_some();
    if (is_a_pilot || case.supply.resource == Resource::Memory) && !job.cgroups.is_empty() {
        job.life = Life::Accused;
        let started = job.claim.as_ref().map_or(node.clock, |claim| claim.started);
        effects.push(Effect::Inspect { case, cgroups: job.cgroups.list(), started, is_a_pilot });
    } else {
        pass(node, shortages, case, now, effects);
    }
}

/// Does nothing if the job has ended since it was accused, or the mode has changed.
pub fn take_inspection(
    node: &mut Node,
    shortages: &Shortages,
    case: Box<Case>,
    now: Instant,
    effects: &mut Vec<Effect>,
) {
    let job = node.roster.jobs.get_mut(&case.verdict.job);
    if let Some(job) = job.filter(|job| job.life.is_accused()) {
        job.life = Life::Running;
        pass(node, shortages, case, now, effects);
    }
}

fn pass(
    node: &mut Node,
    shortages: &Shortages,
    mut case: Box<Case>,
    now: Instant,
    effects: &mut Vec<Effect>,
) {
    let Case { verdict, ref supply, .. } = *case;
    let key = verdict.job;
    if let Some(payloads) = case.inspection.payloads.take() {
        pilots::take_listing(node, key, payloads, now);
    }
    let (Some(job), Some(usage)) = (node.roster.jobs.get(&key), supply.usage_of(key)) else {
        return;
    };
    let blame = match verdict.cause() {
        Cause::Overcommitted => None,
        _ => pilots::blame(node, supply.resource, usage, now),
    };
    let grace = grace::length(node, shortages, supply.resource, usage, verdict.cause())
        .filter(|_| blame.is_none());
    let culprit = blame.as_ref().map(|blame| blame.culprit.clone());
    let Some((reason, claim)) = reason(node, job, &case, now).zip(job.claim.as_ref()) else {
        return;
    };
    let reason = Reason { culprit, ..reason };
    let order = order(claim, verdict, &reason);
    let action = match (&blame, grace) {
        (Some(_), _) => Action::EndPayload,
        (_, Some(_)) => Action::Evict,
        _ => verdict.action,
    };
    let verdict = Verdict { action, ..verdict };
    effects.push(events::verdict(node, job, verdict, &reason, grace).into());
    let is_enforced = node.enforces();
    let Some(job) = node.roster.jobs.get_mut(&key) else { return };
    job.account.verdicts += u64::from(is_enforced);
    match (blame, grace) {
        (Some(blame), _) if !is_enforced => pilots::report(job, &blame),
        _ if !is_enforced => job.life = Life::Reported,
        (Some(blame), _) => pilots::end_payload(key, job, blame, effects),
        (_, Some(length)) => grace::begin(job, order, supply.resource, usage, now + length),
        _ => job.condemn(order, now),
    }
    leftovers::note(node, key, case.inspection.leftovers.take(), effects);
    case.verdict = verdict;
    effects.push(Effect::Explain(case, Box::new(reason)));
}

fn order(claim: &Claim, verdict: Verdict, reason: &Reason) -> Order {
    Order {
        slot: claim.slot.clone(),
        run: claim.run.clone(),
        action: verdict.action,
        reason: reason.to_string(),
        is_for_memory: reason.resource == Resource::Memory,
        is_soft: false,
        subject: Subject {
            job: Some(claim.name.clone()),
            global_id: claim.global_id.clone(),
            owner: claim.owner.clone(),
            starts: claim.starts,
            core_seconds: reason.terms.run_time.as_secs() * u64::from(claim.cores),
        },
    }
}

fn reason(node: &Node, job: &Job, case: &Case, now: Instant) -> Option<Reason> {
    let Case { verdict, supply, inspection, .. } = case;
    let (usage, rules) = (supply.usage_of(verdict.job)?, node.config.rules());
    let largest = match supply.resource {
        Resource::Memory => inspection.processes.first(),
        Resource::Disk(_) => job.largest_files().and_then(LargestFew::first),
        Resource::Inodes(_) => None,
    };
    Some(Reason {
        resource: supply.resource,
        cause: verdict.cause(),
        used: usage.amount,
        asked: usage.ask().at_least,
        terms: usage.terms?,
        headroom: supply.headroom,
        growth_per_second: job.latest_rate(supply.resource, now),
        largest: largest.cloned(),
        unfound: job.unfound().filter(|_| matches!(supply.resource, Resource::Disk(_))),
        max_time_over: rules.max_time_over.unwrap_or_default(),
        is_out_of_starts: (rules.action, verdict.action) == (Action::Evict, Action::Hold),
        is_a_borrower: usage.is_a_borrower,
        culprit: None,
    })
}
