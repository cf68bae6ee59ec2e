//! A pause has a cause and an end, and slows nothing that it need not.

use super::{Promises, require};
use crate::guard::simulation::TICK;
use crate::guard::simulation::job::{Phase, TrueJob};
use crate::guard::simulation::story::{Fault, Kind, Role};
use crate::guard::simulation::world::World;
use crate::model::{CgroupId, Restraint};

/// If its event is lost, a stop is found by the next step of a node at rest.
const LONGEST_UNSEEN: u64 = 10_000 + TICK;
const LONGEST_WAIT_FOR_OTHERS: u64 = 10_000;
const RETRIED_WITHIN: u64 = 3 * TICK;

/// Whether the daemon has been unable to resume a job of late.
fn resumes_have_failed(world: &World) -> bool {
    world.story.mishaps.iter().any(|mishap| {
        matches!(mishap.fault, Fault::ResumesFail | Fault::DescriptorsRunOut)
            && (mishap.from..mishap.from + mishap.lasts + RETRIED_WITHIN).contains(&world.time)
    })
}

impl Promises<'_> {
    pub(super) fn failed_resumes_are_followed_up(
        &self,
        world: &World,
        problems: &[String],
    ) -> Result<(), String> {
        let is_stuck = |job: &&TrueJob| !self.jobs[job.index].view.unresumed.is_empty();
        let Some(TrueJob { index, .. }) = world.jobs.iter().find(is_stuck) else { return Ok(()) };
        require(resumes_have_failed(world), || format!("P6: job {index} was left paused"))?;
        require(problems.iter().any(|problem| problem.contains("is tried again")), || {
            format!("P5: the resume of job {index} has failed, and status does not say so")
        })
    }

    /// Only where the daemon can know who is over, and nothing outside takes what is freed.
    pub(super) fn nobody_waits_long_for_a_job_that_is_over(
        &mut self,
        world: &World,
    ) -> Result<(), String> {
        let is_smooth = world.story.faults_at(world.time).next().is_none()
            && world
                .story
                .jobs
                .iter()
                .all(|plan| plan.walk_takes < 1000 && plan.role != Role::Exempt);
        for (&resource, record) in &mut self.resources {
            let (mut honest_waits, mut room) = (false, world.headroom(resource));
            let is_at_the_floor = world.reserve(resource).floor_is_reached(room);
            for (job, known) in world.jobs.iter().zip(&self.jobs) {
                let allowance = known.terms[Kind::of(resource) as usize].allowance;
                if job.phase != Phase::Running || known.view.is_condemned {
                    continue;
                }
                // Space that it has hidden before counts only if it goes on hiding more.
                if job.frees(resource) > allowance {
                    room += job.frees(resource);
                } else if job.uses(resource) <= allowance {
                    honest_waits |= known.view.waits_for.contains(&resource);
                }
            }
            let is_leaving = |(job, known): (&TrueJob, &super::JobRecord)| {
                job.uses(resource) > 0 && (job.phase != Phase::Running || known.view.is_condemned)
            };
            let is_unjust = is_smooth
                && is_at_the_floor
                && honest_waits
                && !world.reserve(resource).floor_is_reached(room)
                && !world.jobs.iter().zip(&self.jobs).any(is_leaving);
            let since = record.unjust_wait_since.unwrap_or(world.time);
            record.unjust_wait_since = is_unjust.then_some(since);
            require(!is_unjust || world.time - since <= LONGEST_WAIT_FOR_OTHERS, || {
                format!("P2: honest jobs wait at the floor of {resource:?} for those that are over")
            })?;
        }
        Ok(())
    }

    pub(super) fn pauses_end(&mut self, world: &World) -> Result<(), String> {
        // The room of a payload or a job that this very step has ended is for the next one to see.
        let has_ended_one = self.jobs.iter().any(|it| it.view.payload_ended_at == Some(world.time))
            || world.jobs.iter().any(|job| job.phase == Phase::Dead { since: world.time });
        let has_room = !has_ended_one
            && world.resources().all(|resource| {
                // A call that has just been given its pass is about to take its room too.
                let calls =
                    world.kernel.restraints.values().filter_map(|restraints| restraints.call);
                let asked: u64 = calls
                    .filter(|call| call.target == resource.target())
                    .map(|call| call.length)
                    .sum();
                !world.reserve(resource).is_reached(world.headroom(resource).saturating_sub(asked))
            });
        let has_just_stepped = self.has_drawn_since_the_stops
            && self.steps.is_some_and(|(_, last)| last == world.time);
        for (job, record) in world.jobs.iter().zip(&mut self.jobs) {
            let is_losing_a_payload = record.view.payload_ended_at == Some(world.time);
            let is_excused = record.view.is_condemned
                || record.view.is_accused
                || is_losing_a_payload
                || resumes_have_failed(world);
            if job.phase != Phase::Running || !world.is_paused(job) || is_excused {
                record.paused_since = None;
                continue;
            }
            let (index, since) = (job.index, *record.paused_since.get_or_insert(world.time));
            match record.view.pause_seen_at.values().min() {
                Some(seen) => require(
                    world.time - seen <= world.story.max_pause + world.story.lateness(),
                    || format!("P4: job {index} stays paused past max_pause"),
                )?,
                None => require(world.time - since <= LONGEST_UNSEEN, || {
                    format!("P6: job {index} was left paused")
                })?,
            }
            let needs_no_pause = !self.is_enforced || (has_room && world.story.job_limit.is_none());
            require(!(has_just_stepped && needs_no_pause), || {
                format!("P3: job {index} is kept paused with room to spare")
            })?;
        }
        Ok(())
    }

    /// For the moment at which a step begins to measure.
    pub(super) fn alerts_are_answered(&self, world: &World) -> Result<(), String> {
        world.kernel.restraints.iter().try_for_each(|(&cgroup, restraints)| {
            let job = &world.jobs[TrueJob::owner_of(cgroup)];
            let runs_on =
                job.phase == Phase::Running && !world.is_paused(job) && !resumes_have_failed(world);
            // The payload needs processor time to die.
            let is_losing_a_payload = job.payload_died == Some(world.time);
            let is_its_business =
                self.is_enforced && job.plan.role != Role::Exempt && !is_losing_a_payload;
            require(restraints.alerted_for.is_empty() || !runs_on || !is_its_business, || {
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

    pub(super) fn restrained(
        &mut self,
        world: &World,
        cgroup: CgroupId,
        restraint: Restraint,
    ) -> Result<(), String> {
        let job = TrueJob::owner_of(cgroup);
        let may_be_paused = self.is_enforced && !self.is_known_to_be_exempt(&world.jobs[job]);
        require(may_be_paused || restraint == Restraint::default(), || {
            format!("P3: job {job} was paused, though it is exempt or the guard does not enforce")
        })?;
        if restraint.freezes {
            self.notes_spent()?;
        }
        self.seen.throttles += u64::from(restraint.throttles_memory);
        self.seen.freezes_instead += u64::from(!world.jobs[job].plan.can_be_slowed);
        let view = &mut self.jobs[job].view;
        view.unresumed.remove(&cgroup);
        view.pause_seen_at.entry(cgroup).or_insert(world.time);
        require(view.is_condemned || !restraint.freezes, || {
            format!("P4: job {job} was frozen, though it has no verdict")
        })?;
        require(
            view.is_condemned || view.was_stopped_for_memory || !restraint.throttles_memory,
            || format!("P4: job {job} was throttled, though it is paused only for a partition"),
        )
    }

    fn is_known_to_be_exempt(&self, job: &TrueJob) -> bool {
        job.plan.role == Role::Exempt && self.jobs[job.index].view.has_request
    }

    pub(super) fn refused(&mut self, world: &World, cgroup: CgroupId) -> Result<(), String> {
        self.seen.refusals += 1;
        let call =
            world.kernel.held_call(cgroup).ok_or("P4: a call that is not held was refused")?;
        require(call.length > self.resources[&call.target.into()].headroom_at_step, || {
            format!("P4: a call of job {} was refused, though it fits", TrueJob::owner_of(cgroup))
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
        if world.has(Fault::ResumesFail) && world.kernel.is_paused(cgroup) {
            self.seen.failed_resumes += 1;
            record.view.unresumed.insert(cgroup);
        } else {
            record.view.unresumed.remove(&cgroup);
        }
        // Its other cgroup is a job of its own until it has been matched, and may stay paused.
        record.view.was_stopped_for_memory &=
            record.view.pause_seen_at.keys().any(|other| *other != cgroup);
        record.view.waits_for.clear();
        record.view.used_at_the_floor.clear();
        let beginnings = [&mut record.view.pause_seen_at, &mut record.view.stopped_unattended_at];
        let began = beginnings.into_iter().filter_map(|times| times.remove(&cgroup)).min();
        let lasted = began.map(|began| world.time - began);
        if job.phase != Phase::Running
            || lasted.is_none_or(|lasted| lasted + world.story.lateness() < world.story.max_pause)
        {
            return Ok(());
        }
        record.view.expired_at = Some(world.time);
        record.view.used_at_the_reserve.clear();
        self.seen.expired_pauses += 1;

        // Where nothing is slow or goes wrong, the first pause to run out is never an offender's.
        let story = world.story;
        let is_smooth = story.mishaps.is_empty()
            && lasted >= Some(story.max_pause)
            && story.jobs.iter().all(|plan| plan.role != Role::Exempt)
            && story.max_pause >= 6000
            && story.jobs.iter().all(|plan| plan.walk_takes < 1000 && plan.starts_at >= 1500)
            && self.jobs.iter().all(|record| {
                record.verdict_at.is_none()
                    && record.view.expired_at.is_none_or(|at| at == world.time)
            });
        let escapes_on = Kind::ALL.into_iter().find(|&kind| {
            let resource = kind.on(job.partition);
            // With several partitions, elimination misses what a job takes before it is known.
            let has_room_for_a_trial =
                world.headroom(resource) > world.reserve(resource).floor() / 2;
            let can_be_proven =
                story.partitions == 1 && world.uncounted == 0 && has_room_for_a_trial;
            let used = if can_be_proven { job.uses(resource) } else { job.frees(resource) };
            used > self.jobs[index].terms[kind as usize].allowance
                && self
                    .resources
                    .get(&resource)
                    .and_then(|record| record.short_since)
                    .is_some_and(|since| world.time - since >= story.max_pause)
        });
        require(!is_smooth || escapes_on.is_none(), || {
            format!(
                "P1: job {index} is over on {escapes_on:?} in a shortage, and was let go with no verdict"
            )
        })
    }
}
