//! A verdict falls on the right job, once, with its reason, and is carried out.

use super::{Promises, require};
use crate::guard::PendingOrder;
use crate::guard::simulation::TICK;
use crate::guard::simulation::job::{Phase, TrueJob};
use crate::guard::simulation::story::{Fault, GRACE, Kind, Role};
use crate::guard::simulation::world::World;
use crate::model::{Action, Case, Cause, Entry, EntryKind, Grounds, Resource};

/// A walk's figure may convict for this long after the walk's end.
const FRESH_FOR: u64 = 2000;
const OVERDUE_AFTER: u64 = 30_000;
/// A verdict is forced once it is overdue, and the scheduler has been answering for a while.
const CARRIED_OUT_WITHIN: u64 = OVERDUE_AFTER + 10_000;

impl Promises<'_> {
    pub(super) fn entry(&mut self, world: &World, entry: &Entry) -> Result<(), String> {
        if entry.kind == EntryKind::Notice && entry.message.contains("from before the restart") {
            let index = TrueJob::named(entry.job.as_ref().unwrap().as_str());
            let record = &mut self.jobs[index];
            require(record.verdict_at.is_some(), || {
                format!("P2: job {index} inherited another's verdict")
            })?;
            (record.verdict_at, record.view.is_condemned) = (Some(world.time), true);
            self.seen.inherited_verdicts += 1;
        }
        if entry.message.starts_with("its grace ends") {
            let record = &mut self.jobs[TrueJob::named(entry.job.as_ref().unwrap().as_str())];
            (record.verdict_at, record.view.is_condemned) = (Some(world.time), true);
        }
        if entry.kind != EntryKind::Verdict {
            return Ok(());
        }
        let job = &world.jobs[TrueJob::named(entry.job.as_ref().unwrap().as_str())];
        let is_named = |resource: &Resource| entry.resource.as_deref() == Some(resource.name());
        let resource =
            Kind::ALL.map(|kind| kind.on(job.partition)).into_iter().find(is_named).unwrap();
        let (index, view) = (job.index, &self.jobs[job.index].view);
        require(job.plan.role != Role::Exempt, || {
            format!("P2: job {index} is exempt, and got a verdict")
        })?;
        require(entry.enforced == Some(self.is_enforced), || {
            "P5: the journal has the wrong mode".into()
        })?;
        if !self.is_enforced {
            self.seen.reported_verdicts += 1;
            return Ok(());
        }
        require(!view.is_condemned && view.grace_ends.is_none(), || {
            format!("P5: job {index} got a second verdict")
        })?;
        let is_cleaning_up = view.payload_ended_at.is_some_and(|at| world.time - at < 60_000);
        // What shows only once its payload has gone, or never, cannot be told from the pilot's own.
        let is_for_unfound_space = entry.message.contains("could not be found");
        let is_cleaning_up = is_cleaning_up && !job.plan.writes_late() && !is_for_unfound_space;
        require(!is_cleaning_up || entry.cause == Some(Cause::Overcommitted), || {
            format!("P2: pilot {index} goes for a payload that has been ended already")
        })?;
        let cause = entry.cause.unwrap();
        require(cause != Cause::Overcommitted || entry.action == Some(Action::Evict), || {
            "P2: an honest job was held".into()
        })?;
        if !std::mem::take(&mut self.jobs[index].view.is_accused) {
            self.seen.unfound_space += u64::from(is_for_unfound_space);
            if is_for_unfound_space
                && entry.action == Some(Action::Evict)
                && entry.grace_seconds.is_none()
            {
                self.unfound_space_is_its_own(world, job, resource)?;
            } else {
                self.verdict_is_right(world, job, resource, cause)?;
            }
        }
        let record = &mut self.jobs[index];
        record.verdict_at = Some(world.time);
        if entry.action == Some(Action::EndPayload) {
            record.view.payload_ended_at = Some(world.time);
            self.seen.ended_payloads += 1;
        } else if entry.grace_seconds.is_some() {
            record.view.grace_ends = Some(world.time + GRACE);
            self.seen.graces += 1;
        } else {
            record.view.is_condemned = true;
        }
        Ok(())
    }

    pub(super) fn accused(
        &mut self,
        world: &World,
        index: usize,
        case: &Case,
    ) -> Result<(), String> {
        if self.is_enforced {
            let (job, resource, verdict) = (&world.jobs[index], case.supply.resource, case.verdict);
            if (verdict.grounds, verdict.action) == (Grounds::TookUnfoundSpace, Action::Evict) {
                self.unfound_space_is_its_own(world, job, resource)?;
            } else {
                self.verdict_is_right(world, job, resource, verdict.cause())?;
            }
            self.jobs[index].view.is_accused = true;
        }
        Ok(())
    }

    fn verdict_is_right(
        &mut self,
        world: &World,
        job: &TrueJob,
        resource: Resource,
        cause: Cause,
    ) -> Result<(), String> {
        if cause == Cause::Overcommitted {
            self.seen.evictions[usize::from(world.story.lending.is_some())] += 1;
            self.eviction_is_right(world, job, resource)
        } else {
            self.seen.holds[Kind::of(resource) as usize] += 1;
            self.hold_is_right(world, job, resource, cause)
        }
    }

    /// For an eviction at the floor, where nothing can show whether the job is over.
    fn unfound_space_is_its_own(
        &self,
        world: &World,
        job: &TrueJob,
        resource: Resource,
    ) -> Result<(), String> {
        let is_at_the_floor =
            world.reserve(resource).floor_is_reached(self.resources[&resource].headroom_at_step);
        if is_at_the_floor && job.hidden > 0 {
            return Ok(());
        }
        self.hold_is_right(world, job, resource, Cause::Shortage)
    }

    fn hold_is_right(
        &self,
        world: &World,
        job: &TrueJob,
        resource: Resource,
        cause: Cause,
    ) -> Result<(), String> {
        let (index, kind) = (job.index, Kind::of(resource));
        let record = &self.jobs[index];
        // Memory is read in the step itself. A walk takes its time.
        let age = if kind == Kind::Memory {
            0
        } else {
            job.plan.walk_takes + FRESH_FOR + TICK + world.story.lateness()
        };
        let oldest_figure = world.time.saturating_sub(age);
        if cause == Cause::JobLimit {
            let was_past =
                record.last_past_limit[kind as usize].is_some_and(|at| at >= oldest_figure);
            return require(was_past, || {
                format!("P3: job {index} was held for a limit that it is within")
            });
        }
        let short_since = self.resources[&resource].short_since;
        let asked: u64 = world.jobs.iter().map(|job| world.asked(job, resource)).sum();
        let (headroom, reserve) =
            (self.resources[&resource].headroom_at_step, world.reserve(resource));
        require(
            short_since.is_some() || reserve.is_reached(headroom.saturating_sub(asked)),
            || format!("P3: job {index} was held on a node with room"),
        )?;
        // A partition's trouble begins when its bytes or its inodes run short.
        let of_the_partition =
            self.resources.iter().filter(|(other, _)| other.partition() == resource.partition());
        let trouble_since = of_the_partition.filter_map(|(_, record)| record.short_since).min();
        let since = trouble_since.map_or(oldest_figure, |since| since.max(oldest_figure));
        require(record.last_over[kind as usize].is_some_and(|at| at >= since), || {
            format!(
                "P2: job {index} was held for {resource:?}, though it has not been over in this shortage"
            )
        })?;

        let leaving = world.jobs.iter().filter(|job| {
            let record = &self.jobs[job.index];
            // Until its cgroup is matched, nobody can know that this memory is the victim's.
            let is_known_victim = record.view.is_condemned && record.view.has_request;
            is_known_victim && record.verdict_at.is_some_and(|at| world.time - at < 60_000)
        });
        let known_use = |job: &TrueJob| match kind {
            Kind::Memory => job.uses(resource),
            _ => job.frees(resource).min(self.jobs[job.index].view.walked[kind as usize]),
        };
        let arriving: u64 = leaving.map(known_use).sum();
        require(headroom + arriving < reserve.recovered() + asked, || {
            format!("P2: job {index} went too, though earlier victims end the shortage")
        })
    }

    fn eviction_is_right(
        &self,
        world: &World,
        job: &TrueJob,
        resource: Resource,
    ) -> Result<(), String> {
        let (index, reserve) = (job.index, world.reserve(resource));
        let record = &self.resources[&resource];
        if world.story.lending.is_some() {
            require(!world.slots.started_within_real_memory.contains(&index), || {
                format!("P8: job {index} started within real memory, and was evicted")
            })?;
            require(record.short_since.is_some(), || {
                format!("P2: borrower {index} was evicted from a node with room")
            })?;
        } else {
            require(reserve.floor_is_reached(record.headroom_at_step), || {
                format!("P2: job {index} was evicted above the floor")
            })?;
        }
        let is_to_blame = |other: &&TrueJob| {
            let record = &self.jobs[other.index];
            // A job whose request is not known yet is passed over if it holds a trifle.
            let trifle = if record.view.knew_request { 0 } else { reserve.floor() };
            other.phase == Phase::Running
                && other.plan.role != Role::Exempt
                && !record.view.is_condemned
                && !record.view.is_accused
                && record.view.payload_ended_at.is_none()
                && other.frees(resource).min(record.view.used[Kind::of(resource) as usize])
                    > record.terms[Kind::of(resource) as usize].allowance.max(trifle)
        };
        match world.jobs.iter().find(is_to_blame) {
            Some(other) => {
                Err(format!("P2: job {index} was evicted while job {} is over", other.index))
            }
            None => Ok(()),
        }
    }

    pub(super) fn published(&self, world: &World, pending: &[PendingOrder]) -> Result<(), String> {
        let is_published =
            |index| pending.iter().any(|pending| TrueJob::named(&pending.order.run) == index);
        for PendingOrder { order, .. } in pending {
            let index = TrueJob::named(&order.run);
            let view = &self.jobs[index].view;
            let is_in_its_grace =
                view.grace_ends.is_some_and(|end| world.time <= end + world.story.lateness());
            require(
                if order.is_soft { is_in_its_grace } else { view.is_condemned }
                    && order.reason.starts_with("condor-watchdog: job "),
                || format!("P5: job {index} is to be preempted, and the journal does not say why"),
            )?;
        }
        for job in world.jobs.iter().filter(|job| job.phase == Phase::Running) {
            require(!self.jobs[job.index].view.is_condemned || is_published(job.index), || {
                format!("P5: the verdict on job {} was dropped", job.index)
            })?;
        }
        Ok(())
    }

    pub(super) fn forced_out(&mut self, world: &World, index: usize) -> Result<(), String> {
        self.seen.forced_out += 1;
        require(
            self.jobs[index].verdict_at.is_some_and(|at| world.time - at >= OVERDUE_AFTER),
            || format!("P5: job {index} was forced out before the scheduler had had its chance"),
        )
    }

    pub(super) fn verdicts_are_carried_out(&self, world: &World) -> Result<(), String> {
        let is_an_outage = |fault| matches!(fault, Fault::SchedulerIsDown | Fault::CensusHasGaps);
        let outages = world.story.mishaps.iter().filter(|mishap| is_an_outage(mishap.fault));
        let back_at = outages.map(|outage| outage.from + outage.lasts).max().unwrap_or_default();
        for (job, record) in world.jobs.iter().zip(&self.jobs) {
            let Some(verdict_at) = record.verdict_at.filter(|_| record.view.is_condemned) else {
                continue;
            };
            require(
                job.phase != Phase::Running
                    || world.time < verdict_at.max(back_at) + CARRIED_OUT_WITHIN,
                || format!("P6: job {} is still frozen long after its verdict", job.index),
            )?;
        }
        Ok(())
    }
}
