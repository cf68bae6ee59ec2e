//! The recorded node at one step, and how it looks under given settings.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};

use super::format::{Step, SupplyFacts, TermsKind, UseFacts, time_at};
use crate::config::{Capacity, Config};
use crate::model::{Bytes, Claim, JobKey, Reserve, Resource, Snapshot, Supply, Terms};

#[derive(Default)]
pub struct Scene {
    jobs: BTreeMap<JobKey, Job>,
    users: BTreeMap<Resource, BTreeMap<JobKey, UseFacts>>,
}

struct Job {
    claim: Option<Claim>,
    was_exempt: bool,
    is_sentenced: bool,
}

impl Scene {
    /// Takes the step's changes, and follows them in the set of jobs that have a verdict.
    pub fn advance(&mut self, step: &mut Step, sentenced: &mut BTreeSet<JobKey>) {
        for job in &step.jobs.gone {
            self.jobs.remove(job);
            sentenced.remove(job);
        }
        for (key, facts) in step.jobs.set.drain(..) {
            let job = Job {
                claim: facts.request.map(|request| request.claim(&facts.name)),
                was_exempt: facts.is_exempt,
                is_sentenced: facts.is_sentenced,
            };
            match (self.jobs.insert(key, job).map(|it| it.is_sentenced), facts.is_sentenced) {
                // The daemon has dropped it, as on being disarmed.
                (Some(true), false) => sentenced.remove(&key),
                // It was passed before a gap.
                (None, true) => sentenced.insert(key),
                _ => false,
            };
        }
        for verdict in &step.verdicts {
            self.jobs.entry(verdict.job).and_modify(|job| job.is_sentenced = true);
        }
        for supply in &mut step.supplies {
            let users = self.users.entry(supply.resource).or_default();
            for job in &supply.users.gone {
                users.remove(job);
            }
            users.extend(supply.users.set.drain(..));
        }
    }

    pub fn claim(&self, job: JobKey) -> Option<&Claim> {
        self.jobs.get(&job)?.claim.as_ref()
    }

    pub fn was_measured(&self, job: JobKey, resource: Resource) -> bool {
        let facts = self.users.get(&resource).and_then(|users| users.get(&job));
        facts.is_some_and(|facts| facts.is_fresh)
    }

    pub fn snapshot(&self, step: &Step, recorded: &Config, config: &Config) -> Result<Snapshot> {
        // The recorded daemon measured afresh only where its own settings had a verdict in view.
        let would_measure = !config.draws_the_same_lines_as(recorded);
        let supply = |facts: &SupplyFacts| {
            let reserve = reserve(facts, step, recorded, config)?;
            let capacity = Capacity::of(facts.total, reserve, facts.cores);
            let usage = |(&job, used): (&JobKey, &UseFacts)| {
                let terms = |it| config.terms(it, facts.resource, capacity, time_at(step.clock_ns));
                let terms = self.claim(job).map(terms);
                let terms = match used.terms {
                    TermsKind::Own => terms,
                    TermsKind::Visitor => terms.map(Terms::for_a_visitor),
                    TermsKind::Unknown => None,
                };
                let mut usage = used.usage(job, terms);
                usage.is_fresh |= would_measure && !usage.is_awaited && usage.ceiling.is_some();
                usage
            };
            let users = self.users.get(&facts.resource).into_iter().flatten();
            anyhow::Ok(Supply {
                resource: facts.resource,
                headroom: facts.headroom,
                reserve,
                is_settled: facts.is_settled
                    || (would_measure && !Reserve(facts.reserve).is_near(facts.headroom)),
                is_thrashing: facts.is_thrashing,
                may_evict: facts.may_evict,
                arriving: facts.arriving,
                left_behind: facts.left_behind,
                under_way: facts.under_way,
                outside_growth: facts.outside_growth,
                outside_rate: facts.outside_rate,
                users: users.map(usage).collect(),
            })
        };
        let supplies = step.supplies.iter().map(supply).collect::<Result<_>>()?;
        Ok(Snapshot { time: Duration::from_nanos(step.uptime_ns), supplies })
    }

    /// An exempt job's growth belongs to the outside.
    pub fn drop_the_exempt(&self, snapshot: &mut Snapshot, config: &Config) {
        for Supply { users, outside_growth: outside, .. } in &mut snapshot.supplies {
            users.retain(|user| {
                let was_exempt = self.jobs.get(&user.job).is_some_and(|job| job.was_exempt);
                let covers =
                    |it: &Claim| config.exempt.covers(it.owner.as_ref(), it.group.as_ref());
                let is_exempt = self.claim(user.job).is_some_and(covers);
                *outside = match (was_exempt, is_exempt) {
                    (false, true) => outside.saturating_add(user.growth),
                    (true, false) => outside.saturating_sub(user.growth),
                    _ => *outside,
                };
                !is_exempt
            });
        }
    }
}

fn reserve(
    supply: &SupplyFacts,
    step: &Step,
    recorded: &Config,
    config: &Config,
) -> Result<Reserve> {
    // A recording does not have the node's CPUs, but those that its slots offer.
    let disks = step.supplies.iter().filter(|it| matches!(it.resource, Resource::Disk(_)));
    let cpus = disks.map(|disk| disk.cores).sum();
    match supply.resource {
        // The daemon takes a reserve from the size that it saw when it first looked.
        Resource::Memory if config.memory.reserve == recorded.memory.reserve => {
            Ok(Reserve(supply.reserve))
        }
        Resource::Memory => config.memory.reserve_of(Bytes(supply.total), cpus),
        _ if config.disk.reserve == recorded.disk.reserve => Ok(Reserve(supply.reserve)),
        Resource::Disk(_) => config.disk.reserve_of(Bytes(supply.total), cpus),
        Resource::Inodes(index) => {
            let disk = step.supplies.iter().find(|it| it.resource == Resource::Disk(index));
            let bytes = disk.context("a partition has inodes but no size")?.total;
            Ok(config.disk.reserve_of(Bytes(bytes), cpus)?.scaled(bytes, supply.total))
        }
    }
}
