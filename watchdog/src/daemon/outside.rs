//! The use of each resource by everything but the jobs.

use std::collections::BTreeMap;
use std::time::Instant;

use super::job::Job;
use super::slope::Slope;
use super::trend::Trend;
use crate::model::{JobKey, Level, Reserve, Resource};

#[derive(Default)]
pub struct Outside(BTreeMap<Resource, Account>);

#[derive(Default)]
struct Account {
    trend: Trend,
    slope: Slope,
    /// The level that walks of the jobs have already failed to account for.
    explained: Option<i64>,
}

impl Outside {
    /// It is found by subtraction, and rises with every job that starts, so it has to last.
    pub fn rate(&self, resource: Resource) -> f64 {
        self.0.get(&resource).map_or(0.0, |outside| outside.slope.lasting_rate())
    }

    pub fn growth(&self, resource: Resource, now: Instant) -> u64 {
        self.0.get(&resource).map_or(0, |outside| outside.trend.growth(now))
    }

    pub fn forget_the_partitions(&mut self) {
        self.0.retain(|resource, _| *resource == Resource::Memory);
    }

    /// For a job that has become exempt, or has ceased to be. What it has long held goes with it,
    /// and is growth on neither side.
    pub fn change_sides(&mut self, job: &Job, now: Instant) {
        for (&resource, outside) in &mut self.0 {
            let growth = job.trend(resource).map_or(0, |trend| trend.growth(now));
            let settled = job.amount(resource).unwrap_or(0).saturating_sub(growth) as i64;
            outside.trend.shift(if job.is_exempt { settled } else { -settled });
            outside.explained = None;
        }
    }

    pub fn account(
        &mut self,
        resource: Resource,
        (level, reserve): (Level, Reserve),
        jobs: &mut BTreeMap<JobKey, Job>,
        now: Instant,
    ) {
        let measured: u64 = jobs.values().filter_map(|job| present(job, resource)).sum();
        let at_most = level.total as i64 - level.free as i64 - measured as i64;
        let outside = self.0.entry(resource).or_default();
        outside.trend.record(now, at_most);

        let counted = jobs
            .values()
            .filter_map(|job| Some(job.disk_on(resource)?.added_since(resource, &job.counts)));
        let at_least = at_most.saturating_sub_unsigned(counted.sum());
        outside.slope.record(now, at_least);
        let explained = outside.explained.get_or_insert(at_most);
        if at_least > *explained + reserve.floor() as i64 / 2 {
            let disks = jobs.values_mut().filter_map(|job| job.disk.as_mut());
            disks
                .filter(|disk| Some(disk.partition) == resource.partition())
                .for_each(|disk| disk.is_suspect = true);
            *explained = at_most;
        }
        *explained = at_most.min(*explained);
    }

    pub fn note_drops(&mut self, holding: Holding, job: Option<&Job>) {
        for (resource, since, before) in holding.0.into_iter().flatten() {
            let drop =
                before.saturating_sub(job.and_then(|job| present(job, resource)).unwrap_or(0));
            if drop > 0
                && let Some(outside) = self.0.get_mut(&resource)
            {
                outside.trend.undo_dip(since, drop);
                outside.explained = outside.explained.map(|it| it.saturating_add_unsigned(drop));
            }
        }
    }
}

/// What a job holds, as far as is known. It keeps its last walk after its scratch has gone, and an
/// exempt job belongs to the outside.
fn present(job: &Job, resource: Resource) -> Option<u64> {
    let is_there = resource == Resource::Memory || !job.is_cleared();
    job.amount(resource).filter(|_| is_there && !job.is_exempt)
}

/// A job's figures before an update.
pub struct Holding([Option<(Resource, Instant, u64)>; 3]);

impl Holding {
    pub fn of(job: &Job) -> Self {
        let figure =
            |resource| Some((resource, job.measured_at(resource)?, present(job, resource)?));
        Self(job.resources().map(|resource| figure(resource?)))
    }
}
