//! Puts the node's state into the policy's terms.

use std::collections::BTreeSet;
use std::time::Instant;

use super::job::Job;
use super::node::Node;
use crate::enforce::{Enforcer, Paused};
use crate::model::{Ask, JobKey, Pause, Resource, Snapshot, Supply, Usage};

/// With every job that is not leaving, whether or not it can be judged.
pub fn take(node: &Node, enforcer: &Enforcer, scheduler_listens: bool, now: Instant) -> Snapshot {
    let supply = |resource| {
        let (level, reserve) = node.level(resource);
        let jobs = node.roster.jobs.iter();
        let usage = |(&key, job): (&JobKey, &Job)| {
            let paused = job.id().and_then(|id| enforcer.paused().get(&id));
            let pause = paused.and_then(|paused| pause(paused, job, resource, now));
            usage(node, key, job, resource, pause, now)
        };
        let staying = jobs.clone().filter(|(_, job)| job.exit.is_none());
        let lingering: u64 = jobs.clone().map(|(_, job)| job.lingering(resource, now)).sum();
        Supply {
            may_evict: scheduler_listens && lingering <= reserve.floor(),
            resource,
            headroom: level.free,
            reserve,
            is_settled: node.partition(resource).is_none_or(|it| it.is_settled(now)),
            is_thrashing: resource == Resource::Memory && node.thrashing.is_thrashing(),
            arriving: jobs.map(|(_, job)| job.arriving(resource, now)).sum(),
            outside_growth: node.outside.growth(resource, now),
            outside_rate: node.outside.rate(resource),
            users: staying.filter_map(usage).collect(),
        }
    };
    Snapshot {
        time: now - node.started,
        supplies: node.resources().into_iter().map(supply).collect(),
    }
}

pub fn keep_those_in_play(snapshot: &mut Snapshot, node: &Node) {
    let those = |is_it: fn(&Job) -> bool| -> BTreeSet<JobKey> {
        node.roster.jobs.iter().filter(|(_, job)| is_it(job)).map(|(key, _)| *key).collect()
    };
    let (exempt, reported) = (those(|job| job.is_exempt), those(|job| job.is_reported));
    for supply in &mut snapshot.supplies {
        supply.users.retain(|user| !exempt.contains(&user.job));
        // An observed victim runs on, where a real one would have made room.
        supply.count_as_leaving(&reported);
    }
}

/// The policy adds the ask to the job's use, so no block may be in both.
fn pause(paused: &Paused, job: &Job, resource: Resource, now: Instant) -> Option<Pause> {
    let pause = paused.on(resource)?;
    let Some(disk) = job.disk_on(resource) else { return Some(pause) };
    let less = |counted| Ask { at_least: pause.ask.at_least.saturating_sub(counted), ..pause.ask };
    let ask = match disk.found_since(paused.changed) {
        Some(walk) => paused.ask_beyond(resource, walk),
        None if disk.is_awaited(now) => less(u64::MAX),
        // The walk is slow, and the part that an earlier one has counted may hold the same file.
        None if disk.is_fresh(resource, &job.counts, now) => less(disk.amount(resource)),
        None => pause.ask,
    };
    Some(Pause { ask, ..pause })
}

fn usage(
    node: &Node,
    key: JobKey,
    job: &Job,
    resource: Resource,
    pause: Option<Pause>,
    now: Instant,
) -> Option<Usage> {
    let amount = job.amount(resource).unwrap_or(0);
    let common = Usage {
        job: key,
        amount,
        is_fresh: false,
        ceiling: Some(amount),
        is_awaited: job.awaits_request(now),
        growth: job.trend(resource).map_or(0, |trend| trend.growth(now)),
        rate: job.steady_rate(resource),
        terms: node.terms(job, resource),
        pause,
    };
    if resource == Resource::Memory {
        let is_fresh = job.measured_at(resource) == Some(now);
        return job.cgroup.as_ref().map(|_| Usage { is_fresh, ..common });
    }
    match (job.disk_on(resource), &job.disk) {
        (Some(disk), _) => Some(Usage {
            is_fresh: disk.is_fresh(resource, &job.counts, now),
            ceiling: disk.ceiling(resource, &job.counts),
            is_awaited: disk.is_awaited(now),
            ..common
        }),
        // Its scratch is on another partition, but it has been braked at this one's floor.
        (None, Some(own)) => {
            let terms = node.terms(job, Resource::Disk(own.partition))?.for_a_visitor();
            pause.map(|_| Usage { is_fresh: true, terms: Some(terms), ..common })
        }
        // Nobody knows yet where its scratch is, so all that it wrote may be here.
        (None, None) => {
            let is_inodes = matches!(resource, Resource::Inodes(_));
            let counted = if is_inodes { job.counts.files } else { job.counts.written };
            Some(Usage { ceiling: Some(counted), ..common })
        }
    }
}
