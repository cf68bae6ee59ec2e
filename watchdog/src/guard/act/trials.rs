//! Puts a job on trial once a verdict may hang on space that its files do not show.

use std::cmp::Reverse;
use std::time::Instant;

use crate::guard::evidence::Proof;
use crate::guard::evidence::trial::{Finding, Sight, Trial};
use crate::guard::jobs::{Job, Life};
use crate::guard::node::Node;
use crate::guard::tuning::{CREEP_IN_RATIONS, IDLE_AFTER, LAG_OF_EACH_CPU, UNCOUNTED};
use crate::model::{JobKey, Resource};

/// For each step.
pub fn follow(node: &mut Node, now: Instant) {
    for index in 0..node.partitions.list.len() {
        let ongoing = node.partitions.list[index].trial.take();
        if !node.enforces() {
            continue;
        }
        let trial = ongoing.and_then(|trial| go_on_with(trial, node, index, now));
        let next = || {
            let suspect = next_suspect(node, index, now)?;
            let count = node.roster.jobs[&suspect].counts.written;
            let trial = Trial::new(suspect, count, noise(node, index), now);
            has_room_for(&trial, node, Resource::Disk(index), 0).then_some(trial)
        };
        node.partitions.list[index].trial = trial.or_else(next);
    }
}

/// The use up to which a job on trial may creep. Its walks show none of that, so its count decides.
pub fn end_of_its_creep(node: &Node, key: JobKey, resource: Resource) -> Option<u64> {
    let Resource::Disk(index) = resource else { return None };
    let (partition, job) = (node.partitions.list.get(index)?, node.roster.jobs.get(&key)?);
    let trial = partition.trial.as_ref().filter(|trial| trial.job == key)?;
    let taken = job.counts.written.saturating_sub(trial.first_count);
    let left = (CREEP_IN_RATIONS * partition.reserve.ration()).saturating_sub(taken);
    Some(job.presumed(resource) + left)
}

/// A run is four times this, and so at most a quarter of the floor.
fn noise(node: &Node, index: usize) -> u64 {
    let in_batches = UNCOUNTED.0.max(LAG_OF_EACH_CPU.0 * u64::from(node.memory.cpus));
    in_batches.min(node.partitions.list[index].reserve.floor() / 16)
}

fn is_writing(job: &Job, index: usize, now: Instant) -> bool {
    job.elimination.last_wrote.is_some_and(|then| now - then < IDLE_AFTER)
        || job.paused.as_ref().is_some_and(|paused| paused.is_for(index))
}

/// Busy neighbours leave every bound useless. At the floor they wait, so a trial is still sharp.
fn may_be_anyones(node: &Node, resource: Resource) -> bool {
    let (level, reserve) = node.level(resource);
    reserve.floor_is_reached(level.free) && node.hides_much(resource)
}

fn has_room_for(trial: &Trial, node: &Node, resource: Resource, count: u64) -> bool {
    let ((level, reserve), left) = (node.level(resource), trial.left_to_run(count));
    left == 0 || level.free > reserve.floor() / 8 + left
}

/// Whether the job would be in trouble, if it turned out to take space that no walk finds.
fn is_at_stake(node: &Node, job: &Job, resource: Resource) -> bool {
    let Some(terms) = job.disk_on(resource).and(node.terms(job, resource)) else { return false };
    let ((level, reserve), bound) = (node.level(resource), job.elimination.at_least());
    let may_be_filling_it = may_be_anyones(node, resource) && job.count(resource) > terms.allowance;
    terms.limit.is_some_and(|limit| bound > limit)
        || (reserve.is_reached(level.free) && bound > terms.allowance)
        || may_be_filling_it
}

fn next_suspect(node: &Node, index: usize, now: Instant) -> Option<JobKey> {
    let (resource, noise) = (Resource::Disk(index), noise(node, index));
    let may_be_anyones = may_be_anyones(node, resource);
    let has_news = |then| node.outside.remainder(resource) > then + 4 * noise as i64;
    let is_suspect = |job: &Job| {
        let may_have =
            if may_be_anyones { job.count(resource) } else { job.elimination.at_least() };
        let Some(disk) = job.disk_on(resource).filter(|_| may_have > noise) else { return false };
        is_writing(job, index, now)
            && matches!(job.life, Life::Running)
            && may_have > disk.findable(resource, &job.counts) + noise
            && disk.tried_at.is_none_or(has_news)
            && is_at_stake(node, job, resource)
    };
    let jobs = node.roster.jobs.iter().filter(|(_, job)| is_suspect(job));
    let tried_at = |job: &Job| job.disk.as_ref()?.tried_at;
    let first = jobs.min_by_key(|(_, job)| (tried_at(job), Reverse(job.elimination.at_least())));
    first.map(|(key, _)| *key)
}

/// `None` once it has ended.
fn go_on_with(mut trial: Trial, node: &mut Node, index: usize, now: Instant) -> Option<Trial> {
    let (resource, partition) = (Resource::Disk(index), &node.partitions.list[index]);
    let job = node.roster.jobs.get(&trial.job)?;
    let is_needed = matches!(job.life, Life::Running) && is_at_stake(node, job, resource);
    if !is_needed || !has_room_for(&trial, node, resource, job.counts.written) {
        return None;
    }
    let job = node.roster.jobs.get_mut(&trial.job)?;
    let lasted = now - trial.stage_began;
    let is_given_up = match &job.paused {
        _ if !trial.is_waiting() => {
            lasted >= IDLE_AFTER
                && job.elimination.last_wrote.is_none_or(|at| now - at >= IDLE_AFTER)
        }
        Some(paused) => now - paused.since >= node.config.max_pause.0,
        None => true,
    };
    let disk = job.disk.as_mut()?;
    let sight = Sight {
        count: job.counts.written,
        course: job.elimination.course,
        beyond_the_count: partition.losses.beyond_the_count(),
        found: disk
            .walked_since(trial.stage_began)
            .filter(|_| partition.has_settled_since(trial.stage_began)),
        is_walk_whole: disk.failures.is_none(),
    };
    let finding = if is_given_up { Some(Finding::Nothing) } else { trial.follow(sight, now) };
    match finding {
        None => return Some(trial),
        Some(Finding::Nothing) => {}
        Some(Finding::SomethingElseTakesSpace) => job.elimination.withdraw(),
        Some(Finding::Unfound(added)) => {
            let is_outside_its_files = trial.had_whole_walks(sight);
            let found = sight.found.filter(|_| is_outside_its_files);
            job.elimination.raise_to(found.map_or(0, |found| found + added));
            let at_least = job.elimination.at_least();
            disk.proof = Some(Proof { at_least, at: now, is_outside_its_files });
        }
    }
    disk.tried_at = Some(node.outside.remainder(resource));
    None
}
