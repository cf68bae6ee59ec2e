//! How urgently each job's memory and disk have to be measured, worked out once a step.
//!
//! A job that is far from its lines waits for its turn, as the budget allows. The probes' counts
//! bound what it can have taken meanwhile, so it is still braked in time. Once a verdict is near, no
//! job waits.

use std::collections::BTreeMap;
use std::time::Instant;

use super::act::distances::Distances;
use super::jobs::{Job, Urgency};
use super::node::Node;
use super::policy::Policy;
use super::tuning::{BUSY_TICK, PARTS_OF_THE_WAY, RESTING_TICK, TURNS_IF_OVER};
use crate::model::{JobKey, Reprieve, Resource, Ruling};

pub struct Attention {
    /// When each headroom last moved notably, and where to. Every job has a turn then, since what
    /// the jobs' figures do not explain is taken for growth outside them.
    moves: BTreeMap<Resource, (Instant, u64)>,
    turns_given: Instant,
    /// These three are as of the present step.
    pub has_a_headroom_moved: bool,
    is_a_verdict_near: bool,
    paused_for: BTreeMap<Resource, Instant>,
}

impl Attention {
    pub fn new(now: Instant) -> Self {
        let (moves, paused_for) = Default::default();
        Self {
            moves,
            turns_given: now,
            has_a_headroom_moved: false,
            is_a_verdict_near: false,
            paused_for,
        }
    }

    /// Those whose headroom has moved notably since the last step that followed it.
    pub fn moved(&self, node: &Node) -> Vec<Resource> {
        let has_moved = |resource: &Resource| {
            let (now, notable) = (node.level(*resource).0.free, node.notable_change(*resource));
            self.moves.get(resource).is_none_or(|(_, then)| then.abs_diff(now) > notable)
        };
        node.resources().into_iter().filter(has_moved).collect()
    }

    /// For each step, once it has the counts and the headrooms.
    pub fn rank_memory(&mut self, node: &mut Node, policy: &Policy, now: Instant) {
        let moved = self.moved(node);
        self.has_a_headroom_moved = !moved.is_empty();
        for resource in moved {
            self.moves.insert(resource, (now, node.level(resource).0.free));
        }
        self.give_turns(node, now);
        self.is_a_verdict_near = is_a_verdict_near(node, policy);
        self.paused_for.clear();
        for paused in node.roster.pauses() {
            for &resource in &paused.resources {
                let latest = self.paused_for.entry(resource).or_insert(paused.changed);
                *latest = paused.changed.max(*latest);
            }
        }
        let rank = |(&key, job)| self.urgency(node, policy, key, job, Resource::Memory, now);
        let all: Vec<_> = node.roster.jobs.iter().map(rank).collect();
        node.roster.jobs.values_mut().zip(all).for_each(|(job, it)| job.memory_urgency = it);
    }

    /// For each step, once the readings have shown new scratch directories and uncounted growth.
    pub fn rank_disks(&self, node: &mut Node, policy: &Policy, now: Instant) {
        let rank = |(&key, job): (&JobKey, &Job)| {
            let partition = job.disk.as_ref()?.partition;
            let resources = || node.partitions.list[partition].resources(partition);
            let urgency =
                resources().map(|it| self.urgency(node, policy, key, job, it, now)).max()?;
            let short_since = resources().filter_map(|it| policy.shortages.since(it)).min();
            let own_pause = job.paused.as_ref().filter(|paused| paused.is_for(partition));
            let trouble =
                short_since.map(|it| node.started + it).max(own_pause.map(|it| it.changed));
            // Another job's pause starts the trouble only if nothing else has. Otherwise a stream of
            // such pauses would outdate each slow walk before it had found anything.
            let last_pause = resources().filter_map(|it| self.paused_for.get(&it).copied()).max();
            Some((urgency, trouble.or(last_pause)))
        };
        let all: Vec<_> = node.roster.jobs.iter().map(rank).collect();
        for (job, ranked) in node.roster.jobs.values_mut().zip(all) {
            if let Some((disk, ranked)) = job.disk.as_mut().zip(ranked) {
                (job.disk_urgency, disk.trouble_since) = ranked;
            }
        }
    }

    /// To those that have waited longest. Most pauses end with their first figure, which comes first.
    fn give_turns(&mut self, node: &mut Node, now: Instant) {
        let has_a_new_pause = node.roster.pauses().any(|paused| now - paused.since < BUSY_TICK);
        if has_a_new_pause && now - self.turns_given < RESTING_TICK {
            return;
        }
        let turns = node.budget().turns_in(now - std::mem::replace(&mut self.turns_given, now));
        let mut queue: Vec<_> =
            node.roster.jobs.values_mut().map(|job| &mut job.last_turn).collect();
        if turns < queue.len() {
            queue.select_nth_unstable(turns);
        }
        queue.into_iter().take(turns).for_each(|last_turn| *last_turn = now);
    }

    fn urgency(
        &self,
        node: &Node,
        policy: &Policy,
        key: JobKey,
        job: &Job,
        resource: Resource,
        now: Instant,
    ) -> Urgency {
        if !self.is_a_verdict_near && is_far(node, job, resource) {
            return self.by_its_turn(node, job, resource, now);
        } else if job.is_exempt {
            return Urgency::Routine;
        }
        let ((level, reserve), terms) = (node.level(resource), node.terms(job, resource));
        let limit = terms.and_then(|terms| terms.limit).filter(|_| !job.life.is_reported());
        let exceeds = |line: Option<u64>| line.is_some() && job.amount(resource) > line;
        let is_contested =
            level.free < reserve.recovered() || self.paused_for.contains_key(&resource);
        // Only a fresh figure convicts.
        if job.paused.as_ref().is_some_and(|paused| paused.resources.contains(&resource))
            || policy.overstays.time_is_up(resource, key)
            || job.reprieve(resource) == Some(Reprieve::CleansUp)
            || exceeds(limit)
            || (is_contested && exceeds(terms.map(|terms| terms.allowance)))
            || reserve.floor_is_reached(level.free)
        {
            return Urgency::Verdict;
        }
        let added = job.added_since_measured(resource);
        let used_then = job.presumed(resource) - added;
        let wake = terms.and_then(|terms| Distances::for_job(resource, used_then, &terms, 0).wake);
        // No count shows these: a long call, an end, a stall, or what a missing probe would have seen.
        let changes_unseen = resource == Resource::Memory
            && (job.paused.is_some()
                || job.life.is_leaving()
                || node.thrashing.is_thrashing()
                || node.needs_polling());
        let is_half_way = wake.is_some_and(|wake| added as i64 > wake);
        if is_contested || is_half_way || changes_unseen || reserve.is_near(level.free) {
            Urgency::Urgent
        } else {
            Urgency::Routine
        }
    }

    fn by_its_turn(&self, node: &Node, job: &Job, resource: Resource, now: Instant) -> Urgency {
        let (moved, measured) =
            (self.moves.get(&resource).map(|it| it.0), job.measured_at(resource));
        let may_be_leaking = || {
            job.amount(resource) > node.terms(job, resource).map(|terms| terms.allowance)
                && measured
                    .is_some_and(|then| (now - then) * TURNS_IF_OVER >= node.budget().round())
        };
        let is_due = measured < moved.max(Some(job.last_turn)) || may_be_leaking();
        if is_due { Urgency::Routine } else { Urgency::Later }
    }
}

/// Whether its counts show that it is nowhere near a line, and has not moved the headroom notably.
pub fn is_far(node: &Node, job: &Job, resource: Resource) -> bool {
    let Some((terms, amount)) = node.terms(job, resource).zip(job.amount(resource)) else {
        return false;
    };
    let is_over = amount > terms.allowance;
    let next_line = if is_over { terms.limit.unwrap_or(u64::MAX) } else { terms.nearest_line() };
    let added = job.added_since_measured(resource);
    job.is_just_running()
        && job.is_bounded_by_its_counts(resource)
        && !(is_over && node.is_tight(resource))
        && added < next_line.saturating_sub(amount) / PARTS_OF_THE_WAY
        && (added == 0 || added < node.notable_change(resource))
}

fn is_a_verdict_near(node: &Node, policy: &Policy) -> bool {
    let jobs = || node.roster.jobs.values();
    let is_contested = |resource| {
        let (level, reserve) = node.level(resource);
        let may_be_over = |job: &Job| {
            node.terms(job, resource).is_some_and(|terms| job.presumed(resource) > terms.allowance)
        };
        let is_short = reserve.is_short(level.free, policy.shortages.since(resource).is_some());
        let asks = node.roster.pauses().map(|paused| paused.ask(resource).at_most);
        let after_the_calls = asks.fold(level.free, u64::saturating_sub);
        reserve.floor_is_reached(level.free)
            || (is_short && jobs().any(|job| may_be_over(job) || job.tenancy.is_a_borrower()))
            || (reserve.is_near(after_the_calls) && node.has_a_paused_job())
    };
    let passes_the_floor = |ruling: &Ruling| ruling.ration().is_some_and(|it| it.passes_the_floor);
    node.needs_polling()
        || node.thrashing.is_thrashing()
        || node.decisions.values().flat_map(|it| it.rulings.values()).any(passes_the_floor)
        || node.resources().into_iter().any(is_contested)
}
