//! Gathers what `explain` shows of one job.

use std::time::Instant;

use super::explanation::{Explanation, Fix, Histories, Item, Point, Rival, Sentence, is_meant};
use super::grounds::{self, Ranked};
use super::{describe, remedy};
use crate::guard::{Guard, Job, Node};
use crate::model::{Case, Cgroup, JobKey, Reason, Resource, Ruling, Supply};

const MOST_RIVALS: usize = 8;
const MOST_RUNNING_JOBS: usize = 32;

/// Each with the cgroups in which its largest processes have yet to be looked up. A job with a verdict
/// has its saved explanation instead.
pub fn running_jobs(guard: &Guard, typed: &str, now: Instant) -> Vec<(Explanation, Vec<Cgroup>)> {
    let snapshot = guard.snapshot(now);
    let is_wanted = |(_, job): &(&JobKey, &Job)| {
        !job.life.is_leaving()
            && !job.life.is_reported()
            && !job.life.is_saving()
            && is_meant(typed, &job.name(), describe::slot(job).as_ref())
    };
    let explain_running = |(&key, job): (&JobKey, &Job)| {
        let permille_of_allowance = |supply: &&Supply| {
            let usage = supply.usage_of(key)?;
            Some((1000.0 * usage.amount as f64 / usage.terms?.allowance as f64) as u64)
        };
        let concern = |supply: &&Supply| {
            let ruling = last_ruling(guard.node(), key, supply.resource);
            (ruling.pauses(), ruling != Ruling::Run, permille_of_allowance(supply))
        };
        // Among equals the last wins, which is to be memory.
        let supply = snapshot.supplies.iter().rev().max_by_key(concern)?;
        Some((explain(guard, key, supply, None, now)?, job.cgroups.list()))
    };
    let jobs = guard.node().roster.jobs.iter().filter(is_wanted).take(MOST_RUNNING_JOBS);
    jobs.filter_map(explain_running).collect()
}

pub fn verdict(guard: &Guard, case: &Case, reason: &Reason, now: Instant) -> Option<Explanation> {
    let verdict = Sentence {
        action: case.verdict.action,
        cause: case.verdict.cause(),
        enforced: guard.node().enforces(),
        reason: reason.to_string(),
        payload: reason.culprit.as_ref().map(|culprit| culprit.name.clone()),
        outcome: None,
    };
    Some(Explanation {
        verdict: Some(verdict),
        largest_processes: Item::list(&case.inspection.processes),
        ..explain(guard, case.verdict.job, &case.supply, Some(case), now)?
    })
}

fn last_ruling(node: &Node, job: JobKey, resource: Resource) -> Ruling {
    node.decisions.get(&resource).map_or(Ruling::Run, |decision| decision.ruling(job))
}

fn explain(
    guard: &Guard,
    key: JobKey,
    supply: &Supply,
    case: Option<&Case>,
    now: Instant,
) -> Option<Explanation> {
    let node = guard.node();
    let job = node.roster.jobs.get(&key)?;
    let verdict = case.map(|case| case.verdict);
    let ruling = verdict.map_or_else(|| last_ruling(node, key, supply.resource), Ruling::Preempt);
    let ranking = grounds::ranking(supply, case.map_or(&[], |case| &case.verdicts));
    let listed = ranking
        .iter()
        .enumerate()
        .filter(|(place, ranked)| *place < MOST_RIVALS || ranked.usage.job == key);
    let rivals: Vec<_> = listed.filter_map(|(_, ranked)| rival(node, ranked)).collect();
    let fix = supply.usage_of(key).and_then(|usage| {
        let is_growing =
            job.latest_rate(supply.resource, now).is_some() && usage.ask().at_least == 0;
        remedy::suggest(guard, job, (supply.resource, usage), verdict, is_growing)
    });
    let [memory, disk, inodes] = job.resources().map(|resource| {
        let points = resource.and_then(|it| job.trend(it)).into_iter().flat_map(|it| it.chart(now));
        points.map(|(seconds_before, used)| Point { seconds_before, used }).collect()
    });
    let mut status = describe::job(guard, job);
    if let Some(judged) =
        supply.usage_of(key).filter(|_| case.is_some() && supply.resource == Resource::Memory)
    {
        // Without a recent scan, a verdict rests on less than the estimate that `status` gives.
        status.memory.used = Some(judged.amount);
    }
    Some(Explanation {
        time: humantime::format_rfc3339_millis(node.clock).to_string(),
        status,
        resources: describe::resources(guard),
        resource: supply.resource.name().into(),
        history: Histories { memory, disk, inodes },
        why: grounds::why(supply, &ranking, key, ruling),
        verdict: None,
        jobs_not_listed: ranking.len() - rivals.len(),
        ranking: rivals,
        largest_files: job.largest_files().map(Item::list).unwrap_or_default(),
        largest_processes: Vec::new(),
        fix: fix.unwrap_or_else(|| Fix { advice: "Nothing.".into(), ..Fix::default() }),
    })
}

fn rival(node: &Node, &Ranked { usage, standing, excess_per_core }: &Ranked) -> Option<Rival> {
    let job = node.roster.jobs.get(&usage.job)?;
    let own_terms = usage.terms.filter(|terms| !terms.are_a_visitors());
    Some(Rival {
        job: job.name(),
        owner: describe::owner(job),
        standing,
        used: usage.amount,
        asked: usage.ask().at_least,
        allowance: own_terms.map(|terms| terms.allowance),
        excess_per_core,
        cores: usage.terms.map(|terms| terms.cores),
        run_seconds: usage.terms.map(|terms| terms.run_time.as_secs()),
    })
}
