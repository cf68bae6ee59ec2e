//! Passes the policy's verdicts: words each victim's reason, and condemns it.

use std::time::Instant;

use super::{grace, pilots};
use crate::guard::effect::{Case, Effect, Read};
use crate::guard::events;
use crate::guard::jobs::{Job, Life};
use crate::guard::node::Node;
use crate::guard::policy::Shortages;
use crate::guard::snapshot::Judgement;
use crate::model::{
    Action, Cause, Claim, Decision, LargestFew, Order, Reason, Resource, Subject, Supply, Verdict,
};

/// A reason for memory names the job's largest process, and an alarm its shared memory. A verdict
/// on a pilot needs its payloads.
pub fn processes_to_name(
    node: &Node,
    judgement: &Judgement,
    names_an_outsider: bool,
) -> Option<Read> {
    let on_memory = judgement.decisions().filter(|(resource, _)| *resource == Resource::Memory);
    let of_jobs: Vec<_> = on_memory
        .flat_map(|(_, decision)| decision.verdicts())
        .filter_map(|verdict| {
            let job = node.roster.jobs.get(&verdict.job)?;
            Some((verdict.job, job.cgroups.list(), job.claim.as_ref()?.started))
        })
        .collect();
    let outside_of = names_an_outsider.then(|| {
        let jobs = node.roster.jobs.values().filter(|job| !job.is_exempt);
        jobs.flat_map(|job| job.cgroups.list()).collect()
    });
    let verdicts = judgement.decisions().flat_map(|(_, decision)| decision.verdicts());
    let pilots: Vec<_> = verdicts
        .filter_map(|verdict| {
            let pilot = node.roster.jobs.get(&verdict.job).filter(|job| job.pilot.is_some())?;
            Some((verdict.job, pilot.cgroups.list()))
        })
        .collect();
    let is_needed = names_an_outsider || !of_jobs.is_empty() || !pilots.is_empty();
    is_needed.then_some(Read::Processes { of_jobs, outside_of, pilots })
}

/// One verdict, with what the policy saw and the processes that have been read for it.
pub struct Charge<'a> {
    pub supply: &'a Supply,
    pub decision: &'a Decision,
    pub verdict: Verdict,
    pub processes: LargestFew,
}

/// Returns what `explain` needs. The policy passes a verdict only on a job whose request is known.
pub fn pass(
    node: &mut Node,
    shortages: &Shortages,
    Charge { supply, decision, verdict, processes }: Charge,
    now: Instant,
    effects: &mut Vec<Effect>,
) -> Option<Case> {
    let (key, usage) = (verdict.job, supply.usage_of(verdict.job)?);
    if let Some(job) = node.roster.jobs.get_mut(&key).filter(|job| job.life.is_saving()) {
        grace::end(job, "it goes on taking more", now, effects);
        return None;
    }
    let job = node.roster.jobs.get(&key)?;
    let blame = match verdict.cause() {
        Cause::Overcommitted => None,
        _ => pilots::blame(node, supply.resource, usage, now),
    };
    let grace = grace::length(node, shortages, supply.resource, usage, verdict.cause())
        .filter(|_| blame.is_none());
    let culprit = blame.as_ref().map(|blame| blame.culprit.clone());
    let reason = Reason { culprit, ..reason(node, job, supply, verdict, &processes, now)? };
    let order = order(job.claim.as_ref()?, verdict, &reason);
    let action = match (&blame, grace) {
        (Some(_), _) => Action::EndPayload,
        (_, Some(_)) => Action::Evict,
        _ => verdict.action,
    };
    let verdict = Verdict { action, ..verdict };
    effects.push(events::verdict(node, job, verdict, &reason, grace).into());
    let is_enforced = node.enforces();
    if is_enforced && order.subject.starts.is_none() && node.config.hold_after.is_some() {
        let message = "its starts are not known, so hold_after cannot hold it: save the output \
                       of `condor-watchdog condor-config` anew";
        effects.push(events::job_alarm(job, message.into()).into());
    }

    let job = node.roster.jobs.get_mut(&key)?;
    job.account.verdicts += u64::from(is_enforced);
    match (blame, grace) {
        (Some(blame), _) if !is_enforced => pilots::report(job, &blame),
        _ if !is_enforced => job.life = Life::Reported,
        (Some(blame), _) => pilots::end_payload(key, job, blame, effects),
        (_, Some(length)) => grace::begin(job, order, supply.resource, usage, now + length),
        _ => job.condemn(order, now),
    }
    Some(Case {
        verdict,
        reason: reason.to_string(),
        payload: reason.culprit.map(|culprit| culprit.name),
        supply: supply.clone(),
        verdicts: decision.verdicts().collect(),
        processes,
    })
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

fn reason(
    node: &Node,
    job: &Job,
    supply: &Supply,
    verdict: Verdict,
    processes: &LargestFew,
    now: Instant,
) -> Option<Reason> {
    let (usage, rules) = (supply.usage_of(verdict.job)?, node.config.rules());
    let largest = match supply.resource {
        Resource::Memory => processes.first(),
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
        max_time_over: rules.max_time_over.unwrap_or_default(),
        is_out_of_starts: (rules.action, verdict.action) == (Action::Evict, Action::Hold),
        culprit: None,
    })
}
