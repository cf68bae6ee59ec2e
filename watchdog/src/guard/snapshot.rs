//! Puts the node's state into the policy's terms, and keeps the policy's answer beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::evidence::DiskAccount;
use super::jobs::{Job, Paused};
use super::node::Node;
use super::tuning::{FRESH_FOR, MEASUREMENT_PATIENCE};
use crate::model::{
    Ask, Capability, Decision, JobKey, JobSummary, Moment, OnTrial, Pause, Resource, Snapshot,
    Supply, Usage,
};

/// With every job that is not leaving, whether or not it can be judged.
pub fn take(
    node: &Node,
    scheduler_listens: bool,
    memory_short_since: Option<Instant>,
    now: Instant,
) -> Snapshot {
    let scheduler_would_act = scheduler_listens || !node.enforces();
    let supply = |resource| {
        let (level, reserve) = node.level(resource);
        let (mut lingering, mut arriving, mut users) =
            (0, 0, Vec::with_capacity(node.roster.jobs.len()));
        for (&key, job) in &node.roster.jobs {
            if job.life.is_leaving() {
                lingering += job.lingering(resource, now);
                arriving += job.arriving(resource, now);
            } else {
                let owed = job.pilot.as_ref().map_or(0, |pilot| pilot.arriving(resource));
                arriving += owed.saturating_sub(job.stays(resource));
                users.extend(usage(node, key, job, resource, memory_short_since, now));
            }
        }
        Supply {
            resource,
            headroom: level.free,
            reserve,
            is_settled: match node.partition(resource) {
                Some(partition) => partition.is_settled(now),
                None => memory_short_since.is_none_or(|since| is_memory_settled(node, since, now)),
            },
            is_thrashing: resource == Resource::Memory && node.thrashing.is_thrashing(),
            may_evict: scheduler_would_act
                && is_all_use_bounded(node, resource)
                && lingering <= reserve.floor(),
            arriving,
            left_behind: node.left_behind.get(&resource).copied().unwrap_or_default(),
            under_way: match resource {
                Resource::Disk(index) => node.partitions.list[index].unmeasured_calls(),
                _ => node.reservations.of(resource),
            },
            outside_growth: node.outside.growth(resource, now),
            outside_rate: node.outside.rate(resource),
            users,
        }
    };
    Snapshot {
        time: node.uptime(now),
        supplies: node.resources().into_iter().map(supply).collect(),
    }
}

/// Otherwise a job may be over unseen, and an honest one would go in its place.
fn is_all_use_bounded(node: &Node, resource: Resource) -> bool {
    if resource == Resource::Memory {
        return true;
    }
    // Only a walk finds what a job wrote before it was first seen, and that needs its claim.
    let may_have_older_files = |job: &Job| job.claim.is_none() && !job.memory.was_found_empty();
    let is_over_by_elimination = |job: &Job| {
        let bound = job.elimination.at_least();
        bound > 0
            && job.disk_on(resource).is_some()
            && node.terms(job, resource).is_some_and(|terms| bound > terms.allowance)
    };
    // What was counted before a walk, and has arrived since, is in neither its figure nor the counts.
    let last_arrival = node.partition(resource).and_then(|it| it.losses.outran_the_count);
    let was_walked_too_early = |job: &Job| {
        let begun = job.disk_on(resource).and_then(|disk| disk.figure().begun());
        !job.is_exempt && begun.is_some() && begun < last_arrival
    };
    let may_hide_bytes = || {
        node.lacks(Capability::Writes)
            || node.hides_much(resource)
            || node.roster.present().any(is_over_by_elimination)
            || node.roster.present().any(was_walked_too_early)
    };
    let is_unbounded = node.roster.present().any(may_have_older_files)
        || (matches!(resource, Resource::Disk(_)) && may_hide_bytes());
    !is_unbounded
}

/// The shortage may be no real one, if it rests on pages that a job has since given up again. And
/// until the scans say who keeps the shared pages, the wrong job may look the worst.
fn is_memory_settled(node: &Node, short_since: Instant, now: Instant) -> bool {
    let is_unsettled = |job: &Job| {
        job.memory.may_overstate_the_rewritten(short_since)
            || (now - short_since < MEASUREMENT_PATIENCE
                && node.is_sharing_in_doubt(job)
                && !job.memory.was_scanned_since(short_since))
    };
    !node.roster.jobs.values().filter(|job| !job.life.is_leaving()).any(is_unsettled)
}

pub fn keep_those_in_play(snapshot: &mut Snapshot, node: &Node) {
    let keys_of = |is_meant: fn(&Job) -> bool| -> BTreeSet<JobKey> {
        node.roster.jobs.iter().filter(|(_, job)| is_meant(job)).map(|(key, _)| *key).collect()
    };
    let exempt = keys_of(|job| job.is_exempt);
    // An observed victim runs on, where a real one would have made room.
    let judged = keys_of(|job| job.life.is_reported() || job.life.is_accused());
    for supply in &mut snapshot.supplies {
        supply.users.retain(|user| !exempt.contains(&user.job));
        supply.count_as_leaving(&judged);
    }
}

pub fn moment(node: &Node, everyone: &Snapshot) -> Moment {
    let summary = |job: &Job| JobSummary {
        name: job.name(),
        claim: job.claim.clone(),
        is_exempt: job.is_exempt,
        has_verdict: job.life.is_reported() || job.life.is_accused() || job.life.order().is_some(),
    };
    let size = |supply: &Supply| (node.level(supply.resource).0.total, node.cores(supply.resource));
    Moment {
        clock: node.clock,
        jobs: node.roster.jobs.iter().map(|(key, job)| (*key, summary(job))).collect(),
        snapshot: everyone.clone(),
        sizes: everyone.supplies.iter().map(size).collect(),
    }
}

fn usage(
    node: &Node,
    key: JobKey,
    job: &Job,
    resource: Resource,
    memory_short_since: Option<Instant>,
    now: Instant,
) -> Option<Usage> {
    let unmeasured = Usage {
        job: key,
        amount: 0,
        stays: job.stays(resource),
        is_fresh: false,
        // The probes' count is the only bound on a job that cannot be measured yet.
        ceiling: Some(job.count(resource)),
        presumed: job.presumed(resource),
        leeway: job.leeway(resource),
        is_awaited: job.awaits_request(now),
        growth: job.growth(resource, now),
        rate: job.steady_rate(resource),
        terms: node.terms(job, resource),
        pause: job.paused.as_ref().and_then(|paused| pause(paused, job, resource, now)),
        reprieve: job.reprieve(resource),
        on_trial: None,
        is_a_borrower: resource == Resource::Memory && job.tenancy.is_a_borrower(),
    };
    let measured = match job.amount(resource) {
        Some(amount) => Usage { amount, ceiling: Some(amount), ..unmeasured },
        None => unmeasured,
    };
    if resource == Resource::Memory {
        let is_fresh = job.measured_at(resource) >= Some(now);
        let usage = match job.memory.proven(memory_short_since, now) {
            Some(used) => {
                Usage { is_fresh, amount: used.at_least, ceiling: Some(used.at_most), ..measured }
            }
            None => measured,
        };
        return (!job.cgroups.is_empty()).then_some(usage);
    }
    match (job.disk_on(resource), &job.disk) {
        (Some(disk), _) => {
            let walked = Usage {
                is_fresh: disk.is_fresh(resource, &job.counts, now),
                ceiling: disk.ceiling(resource, &job.counts),
                is_awaited: disk.is_awaited(now),
                ..measured
            };
            let has_to_do_with_a_trial = resource == disk.bytes_on()
                && (disk.proof.is_some() || node.partitions.list[disk.partition].trial.is_some());
            Some(if has_to_do_with_a_trial {
                with_its_trial(walked, node, job, disk, now)
            } else {
                walked
            })
        }
        // Its scratch is on another partition, so it matters only if it was braked at this one's floor.
        (None, Some(own)) => {
            let terms = node.terms(job, Resource::Disk(own.partition))?.for_a_visitor();
            let visitor =
                Usage { is_fresh: true, ceiling: Some(0), terms: Some(terms), ..measured };
            visitor.pause.is_some().then_some(visitor)
        }
        // Nobody knows yet where its scratch is, so all that it wrote may be here.
        (None, None) => Some(measured),
    }
}

fn with_its_trial(usage: Usage, node: &Node, job: &Job, disk: &DiskAccount, now: Instant) -> Usage {
    let trial = node.partitions.list[disk.partition].trial.as_ref();
    if let Some(trial) = trial.filter(|trial| trial.job == usage.job) {
        return Usage { on_trial: Some(trial.demand(job.counts.written)), ..usage };
    }
    match disk.proof.filter(|proof| now - proof.at < FRESH_FOR && proof.at_least > 0) {
        Some(proof) => {
            let amount = if usage.is_fresh { usage.amount } else { proof.at_least };
            let on_trial = proof.is_outside_its_files.then_some(OnTrial::Caught);
            Usage { amount, is_fresh: true, on_trial, ..usage }
        }
        None => usage,
    }
}

fn pause(paused: &Paused, job: &Job, resource: Resource, now: Instant) -> Option<Pause> {
    let pause = paused.on(resource, now)?;
    let Some(disk) = job.disk_on(resource) else { return Some(pause) };
    Some(Pause { ask: ask_beyond_use(paused, job, disk, resource, now), ..pause })
}

/// The policy adds the ask to the job's use, so no block may be in both.
fn ask_beyond_use(
    paused: &Paused,
    job: &Job,
    disk: &DiskAccount,
    resource: Resource,
    now: Instant,
) -> Ask {
    if let Some(walk) = disk.found_since(paused.changed) {
        return paused.ask_beyond(resource, walk);
    }
    let ask = paused.ask(resource);
    if disk.is_awaited(now) {
        return Ask { at_least: 0, ..ask };
    }
    match disk.amount(resource) {
        // The walk is slow or has failed, and what an earlier one counted may hold the same file.
        Some(counted) if disk.is_fresh(resource, &job.counts, now) => {
            Ask { at_least: ask.at_least.saturating_sub(counted), ..ask }
        }
        _ => ask,
    }
}

/// Each resource as the policy saw it, with what it decided.
pub struct Judgement(pub Vec<(Supply, Decision)>);

impl Judgement {
    pub fn decisions(&self) -> impl Iterator<Item = (Resource, &Decision)> + Clone {
        self.0.iter().map(|(supply, decision)| (supply.resource, decision))
    }

    /// Whether a resource that is tight is about to get room back.
    pub fn is_space_on_its_way(&self) -> bool {
        self.0
            .iter()
            .any(|(supply, _)| supply.reserve.is_near(supply.headroom) && supply.arriving > 0)
    }

    pub fn into_decisions(self) -> BTreeMap<Resource, Decision> {
        self.0.into_iter().map(|(supply, decision)| (supply.resource, decision)).collect()
    }
}
