//! Checks the watchdog's promises against what really happens.
//!
//! P1: a runaway is stopped in time. P2: the right job goes. P3: with room, a job runs on.
//! P4: a pause ends, and harms nothing. P5: a verdict is explained. P6: no job is left paused.

mod brakes;
mod pauses;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use super::job::{Phase, TrueJob};
use super::scheduler::CORES;
use super::story::{Fault, Kind};
use super::world::World;
use crate::config::{Capacity, Config};
use crate::guard::{Effect, Read, SiteSurvey};
use crate::model::{CgroupId, Resource, Terms, WalkReport};

/// How often each thing has happened, over all nodes.
#[derive(Debug, Default)]
pub struct Seen {
    /// By `Kind`.
    holds: [u64; 3],
    evictions: u64,
    expired_pauses: u64,
    throttles: u64,
    freezes_instead: u64,
    failed_resumes: u64,
    creeps: u64,
    forced_out: u64,
    inherited_verdicts: u64,
    abandoned_walks: u64,
}

impl Seen {
    pub fn has_holds_of_each_kind(&self) -> bool {
        !self.holds.contains(&0)
    }

    pub fn least(&self) -> u64 {
        let others = [
            self.evictions,
            self.expired_pauses,
            self.throttles,
            self.freezes_instead,
            self.failed_resumes,
            self.creeps,
            self.forced_out,
            self.inherited_verdicts,
            self.abandoned_walks,
        ];
        self.holds.into_iter().chain(others).min().unwrap()
    }
}

/// What is remembered of one job. Arrays are by `Kind`.
#[derive(Default)]
struct JobRecord {
    terms: [Terms; 3],
    last_over: [Option<u64>; 3],
    last_past_limit: [Option<u64>; 3],
    /// The most that it has held.
    peak: [u64; 3],
    paused_since: Option<u64>,
    verdict_at: Option<u64>,
    view: DaemonsView,
}

/// What the present daemon has been told of one job.
#[derive(Default)]
struct DaemonsView {
    has_request: bool,
    /// These two are as of the last step.
    knew_request: bool,
    used: [u64; 3],
    has_complete_walk: bool,
    /// What a walk last reported before its verdict.
    walked: [u64; 3],
    /// By cgroup, as each is a job of its own until it has been matched.
    pause_seen_at: BTreeMap<CgroupId, u64>,
    was_stopped_for_memory: bool,
    waits_for: BTreeSet<Resource>,
    /// The cgroups whose last resume has failed.
    unresumed: BTreeSet<CgroupId>,
    /// When it first took something below each reserve while it was over, in this shortage.
    used_at_the_reserve: BTreeMap<Resource, u64>,
    /// At its first alert below each floor, since it was last resumed.
    used_at_the_floor: BTreeMap<Resource, u64>,
    /// When a pause of its own last ran out.
    expired_at: Option<u64>,
    is_condemned: bool,
}

/// What the present daemon has been told of one resource.
#[derive(Default)]
struct ResourceRecord {
    short_since: Option<u64>,
    /// Since when an honest job has waited at the floor for room that others could make.
    unjust_wait_since: Option<u64>,
    headroom_at_step: u64,
    /// The probes' count at that step.
    count_at_step: u64,
}

pub struct Promises<'a> {
    seen: &'a mut Seen,
    jobs: Vec<JobRecord>,
    resources: BTreeMap<Resource, ResourceRecord>,
    /// When the present daemon first and last drew its lines.
    steps: Option<(u64, u64)>,
    /// Since when it has had the probes count on the partitions.
    counts_disk_since: Option<u64>,
    /// Whether it has drawn its lines since it last read the probes' stops.
    has_drawn_since_the_stops: bool,
}

fn require(holds: bool, broken: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(broken()) }
}

impl<'a> Promises<'a> {
    pub fn new(world: &World, config: &Config, seen: &'a mut Seen) -> Self {
        let record = |job: &TrueJob| {
            let terms = Kind::ALL.map(|kind| {
                let resource = kind.on(job.partition);
                let cores = if kind == Kind::Memory { 0 } else { CORES };
                let capacity = Capacity::of(world.total(resource), world.reserve(resource), cores);
                config.terms(&job.claim(Vec::new()), resource, capacity, SystemTime::UNIX_EPOCH)
            });
            JobRecord { terms, ..JobRecord::default() }
        };
        let jobs = world.jobs.iter().map(record).collect();
        Self {
            seen,
            jobs,
            resources: BTreeMap::new(),
            steps: None,
            counts_disk_since: None,
            has_drawn_since_the_stops: false,
        }
    }

    pub fn daemon_crashed(&mut self) {
        (self.resources, self.steps, self.counts_disk_since) = (BTreeMap::new(), None, None);
        for job in &mut self.jobs {
            (job.view, job.paused_since) = (DaemonsView::default(), None);
        }
    }

    pub fn survey(&mut self, world: &World, survey: &SiteSurvey) {
        for claim in survey.census.iter().flat_map(|census| &census.claims) {
            let index = TrueJob::named(&claim.run);
            self.jobs[index].view.has_request |=
                claim.cgroups.len() == world.jobs[index].cgroup_ids().count();
        }
    }

    pub fn walk(&mut self, job: usize, report: &WalkReport) {
        let view = &mut self.jobs[job].view;
        view.has_complete_walk |= matches!(report, WalkReport::Complete(_));
        if let Some(found) = report.found().filter(|_| !view.is_condemned) {
            view.walked = [0, found.bytes, found.inodes];
        }
    }

    pub fn effect(&mut self, world: &World, effect: &Effect) -> Result<(), String> {
        match effect {
            Effect::Read(Read::Node { partitions, .. }) => {
                self.note_pauses(world);
                if !world.has(Fault::DescriptorsRunOut) {
                    self.begin_step(world, partitions.len())?
                }
            }
            Effect::Read(Read::Stops) => self.has_drawn_since_the_stops = false,
            Effect::DrawNodeLines { .. } => self.has_drawn_since_the_stops = true,
            Effect::Journal(entry) => self.entry(world, entry)?,
            Effect::Publish { pending, .. } => self.published(world, pending)?,
            Effect::Restrain(cgroup, restraint) => self.restrained(world, cgroup.id, *restraint)?,
            Effect::Resume(cgroup) => self.resumed(world, *cgroup)?,
            Effect::ForceOut { claim, .. } | Effect::Kill { claim, .. } => {
                self.forced_out(world, TrueJob::named(&claim.run))?
            }
            Effect::AbandonWalk(_) => self.seen.abandoned_walks += 1,
            _ => {}
        }
        Ok(())
    }

    fn begin_step(&mut self, world: &World, known_partitions: usize) -> Result<(), String> {
        self.steps = Some((self.steps.map_or(world.time, |(first, _)| first), world.time));
        if known_partitions > 0 {
            self.counts_disk_since.get_or_insert(world.time);
        }
        let is_known =
            |resource: &Resource| resource.partition().is_none_or(|index| index < known_partitions);
        for resource in world.resources().filter(is_known) {
            let (record, headroom) =
                (self.resources.entry(resource).or_default(), world.headroom(resource));
            let is_short = world.reserve(resource).is_short(headroom, record.short_since.is_some());
            if !is_short {
                self.jobs
                    .iter_mut()
                    .for_each(|job| _ = job.view.used_at_the_reserve.remove(&resource));
            }
            record.short_since = is_short.then(|| record.short_since.unwrap_or(world.time));
            (record.headroom_at_step, record.count_at_step) =
                (headroom, brakes::count(world, resource));
        }
        self.note_excesses(world);
        for (job, JobRecord { view, .. }) in world.jobs.iter().zip(&mut self.jobs) {
            (view.used, view.knew_request) = (job.used, view.has_request);
        }
        self.alerts_are_answered(world)
    }

    fn note_pauses(&mut self, world: &World) {
        for (job, JobRecord { view, .. }) in world.jobs.iter().zip(&mut self.jobs) {
            for cgroup in job.cgroup_ids().filter(|&cgroup| world.kernel.is_paused(cgroup)) {
                if !view.unresumed.contains(&cgroup) {
                    view.pause_seen_at.entry(cgroup).or_insert(world.time);
                }
            }
        }
    }

    fn note_excesses(&mut self, world: &World) {
        for (job, record) in
            world.jobs.iter().zip(&mut self.jobs).filter(|(job, _)| job.phase != Phase::Queued)
        {
            for kind in Kind::ALL {
                let (resource, terms) = (kind.on(job.partition), record.terms[kind as usize]);
                record.peak[kind as usize] = record.peak[kind as usize].max(job.uses(resource));
                let amount = job.uses(resource) + world.asked(job, resource);
                if amount > terms.allowance {
                    record.last_over[kind as usize] = Some(world.time);
                }
                if terms.limit.is_some_and(|limit| amount > limit) {
                    record.last_past_limit[kind as usize] = Some(world.time);
                }
            }
        }
    }

    /// `problems` are those that `status` would name.
    pub fn after_tick(&mut self, world: &World, problems: &[String]) -> Result<(), String> {
        self.note_excesses(world);
        if let Some((_, last_step)) = self.steps {
            require(world.time - last_step < 30_000, || {
                "P1: the lines lapsed under a running daemon".into()
            })?;
            self.pauses_end(world)?;
            self.failed_resumes_are_followed_up(world, problems)?;
            self.nobody_waits_long_for_a_job_that_is_over(world)?;
            self.verdicts_are_carried_out(world)?;
        }
        Ok(())
    }
}
