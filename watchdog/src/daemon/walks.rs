//! Runs the slow disk measurements beside the loop.

use std::time::Instant;

use tokio::sync::mpsc::Sender;
use tracing::debug;

use super::Finished;
use super::disk_account::Need;
use super::job::Job;
use super::node::Node;
use super::partition::Partition;
use crate::enforce::Enforcer;
use crate::measure::scratch;
use crate::model::{JobKey, Resource};
use crate::policy::budget::Budget;

const MOST_ROUTINE_WALKS: usize = 4;
const MOST_WALKS: usize = 32;

/// Starts what is due, and returns when more will be.
pub fn start(
    node: &mut Node,
    enforcer: &Enforcer,
    results: &Sender<Finished>,
    now: Instant,
) -> Option<Instant> {
    settle(node, enforcer, results, now);
    date_trouble(node, enforcer, now);
    let disks = node.roster.jobs.values().filter_map(|job| job.disk.as_ref());
    let mut running = disks.filter(|disk| disk.is_walking()).count();
    let need = |(key, job): (&JobKey, &Job)| {
        Some(need(node, enforcer, *key, job, job.disk.as_ref()?.partition))
    };
    let needs: Vec<_> = node.roster.jobs.iter().map(need).collect();
    let mut wanted = Vec::new();
    for ((key, job), need) in node.roster.jobs.iter_mut().zip(needs) {
        let paused = job.id().and_then(|id| enforcer.paused().get(&id));
        let Some((disk, need)) = job.disk.as_mut().zip(need) else { continue };
        disk.need = need;
        disk.sought = paused.map(|it| it.files_on(disk.partition)).unwrap_or_default();
        if job.exit.is_none() {
            wanted.extend(disk.next_walk(need, &job.counts, now).map(|at| (at, need, *key)));
        }
    }
    let next = wanted.iter().map(|(at, ..)| *at).filter(|at| *at > now).min();
    wanted.retain(|(at, ..)| *at <= now);
    wanted.sort_by_key(|&(at, need, _)| (std::cmp::Reverse(need), at));

    node.waiting_walks.clear();
    for (_, need, key) in wanted {
        if running < if need == Need::Routine { MOST_ROUTINE_WALKS } else { MOST_WALKS } {
            running += 1;
            walk(node, key, results, now);
        } else if need == Need::Routine && running == MOST_ROUTINE_WALKS {
            node.waiting_walks.push_back(key);
        }
    }
    next
}

/// Takes the place of a walk that has ended, with no step in between.
pub fn start_next(node: &mut Node, results: &Sender<Finished>) {
    if let Some(key) = node.waiting_walks.pop_front() {
        walk(node, key, results, Instant::now());
    }
}

pub fn is_routine(node: &Node, job: JobKey) -> bool {
    let disk = node.roster.jobs.get(&job).and_then(|job| job.disk.as_ref());
    disk.is_none_or(|disk| disk.need == Need::Routine)
}

fn walk(node: &mut Node, key: JobKey, results: &Sender<Finished>, now: Instant) {
    let Some(Job { disk: Some(disk), cgroup, counts, .. }) = node.roster.jobs.get_mut(&key) else {
        return;
    };
    disk.start_walk(*counts, now);
    let kind = node.partitions.list[disk.partition].filesystem.kind.clone();
    let (path, cgroup, results) = (disk.path.clone(), cgroup.clone(), results.clone());
    let sought = disk.sought.clone();
    tokio::task::spawn_blocking(move || {
        let report = |found, is_complete| {
            results.blocking_send(Finished::Walk { job: key, found, is_complete }).is_ok()
        };
        let found = scratch::measure(&path, &kind, cgroup.as_ref(), &sought, |it| {
            report(it.clone(), false)
        });
        // Nothing found is a lower bound like any other: it convicts nobody.
        let found = found.inspect_err(|error| debug!(?path, "no walk: {error}"));
        report(found.unwrap_or_default(), true);
    });
}

/// Trouble on a partition begins when it runs short, and again with each pause or held call.
fn date_trouble(node: &mut Node, enforcer: &Enforcer, now: Instant) {
    let since = |(index, partition): (usize, &mut Partition)| {
        let is_here = |resource: &Resource| resource.partition() == Some(index);
        let pauses = enforcer.paused().values().filter(|it| it.resources.iter().any(is_here));
        partition.short_since(now).max(pauses.map(|paused| paused.changed).max())
    };
    let since: Vec<_> = node.partitions.list.iter_mut().enumerate().map(since).collect();
    for disk in node.roster.jobs.values_mut().filter_map(|job| job.disk.as_mut()) {
        disk.trouble_since = since[disk.partition];
    }
}

fn need(node: &Node, enforcer: &Enforcer, key: JobKey, job: &Job, partition: usize) -> Need {
    if job.is_exempt {
        return Need::Routine;
    }
    let paused = job.id().and_then(|id| enforcer.paused().get(&id));
    let need_for = |resource: Resource| {
        let (Some(terms), Some(disk)) = (node.terms(job, resource), job.disk_on(resource)) else {
            return Need::Routine;
        };
        let ((level, reserve), amount) = (node.level(resource), disk.amount(resource));
        let is_contested = level.free < reserve.recovered()
            || enforcer.paused().values().any(|paused| paused.resources.contains(&resource));
        let wake = Budget::for_job(resource, amount, &terms).wake;
        if paused.is_some_and(|paused| paused.resources.contains(&resource))
            || terms.limit.is_some_and(|limit| amount > limit)
            || (is_contested && amount > terms.allowance)
            || node.decisions.get(&resource).is_some_and(|it| it.overstayers.contains(&key))
            || reserve.floor_is_reached(level.free)
        {
            Need::Verdict
        } else if is_contested
            || reserve.is_near(level.free)
            || wake.is_some_and(|wake| disk.added_since(resource, &job.counts) as i64 > wake)
        {
            Need::Urgent
        } else {
            Need::Routine
        }
    };
    node.partitions.list[partition]
        .resources(partition)
        .map(need_for)
        .max()
        .unwrap_or(Need::Routine)
}

fn settle(node: &mut Node, enforcer: &Enforcer, results: &Sender<Finished>, now: Instant) {
    for index in 0..node.partitions.list.len() {
        let mut resources = enforcer.paused().values().flat_map(|paused| &paused.resources);
        let is_wanted = resources.any(|resource| resource.partition() == Some(index))
            || node.is_near_reserve(Resource::Inodes(index));
        let partition = &mut node.partitions.list[index];
        if partition.start_settling(is_wanted, now) {
            let (filesystem, results) = (partition.filesystem.clone(), results.clone());
            tokio::task::spawn_blocking(move || {
                let space = crate::measure::filesystem::settle(&filesystem)
                    .inspect_err(|error| debug!("not settled: {error:#}"));
                let _ = results
                    .blocking_send(Finished::Settling { partition: index, space: space.ok() });
            });
        }
    }
}
