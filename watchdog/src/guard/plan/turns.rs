//! On a node with many jobs, those that are far from their lines are measured by turns.
//!
//! The probes' counts bound what such a job can have taken since its figure, so it is still braked
//! in time. Once a verdict is near, no job waits for its turn.

use std::collections::BTreeMap;
use std::time::Instant;

use super::cadence::ticks_in;
use crate::guard::jobs::{Job, Turn, Turns};
use crate::guard::node::Node;
use crate::guard::policy::Shortages;
use crate::model::{JobKey, Resource, Ruling};

/// In usual steps.
const PERIOD: u64 = 6;
/// It takes four figures to name a leak.
const PERIOD_IF_OVER: u64 = 2;
/// A job is far from a line until its counts have covered one part in this many of the way there.
const PARTS_OF_THE_WAY: u64 = 4;

/// Every job is due once a headroom has moved by much, since what the jobs' figures do not explain
/// is taken for growth outside them.
#[derive(Default)]
pub struct Rounds(BTreeMap<Resource, Round>);

#[derive(Clone, Copy)]
struct Round {
    began: Instant,
    headroom: u64,
}

impl Rounds {
    /// For each step, once it has the counts.
    pub fn give_turns(&mut self, node: &mut Node, shortages: &Shortages, now: Instant) {
        if !node.is_crowded() || is_a_verdict_near(node, shortages) {
            self.0.clear();
            node.roster.jobs.values_mut().for_each(|job| job.turns = Turns::default());
            return;
        }
        for resource in node.resources() {
            let next = Round { began: now, headroom: node.level(resource).0.free };
            let round = self.0.entry(resource).or_insert(next);
            if round.headroom.abs_diff(next.headroom) > node.notable_change(resource) {
                *round = next;
            }
        }
        let ticks = ticks_in(node.uptime(now));
        let turns_of = |(&key, job): (&JobKey, &Job)| {
            let turn = |resource| self.turn(node, key, job, resource, ticks).unwrap_or_default();
            let partition = job.disk.as_ref().map(|disk| disk.partition);
            let on_disk = partition.map(|index| node.partitions.list[index].resources(index));
            Turns {
                memory: turn(Resource::Memory),
                disk: on_disk.and_then(|resources| resources.map(turn).min()).unwrap_or_default(),
            }
        };
        let all: Vec<_> = node.roster.jobs.iter().map(turns_of).collect();
        node.roster.jobs.values_mut().zip(all).for_each(|(job, turns)| job.turns = turns);
    }

    /// `None` for a job that is not far from its lines.
    fn turn(
        &self,
        node: &Node,
        key: JobKey,
        job: &Job,
        resource: Resource,
        ticks: u32,
    ) -> Option<Turn> {
        (job.is_just_running() && job.is_bounded_by_its_counts(resource)).then_some(())?;
        let (terms, amount) = (node.terms(job, resource)?, job.amount(resource)?);
        let is_over = amount > terms.allowance;
        if is_over && node.is_tight(resource) {
            return None;
        }
        let limit = terms.limit.unwrap_or(u64::MAX);
        let way = if is_over { limit } else { limit.min(terms.allowance) }.checked_sub(amount)?;
        (job.added_since_measured(resource) <= way / PARTS_OF_THE_WAY).then_some(())?;

        let period = if is_over { PERIOD_IF_OVER } else { PERIOD };
        let number_at = |ticks| number_of_the_turn(key, ticks, period);
        let measured = job.measured_at(resource)?;
        let is_due = measured < self.0.get(&resource)?.began
            || number_at(ticks_in(node.uptime(measured))) < number_at(ticks);
        Some(if is_due { Turn::HasCome } else { Turn::IsAwaited })
    }
}

/// Jobs are numbered as they come, so their turns are spread evenly over the period.
fn number_of_the_turn(job: JobKey, ticks: u32, period: u64) -> u64 {
    (u64::from(ticks) + job.0) / period
}

fn is_a_verdict_near(node: &Node, shortages: &Shortages) -> bool {
    let jobs = || node.roster.jobs.values();
    let is_contested = |resource| {
        let (level, reserve) = node.level(resource);
        let may_be_over = |job: &Job| {
            let most =
                job.amount(resource).unwrap_or_default() + job.added_since_measured(resource);
            node.terms(job, resource).is_some_and(|terms| most > terms.allowance)
        };
        let is_short = reserve.is_short(level.free, shortages.since(resource).is_some());
        reserve.floor_is_reached(level.free) || (is_short && jobs().any(may_be_over))
    };
    let passes_the_floor = |ruling: &Ruling| ruling.ration().is_some_and(|it| it.passes_the_floor);
    node.needs_polling()
        || node.thrashing.is_thrashing()
        || (jobs().any(|job| job.paused.is_some()) && node.is_tight_with_the_held_calls())
        || node.decisions.values().flat_map(|it| it.rulings.values()).any(passes_the_floor)
        || node.resources().into_iter().any(is_contested)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::guard::plan::cadence::USUAL_TICK_IF_CROWDED;

    #[test]
    fn each_step_has_its_share_of_the_jobs_and_each_job_a_turn_within_30_seconds() {
        let number = |job, step| {
            number_of_the_turn(JobKey(job), ticks_in(USUAL_TICK_IF_CROWDED * step), PERIOD)
        };
        for step in 0..20 {
            let due = (1..=240).filter(|&job| number(job, step) < number(job, step + 1));
            assert_eq!(due.count(), 40);
        }
        assert!(USUAL_TICK_IF_CROWDED * (PERIOD as u32) < Duration::from_secs(30));
    }
}
