//! Checks the watchdog's promises against what really happens.
//!
//! P1: a runaway is stopped in time. P2: the right job goes. P3: with room, a job runs on.
//! P4: a pause ends, and harms nothing. P5: a verdict is explained. P6: no job is left paused.
//! P8: only a borrower is evicted for what the node has promised.

mod brakes;
mod pauses;
mod seen;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use super::job::{Phase, TrueJob};
use super::scheduler::CORES;
use super::story::{Act, Fault, Kind};
use super::world::World;
use crate::config::{Capacity, Mode};
use crate::guard::{Effect, Read};
use crate::model::{Answer, CgroupId, Resource, Statement, Survey, Terms, WalkReport};
pub use seen::Seen;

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
    /// These three are as of the last step.
    knew_request: bool,
    had_complete_walk: bool,
    used: [u64; 3],
    /// The most that it has taken between the counts and the measurements, which is then in both.
    taken_during_a_step: [u64; 3],
    has_complete_walk: bool,
    /// What a walk last reported before its verdict.
    walked: [u64; 3],
    /// By cgroup, as each is a job of its own until it has been matched.
    pause_seen_at: BTreeMap<CgroupId, u64>,
    /// When the kernel stopped each, if the daemon could make no step just then.
    stopped_unattended_at: BTreeMap<CgroupId, u64>,
    was_stopped_for_memory: bool,
    waits_for: BTreeSet<Resource>,
    /// The cgroups whose last resume has failed.
    unresumed: BTreeSet<CgroupId>,
    /// When it first took something below each reserve while it was over, in this shortage.
    used_at_the_reserve: BTreeMap<Resource, u64>,
    /// At each cgroup's first alert below each floor, since the job was last resumed.
    used_at_the_floor: BTreeMap<(CgroupId, Resource), u64>,
    /// When a pause of its own last ran out.
    expired_at: Option<u64>,
    /// Its verdict has been checked, and waits for the look at its processes.
    is_accused: bool,
    is_condemned: bool,
    grace_ends: Option<u64>,
    payload_ended_at: Option<u64>,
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
    uncounted_at_step: u64,
    /// The probes count on a partition only from the end of the first step that knows it.
    was_counted_at_step: bool,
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
    is_enforced: bool,
    /// Each headroom and count, as the present step has read them.
    readings: Vec<(Resource, u64, u64)>,
    uncounted_at_reading: u64,
}

fn require(holds: bool, broken: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(broken()) }
}

impl<'a> Promises<'a> {
    pub fn new(world: &World, seen: &'a mut Seen) -> Self {
        let config = world.story.config(Mode::Enforce);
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
            is_enforced: true,
            readings: Vec::new(),
            uncounted_at_reading: 0,
        }
    }

    pub fn daemon_crashed(&mut self) {
        (self.resources, self.steps, self.counts_disk_since) = (BTreeMap::new(), None, None);
        self.is_enforced = true;
        for job in &mut self.jobs {
            (job.view, job.paused_since) = (DaemonsView::default(), None);
        }
    }

    /// A change withdraws every verdict, and ends every wait.
    pub fn take_the_mode(&mut self, is_enforced: bool) {
        if std::mem::replace(&mut self.is_enforced, is_enforced) != is_enforced {
            for JobRecord { view, paused_since, .. } in &mut self.jobs {
                // Any other pause may run out in this very step.
                if view.is_condemned || view.is_accused {
                    view.pause_seen_at.clear();
                }
                (view.is_condemned, view.is_accused) = (false, false);
                (view.grace_ends, *paused_since) = (None, None);
                view.used_at_the_reserve.clear();
            }
            self.resources.values_mut().for_each(|record| record.unjust_wait_since = None);
        }
    }

    pub fn survey(&mut self, world: &World, survey: &Survey) {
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
            Effect::DrawNodeLines { .. } => self.lines_drawn(world),
            Effect::Journal(entry) => self.entry(world, entry)?,
            Effect::Publish(pending) => self.published(world, pending)?,
            Effect::Restrain(cgroup, restraint) => self.restrained(world, cgroup.id, *restraint)?,
            Effect::Resume(cgroup) => self.resumed(world, *cgroup)?,
            Effect::ForceOut { claim, .. } | Effect::Overdue { claim, to_kill: Some(_) } => {
                self.forced_out(world, TrueJob::named(&claim.run))?
            }
            Effect::AbandonWalk(_) => self.seen.abandoned_walks += 1,
            Effect::Answer(thread, Answer::NoSpace) => {
                self.refused(world, CgroupId((*thread).into()))?
            }
            Effect::RankForTheOomKiller { cgroups, is_first: true } => {
                let job = TrueJob::owner_of(cgroups[0].id);
                require(
                    self.is_enforced && self.jobs[job].last_over[Kind::Memory as usize].is_some(),
                    || {
                        format!(
                            "P2: job {job} is put first for the OOM killer, though it was never over"
                        )
                    },
                )?
            }
            Effect::EndPayload { .. } | Effect::SetSwap { is_allowed: false } => {
                require(self.is_enforced, || {
                    format!("P3: {effect:?} came while it does not enforce")
                })?
            }
            Effect::Inspect { case, cgroups, .. } => {
                self.accused(world, TrueJob::owner_of(cgroups[0].id), case)?
            }
            // No promise is about these, or the node's true state shows what they have done.
            Effect::WakeAt(_)
            | Effect::Read(_)
            | Effect::Enrol(_)
            | Effect::Dismiss(_)
            | Effect::DrawJobLines(_)
            | Effect::TakeOver
            | Effect::Answer(_, Answer::AskAgain)
            | Effect::RankForTheOomKiller { is_first: false, .. }
            | Effect::WakeParents { .. }
            | Effect::SetSwap { is_allowed: true }
            | Effect::Survey(_)
            | Effect::AskOutcome { .. }
            | Effect::Overdue { to_kill: None, .. }
            | Effect::SaveVerdicts(_)
            | Effect::SavePrograms(_)
            | Effect::ListPayloads { .. }
            | Effect::Scan { .. }
            | Effect::StartWalk(_)
            | Effect::Settle { .. }
            | Effect::JournalWithOutsider(..)
            | Effect::Explain(..)
            | Effect::Record(..)
            | Effect::LogScheduler(_)
            | Effect::CensusTaken
            | Effect::ReportAlive
            | Effect::Reconfigured
            | Effect::ForgetDisarmament => {}
        }
        Ok(())
    }

    pub fn account(&self, world: &World, statement: &Statement) -> Result<(), String> {
        let (index, account) = (TrueJob::named(&statement.run), statement.account);
        let (job, [memory, disk, _]) = (&world.jobs[index], self.jobs[index].peak);
        // Nothing tells what a job has written and deleted from what an outsider took uncounted just
        // then. Only a job that also hides space may be charged with that.
        let deletes =
            |act: &Act| matches!(act, Act::Churn { .. } | Act::Free { kind: Kind::Disk, .. });
        let is_in_doubt = job.hidden > 0 && job.plan.acts.iter().any(deletes);
        let disk = disk + if is_in_doubt { world.uncounted } else { 0 };
        let [memory, disk] = [memory, disk].map(|it| Some(it.next_multiple_of(1 << 20)));
        require(account.peak_memory <= memory && account.peak_disk <= disk, || {
            format!("P5: job {index} has {account:?}, which is more than it has ever used")
        })
    }

    fn begin_step(&mut self, world: &World, known_partitions: usize) -> Result<(), String> {
        self.steps = Some((self.steps.map_or(world.time, |(first, _)| first), world.time));
        let is_known =
            |resource: &Resource| resource.partition().is_none_or(|index| index < known_partitions);
        let read = |it| (it, world.headroom(it), brakes::count(world, it));
        self.readings = world.resources().filter(is_known).map(read).collect();
        self.uncounted_at_reading = world.uncounted;
        self.note_excesses(world);
        for (job, JobRecord { view, .. }) in world.jobs.iter().zip(&mut self.jobs) {
            view.used = job.used;
        }
        self.alerts_are_answered(world)
    }

    /// Only from now on does the kernel go by what the step has read.
    fn lines_drawn(&mut self, world: &World) {
        self.has_drawn_since_the_stops = true;
        let is_at_once = self.steps.is_some_and(|(_, last)| last == world.time);
        for &(resource, headroom, count) in &self.readings {
            if resource != Resource::Memory {
                self.counts_disk_since.get_or_insert(world.time);
            }
            let record = self.resources.entry(resource).or_default();
            let is_short = world.reserve(resource).is_short(headroom, record.short_since.is_some());
            if !is_short {
                self.jobs
                    .iter_mut()
                    .for_each(|job| _ = job.view.used_at_the_reserve.remove(&resource));
            }
            let began = self.steps.map_or(world.time, |(_, last)| last);
            record.short_since = is_short.then(|| record.short_since.unwrap_or(began));
            record.was_counted_at_step = is_at_once || world.kernel.follows(resource);
            (record.headroom_at_step, record.count_at_step) = (headroom, count);
            record.uncounted_at_step = self.uncounted_at_reading;
        }
        self.note_excesses(world);
        for (job, JobRecord { view, .. }) in world.jobs.iter().zip(&mut self.jobs) {
            view.knew_request = view.has_request;
            view.had_complete_walk = view.has_complete_walk;
            for (kind, most) in view.taken_during_a_step.iter_mut().enumerate() {
                *most = job.used[kind].saturating_sub(view.used[kind]).max(*most);
            }
        }
    }

    fn note_pauses(&mut self, world: &World) {
        for (job, JobRecord { view, .. }) in world.jobs.iter().zip(&mut self.jobs) {
            // An alert begins a pause too, even if the daemon cannot slow the job just now.
            let is_paused = |cgroup: &CgroupId| {
                world.kernel.is_paused(*cgroup)
                    || world
                        .kernel
                        .restraints
                        .get(cgroup)
                        .is_some_and(|it| !it.alerted_for.is_empty())
            };
            for cgroup in job.cgroup_ids().filter(is_paused) {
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
                let unwritten = if kind == Kind::Disk { job.unwritten } else { 0 };
                record.peak[kind as usize] =
                    record.peak[kind as usize].max(job.uses(resource) + unwritten);
                let amount = job.uses(resource) + unwritten + world.asked(job, resource);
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
