//! Describes the guard's state for `status`.

use std::cmp::Reverse;
use std::time::Instant;

use watchdog_ebpf::Counts;

use super::health;
use super::status::{
    Activity, JobStatus, LendingStatus, PayloadStatus, ResourceStatus, Status, UseStatus,
};
use crate::guard::{Guard, Job, Node};
use crate::model::{Outlook, Payload, Resource, Text};

pub fn status(guard: &Guard, journal_error: Option<String>, now: Instant) -> Status {
    let node = guard.node();
    let (mut problems, mut unguarded_jobs) = (health::problems(guard, now), Vec::new());
    for job in node.roster.present() {
        if let Some(cause) = health::why_unguarded(job, now) {
            problems.push(format!("job {} is not guarded: {cause}", job.name()));
            unguarded_jobs.push(job.name());
        }
    }
    Status {
        guarding: problems.is_empty(),
        problems,
        unguarded_jobs,
        mode: node.config.mode,
        disarmed_until: node.end_of_disarmament(now),
        config_error: guard.config_error.clone(),
        journal_error,
        gate: node.gate_is_live,
        gate_switched_off: !node.config.gate,
        missing: node.missing.clone(),
        admission_closed: node.closes_admission(),
        scheduler_limit_first: health::is_the_schedulers_limit_first(node),
        capped_jobs: node.caps.jobs.clone(),
        caps_new_jobs: health::are_new_jobs_capped(node),
        scheduler_limits_disk: has_volumes(node),
        lending: node
            .loans
            .as_ref()
            .map(|it| LendingStatus { room: it.room.max(0) as u64, lent: it.lent }),
        resources: resources(guard),
        jobs: node.roster.present().map(|present| job(guard, present)).collect(),
        dropped_events: node.counts.dropped_events,
        dropped_entries: node.counts.dropped_entries,
    }
}

pub fn resources(guard: &Guard) -> Vec<ResourceStatus> {
    let node = guard.node();
    let describe = |resource| {
        let ((level, reserve), outlook) = (node.level(resource), outlook(node, resource));
        ResourceStatus {
            resource: resource.name().into(),
            path: node
                .partition(resource)
                .map(|partition| partition.filesystem.path.display().to_string()),
            headroom: level.free,
            limited_by: node
                .binding_limit()
                .filter(|_| resource == Resource::Memory)
                .map(|confinement| Text::new(confinement.cgroup.as_os_str().as_encoded_bytes())),
            reserve: reserve.0,
            floor: reserve.floor(),
            short: node.decisions.get(&resource).is_some_and(|decision| decision.is_short),
            seconds_to_reserve: outlook.time_left.map(|left| left.as_secs()),
            warning: outlook.is_warned,
        }
    };
    node.resources().into_iter().map(describe).collect()
}

pub fn job(guard: &Guard, job: &Job) -> JobStatus {
    let node = guard.node();
    let use_of = |resource| {
        let terms = node.terms(job, resource);
        UseStatus {
            used: used(node, job, resource),
            requested: terms.map(|terms| terms.requested),
            allowance: terms.map(|terms| terms.allowance),
            limit: terms.and_then(|terms| terms.limit),
            growth_per_second: job.steady_rate(resource) as u64,
        }
    };
    let [memory, disk, inodes] =
        job.resources().map(|resource| resource.map(use_of).unwrap_or_default());
    let resources = job.resources().into_iter().flatten();
    JobStatus {
        job: job.name(),
        slot: slot(job),
        owner: owner(job),
        state: guard.state_of(job),
        exempt: job.is_exempt,
        borrower: job.tenancy.is_a_borrower(),
        memory,
        disk,
        inodes,
        counts: activity(job.counts),
        per_second: activity(job.rates.per_second),
        seconds_left: resources.filter_map(|resource| seconds_left(node, job, resource)).min(),
        global_job_id: job.claim.as_ref().and_then(|claim| claim.global_id.clone()),
        payloads: payloads(job),
    }
}

pub fn slot(job: &Job) -> Option<Text> {
    job.claim.as_ref().map(|claim| Text::new(&claim.slot.0))
}

pub fn owner(job: &Job) -> Option<Text> {
    job.claim.as_ref()?.owner.clone()
}

/// What a job has in a volume of its own is not known.
pub fn used(node: &Node, job: &Job, resource: Resource) -> Option<u64> {
    job.amount(resource).filter(|_| resource == Resource::Memory || !has_volumes(node))
}

fn has_volumes(node: &Node) -> bool {
    node.caps.for_new_jobs.is_some_and(|limits| limits.has_volumes)
}

fn payloads(job: &Job) -> Vec<PayloadStatus> {
    let [_, disk, _] = job.resources();
    let describe = |payload: &Payload| PayloadStatus {
        name: payload.name.clone(),
        memory: payload.memory,
        memory_limit: payload.memory_limit,
        disk: disk.and_then(|disk| job.amount_of(payload, disk)),
    };
    let mut all: Vec<_> =
        job.pilot.iter().flat_map(|pilot| &pilot.payloads).map(describe).collect();
    all.sort_by_key(|payload| Reverse(payload.memory));
    all
}

fn activity(
    Counts { minor_faults, major_faults, charged, written, files, .. }: Counts,
) -> Activity {
    Activity { minor_faults, major_faults, charged, written, files }
}

fn outlook(node: &Node, resource: Resource) -> Outlook {
    node.decisions.get(&resource).map(|decision| decision.outlook).unwrap_or_default()
}

/// A shortage costs a job only once it is over.
fn seconds_left(node: &Node, job: &Job, resource: Resource) -> Option<u64> {
    let rate = job.steady_rate(resource);
    if rate <= 0.0 || job.is_exempt {
        return None;
    }
    let (used, terms) = (job.amount(resource)?, node.terms(job, resource)?);
    let until = |line: u64| (line.saturating_sub(used) as f64 / rate) as u64;
    let until_short = outlook(node, resource).time_left.map(|left| left.as_secs());
    let until_short_and_over = until_short.map(|seconds| seconds.max(until(terms.allowance)));
    terms.limit.map(until).into_iter().chain(until_short_and_over).min()
}
