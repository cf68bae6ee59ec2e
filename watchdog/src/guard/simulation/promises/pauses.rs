//! A pause has a cause and an end, and slows nothing that it need not.

use super::{Promises, require};
use crate::guard::simulation::TICK;
use crate::guard::simulation::job::{Phase, TrueJob};
use crate::guard::simulation::story::Kind;
use crate::guard::simulation::world::World;
use crate::model::CgroupId;

/// If its event is lost, a stop is found by the next step of a node at rest.
const LONGEST_UNSEEN: u64 = 10_000 + TICK;

impl Promises<'_> {
    pub(super) fn pauses_end(&mut self, world: &World) -> Result<(), String> {
        let has_room = world.resources().all(|resource| {
            // A call that has just been given its pass is about to take its room too.
            let calls = world.kernel.restraints.values().filter_map(|restraints| restraints.call);
            let asked: u64 =
                calls.filter(|call| call.target == resource.target()).map(|call| call.length).sum();
            !world.reserve(resource).is_reached(world.headroom(resource).saturating_sub(asked))
        });
        let has_just_stepped = self.steps.is_some_and(|(_, last)| last == world.time);
        for (job, record) in world.jobs.iter().zip(&mut self.jobs) {
            if job.phase != Phase::Running || !world.is_paused(job) || record.view.is_condemned {
                record.paused_since = None;
                continue;
            }
            let (index, since) = (job.index, *record.paused_since.get_or_insert(world.time));
            match record.view.pause_seen_at.values().min() {
                Some(seen) => require(world.time - seen <= world.story.max_pause, || {
                    format!("P4: job {index} stays paused past max_pause")
                })?,
                None => require(world.time - since <= LONGEST_UNSEEN, || {
                    format!("P6: job {index} was left paused")
                })?,
            }
            require(!(has_just_stepped && has_room && world.story.job_limit.is_none()), || {
                format!("P3: job {index} is kept paused with room to spare")
            })?;
        }
        Ok(())
    }

    /// For the moment at which a step begins to measure.
    pub(super) fn alerts_are_answered(&self, world: &World) -> Result<(), String> {
        world.kernel.restraints.iter().try_for_each(|(&cgroup, restraints)| {
            let job = &world.jobs[TrueJob::owner_of(cgroup)];
            let runs_on = job.phase == Phase::Running && !restraints.is_frozen;
            require(restraints.alerted_for.is_empty() || !runs_on, || {
                format!("P4: job {} runs on towards a signal while it is measured", job.index)
            })
        })
    }

    /// Under the old lines, a thread's further stop would have the same key as a note that goes.
    pub(super) fn notes_spent(&self) -> Result<(), String> {
        require(self.has_drawn_since_the_stops, || {
            "P6: notes of stops were spent before new lines, so a new one may be lost".into()
        })
    }

    pub(super) fn throttled(&mut self, job: usize) -> Result<(), String> {
        self.seen.throttles += 1;
        let view = &self.jobs[job].view;
        require(view.is_condemned || view.was_stopped_for_memory, || {
            format!("P4: job {job} was throttled, though it is paused only for a partition")
        })
    }

    pub(super) fn resumed(&mut self, world: &World, cgroup: CgroupId) -> Result<(), String> {
        self.notes_spent()?;
        let index = TrueJob::owner_of(cgroup);
        let (job, record) = (&world.jobs[index], &mut self.jobs[index]);
        // A job can be condemned for its scratch directory before its cgroup has been matched.
        let must_stay = record.view.is_condemned && record.view.has_request;
        require(job.phase != Phase::Running || !must_stay, || {
            format!("P1: job {index} was resumed in spite of its verdict")
        })?;
        record.view.was_stopped_for_memory = false;
        record.view.used_at_the_floor.clear();
        let lasted = record.view.pause_seen_at.remove(&cgroup).map(|seen| world.time - seen);
        if job.phase != Phase::Running || lasted.is_none_or(|lasted| lasted < world.story.max_pause)
        {
            return Ok(());
        }
        record.view.expired_at = Some(world.time);
        self.seen.expired_pauses += 1;

        // Where nothing is slow or goes wrong, the first pause to run out is never an offender's.
        let story = world.story;
        let is_smooth = story.mishaps.is_empty()
            && story.max_pause >= 6000
            && story.jobs.iter().all(|plan| plan.walk_takes < 1000 && plan.starts_at >= 1500)
            && self.jobs.iter().all(|record| {
                record.verdict_at.is_none()
                    && record.view.expired_at.is_none_or(|at| at == world.time)
            });
        let escapes_on = Kind::ALL.into_iter().find(|&kind| {
            let resource = kind.on(job.partition);
            job.uses(resource) > self.jobs[index].terms[kind as usize].allowance
                && self.resources[&resource]
                    .short_since
                    .is_some_and(|since| world.time - since >= story.max_pause)
        });
        require(!is_smooth || escapes_on.is_none(), || {
            format!(
                "P1: job {index} is over on {escapes_on:?} in a shortage, and was let go with no verdict"
            )
        })
    }
}
