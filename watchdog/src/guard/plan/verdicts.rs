//! Passes the policy's verdicts: freezes each victim, words its reason, and condemns it.

use std::time::Instant;

use crate::guard::effect::{Case, Effect, Read};
use crate::guard::events;
use crate::guard::jobs::{Job, Life};
use crate::guard::node::Node;
use crate::guard::snapshot::Judgement;
use crate::model::{Action, Decision, LargestFew, Order, Reason, Resource, Supply, Verdict};

/// This comes before anything is read for a reason, so that a victim takes no more meanwhile.
pub fn freeze_victims(node: &Node, judgement: &Judgement, effects: &mut Vec<Effect>) {
    if !node.enforces() {
        return;
    }
    let verdicts = judgement.decisions().flat_map(|(_, decision)| &decision.verdicts);
    for job in verdicts.filter_map(|verdict| node.roster.jobs.get(&verdict.job)) {
        effects.extend(job.cgroups.list().into_iter().map(Effect::Freeze));
    }
}

/// A reason for memory names the job's largest process, and an alarm its shared memory.
pub fn processes_to_name(
    node: &Node,
    judgement: &Judgement,
    names_an_outsider: bool,
) -> Option<Read> {
    let on_memory = judgement.decisions().filter(|(resource, _)| *resource == Resource::Memory);
    let of_jobs: Vec<_> = on_memory
        .flat_map(|(_, decision)| &decision.verdicts)
        .filter_map(|verdict| {
            let job = node.roster.jobs.get(&verdict.job)?;
            Some((verdict.job, job.cgroups.list(), job.claim.as_ref()?.started))
        })
        .collect();
    let outside_of = names_an_outsider.then(|| {
        let jobs = node.roster.jobs.values().filter(|job| !job.is_exempt);
        jobs.flat_map(|job| job.cgroups.list()).collect()
    });
    (names_an_outsider || !of_jobs.is_empty()).then_some(Read::Processes { of_jobs, outside_of })
}

/// Returns what `explain` needs. The policy passes a verdict only on a job whose request is known.
pub fn pass(
    node: &mut Node,
    supply: &Supply,
    decision: &Decision,
    verdict: Verdict,
    processes: LargestFew,
    now: Instant,
    effects: &mut Vec<Effect>,
) -> Option<Case> {
    let job = node.roster.jobs.get(&verdict.job)?;
    let claim = job.claim.as_ref()?;
    let reason = reason(node, job, supply, verdict, &processes, now)?;
    effects.push(events::verdict(node, job, verdict, &reason).into());
    let is_enforced = node.enforces();
    if is_enforced && claim.starts.is_none() && node.config.hold_after.is_some() {
        let message = "its starts are not known, so hold_after cannot hold it: save the output \
                       of `condor-watchdog condor-config` anew";
        effects.push(events::job_alarm(job, message.into()).into());
    }
    let reason = reason.to_string();
    let order = Order {
        slot: claim.slot.clone(),
        run: claim.run.clone(),
        action: verdict.action,
        reason: reason.clone(),
        is_for_memory: supply.resource == Resource::Memory,
    };
    let job = node.roster.jobs.get_mut(&verdict.job)?;
    if is_enforced {
        job.condemn(order, now);
    } else {
        job.life = Life::Reported;
    }
    Some(Case {
        verdict,
        reason,
        supply: supply.clone(),
        verdicts: decision.verdicts.clone(),
        processes,
    })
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
        cause: verdict.cause,
        used: usage.amount,
        asked: usage.ask().at_least,
        terms: usage.terms?,
        headroom: supply.headroom,
        growth_per_second: job.latest_rate(supply.resource, now),
        largest: largest.cloned(),
        max_time_over: rules.max_time_over.unwrap_or_default(),
        is_out_of_starts: (rules.action, verdict.action) == (Action::Evict, Action::Hold),
    })
}
