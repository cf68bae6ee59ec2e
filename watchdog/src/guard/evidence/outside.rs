//! The use of each resource by everything but the jobs.

use std::collections::BTreeMap;
use std::time::Instant;

use super::slope::Slope;
use super::trend::Trend;
use crate::model::{Level, Reserve, Resource};

/// What one job holds of each of its resources, and when that was measured.
pub struct Holding(pub [Option<(Resource, Instant, u64)>; 3]);

#[derive(Default)]
pub struct Outside(BTreeMap<Resource, Account>);

#[derive(Default)]
struct Account {
    trend: Trend,
    slope: Slope,
    /// The level that walks of the jobs have already failed to account for.
    explained: Option<i64>,
    /// The least that no job's figure or count accounts for, as of the last step.
    remainder: i64,
    /// The most that this could be with no help from the jobs: what it was when the resource last
    /// had room, and all that outsiders can have added since.
    of_outsiders: Option<i64>,
}

impl Outside {
    /// It is found by subtraction, and rises with every job that starts, so it has to last.
    pub fn rate(&self, resource: Resource) -> f64 {
        self.0.get(&resource).map_or(0.0, |outside| outside.slope.lasting_rate())
    }

    pub fn growth(&self, resource: Resource, now: Instant) -> u64 {
        self.0.get(&resource).map_or(0, |outside| outside.trend.growth(now))
    }

    pub fn remainder(&self, resource: Resource) -> i64 {
        self.0.get(&resource).map_or(0, |outside| outside.remainder)
    }

    /// What the jobs have taken since the partition became tight, where no walk finds it.
    pub fn unfound(&self, resource: Resource) -> u64 {
        let of_jobs = |outside: &Account| Some(outside.remainder - outside.of_outsiders?);
        self.0.get(&resource).and_then(of_jobs).unwrap_or_default().max(0) as u64
    }

    /// For each step, with the most that outsiders can have added since the last.
    pub fn allow_for_outsiders(&mut self, resource: Resource, added: u64) {
        let outside = self.0.entry(resource).or_default();
        outside.of_outsiders.iter_mut().for_each(|most| *most += added as i64);
    }

    pub fn forget_the_partitions(&mut self) {
        self.0.retain(|resource, _| *resource == Resource::Memory);
    }

    /// As if the outside had always held `amount` more.
    pub fn shift(&mut self, resource: Resource, amount: i64) {
        if let Some(outside) = self.0.get_mut(&resource) {
            outside.trend.shift(amount);
            (outside.explained, outside.of_outsiders) = (None, None);
        }
    }

    /// Takes what the jobs were measured to hold, and what the probes have counted for them since.
    /// Returns whether there is new growth that neither explains.
    pub fn account(
        &mut self,
        resource: Resource,
        (level, reserve): (Level, Reserve),
        measured: u64,
        counted_since: u64,
        now: Instant,
    ) -> bool {
        let at_most = level.total as i64 - level.free as i64 - measured as i64;
        let at_least = at_most.saturating_sub_unsigned(counted_since);
        let outside = self.0.entry(resource).or_default();
        outside.trend.record(now, at_most);
        outside.slope.record(now, at_least);
        outside.remainder = at_least;
        if !reserve.is_near(level.free) || outside.of_outsiders.is_none() {
            outside.of_outsiders = Some(at_most);
        }

        let explained = outside.explained.get_or_insert(at_most);
        let is_unexplained = at_least > *explained + reserve.floor() as i64 / 2;
        if is_unexplained || at_most < *explained {
            *explained = at_most;
        }
        is_unexplained
    }

    /// A job that turns out to hold less has been making the outside look smaller than it was.
    pub fn note_drops(&mut self, before: Holding, after: Option<Holding>) {
        for (index, earlier) in before.0.into_iter().enumerate() {
            let Some((resource, since, amount_before)) = earlier else { continue };
            let drop = match after.as_ref().and_then(|after| after.0[index]) {
                Some((_, _, amount)) => amount_before.saturating_sub(amount),
                None => amount_before,
            };
            if drop > 0
                && let Some(outside) = self.0.get_mut(&resource)
            {
                outside.trend.undo_dip(since, drop);
                for level in outside.explained.iter_mut().chain(&mut outside.of_outsiders) {
                    *level = level.saturating_add_unsigned(drop);
                }
            }
        }
    }
}
