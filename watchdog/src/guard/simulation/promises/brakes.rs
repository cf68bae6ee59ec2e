//! The lines in the kernel stop the jobs that they must, and no others.

use watchdog_ebpf::{Pace, Response};

use super::{Promises, require};
use crate::guard::simulation::TICK;
use crate::guard::simulation::job::TrueJob;
use crate::guard::simulation::story::{Act, Fault, Kind, Role};
use crate::guard::simulation::world::{Look, World};
use crate::model::{Capability, Resource};

/// All that the probes have counted of this resource.
pub fn count(world: &World, resource: Resource) -> u64 {
    let counts = &world.kernel.counts;
    match resource {
        Resource::Memory => counts.total.charged,
        Resource::Disk(index) => counts.partitions[index].written,
        Resource::Inodes(index) => counts.partitions[index].files,
    }
}

/// In the tick before the jobs' present one.
fn could_not_step(world: &World) -> bool {
    world.story.has(Fault::DescriptorsRunOut, world.time - TICK)
}

impl Promises<'_> {
    pub fn look(&mut self, world: &World, look: &Look) -> Result<(), String> {
        let (job, kind) = (&world.jobs[look.job], Kind::of(look.resource));
        let record = &mut self.jobs[look.job];
        record.view.was_stopped_for_memory |=
            look.response != Response::Run && kind == Kind::Memory;
        if look.response != Response::Run {
            record.view.waits_for.insert(look.resource);
        }
        if look.response == Response::Stop && could_not_step(world) {
            record.view.stopped_unattended_at.entry(job.acting_cgroup()).or_insert(world.time);
        }
        let counted = job.cgroup_ids().filter_map(|cgroup| world.kernel.job_counts.get(&cgroup));
        let counted = counted.map(|counts| look.resource.count_in(counts)).sum::<u64>();
        record.peak[kind as usize] = record.peak[kind as usize].max(job.uses(look.resource));
        // What it takes while there is room again is not taken below the floor.
        if world.headroom(look.resource) >= world.reserve(look.resource).floor() {
            record.view.used_at_the_floor.retain(|(_, resource), _| *resource != look.resource);
        }
        let has_lines = world.kernel.may_brake
            && world.kernel.follows(look.resource)
            && self.resources.get(&look.resource).is_some_and(|it| it.was_counted_at_step);
        let is_counted = job.cgroup_ids().all(|id| world.kernel.job_counts.contains_key(&id));
        if !has_lines || !is_counted || job.plan.role == Role::Exempt {
            return Ok(());
        }
        let is_slowed = job.cgroup_ids().any(|cgroup| world.kernel.is_slowed(cgroup));
        match look.response {
            Response::Run if is_slowed => self.creep_is_bounded(world, look),
            Response::Run => self.pass_was_right(world, look),
            Response::Alert => {
                self.pause_was_right(world, look, counted)?;
                self.grace_is_bounded(world, look)
            }
            // Only a step moves the line up to which a slowed job creeps.
            Response::Stop if is_slowed && could_not_step(world) => Ok(()),
            Response::Stop => self.pause_was_right(world, look, counted),
        }
    }

    /// Since the last step, and with no probe to count it.
    fn taken_unseen(&self, world: &World, resource: Resource) -> u64 {
        match resource {
            Resource::Disk(_) => world.uncounted - self.resources[&resource].uncounted_at_step,
            _ => 0,
        }
    }

    /// What the probes can know to be left once the job has what it asks for.
    fn known_headroom(&self, world: &World, look: &Look) -> u64 {
        let unseen = self.taken_unseen(world, look.resource);
        (world.headroom(look.resource) + unseen).saturating_sub(look.asked)
    }

    /// A trial lets a job take a few megabytes below the floor. That needs space which no walk finds.
    fn may_be_on_trial(&self, world: &World, look: &Look) -> bool {
        let has_had_bad_walks = world
            .story
            .mishaps
            .iter()
            .any(|mishap| matches!(mishap.fault, Fault::WalksFail | Fault::WalksAreCutShort));
        // A figure from before a deletion can make it seem so, too.
        let deletes = |act: &Act| matches!(act, Act::Free { kind: Kind::Disk, .. });
        let hides = |job: &TrueJob| job.hidden > 0 || job.plan.acts.iter().any(deletes);
        let has_unfound_space =
            has_had_bad_walks || world.uncounted > 0 || world.jobs.iter().any(hides);
        let lines = world.kernel.job_lines.get(&world.jobs[look.job].acting_cgroup());
        has_unfound_space
            && lines.is_some_and(|it| it.pace_on(look.resource.target()) == Pace::Freed)
    }

    fn is_counted_whole(&self, world: &World, job: usize) -> bool {
        world.story.lacks != Some(Capability::JobCgroups)
            && self.counts_disk_since.is_some_and(|since| world.jobs[job].plan.starts_at > since)
    }

    fn creep_is_bounded(&mut self, world: &World, look: &Look) -> Result<(), String> {
        self.seen.creeps += 1;
        let left = self.known_headroom(world, look);
        let is_freed = self.jobs[look.job].view.expired_at.is_some();
        require(is_freed || left >= world.reserve(look.resource).floor() / 8, || {
            format!("P1: job {} crept past the last line of {:?}", look.job, look.resource)
        })?;
        self.ration_is_bounded(world, look)
    }

    /// A job that is over takes a ration below the reserve, and creeps by another. A third may have
    /// stood ready before the daemon saw the shortage, and a fourth before the job's first figure.
    fn ration_is_bounded(&mut self, world: &World, look: &Look) -> Result<(), String> {
        let is_counted_whole = self.is_counted_whole(world, look.job);
        let (job, record) = (&world.jobs[look.job], &mut self.jobs[look.job]);
        let (kind, reserve) = (Kind::of(look.resource), world.reserve(look.resource));
        // The use of a job that is older than the counts is known only once it has been measured.
        let can_be_known =
            kind == Kind::Memory || is_counted_whole || record.view.had_complete_walk;
        // Between steps, the probes judge each cgroup by itself, and take others' frees for the job's.
        let can_be_known = can_be_known
            && !((job.plan.has_second_cgroup || kind == Kind::Memory) && could_not_step(world));
        // What no walk finds, and what no probe counts, is held only at the floor.
        let can_be_known = can_be_known && !(kind == Kind::Disk && world.uncounted > 0);
        let used = job.frees(look.resource) + look.asked;
        let is_over = used > record.terms[kind as usize].allowance;
        let headroom = world.headroom(look.resource).saturating_sub(look.asked);
        // What it takes while there is room again is on no ration.
        if headroom >= reserve.0 {
            record.view.used_at_the_reserve.remove(&look.resource);
        }
        if !(can_be_known && is_over && record.view.knew_request && headroom < reserve.0) {
            return Ok(());
        }
        let at_first = *record.view.used_at_the_reserve.entry(look.resource).or_insert(used);
        let is_freed = record.view.expired_at.is_some();
        // Each of its cgroups is judged by itself until the next step.
        let rations = 4 * job.cgroup_ids().count() as u64;
        // What a slow step has counted twice puts the start of its ration off by as much.
        let most = rations * reserve.ration() + record.view.taken_during_a_step[kind as usize];
        require(is_freed || used.saturating_sub(at_first) <= most, || {
            format!("P1: job {} is over, and took {:?} past its ration", look.job, look.resource)
        })
    }

    /// A job that runs on after an alert takes little, however late the daemon is.
    fn grace_is_bounded(&mut self, world: &World, look: &Look) -> Result<(), String> {
        let reserve = world.reserve(look.resource);
        let headroom = world.headroom(look.resource) + self.taken_unseen(world, look.resource);
        let view = &mut self.jobs[look.job].view;
        let used = world.jobs[look.job].uses(look.resource);
        // No brake holds back what was written earlier.
        let is_beyond_a_brake = view.expired_at.is_some()
            || !view.unresumed.is_empty()
            || world.jobs[look.job].plan.writes_late();
        if headroom >= reserve.floor() || is_beyond_a_brake {
            return Ok(());
        }
        // A cgroup that has not been matched yet is not slowed for another's alert.
        let cgroup = world.jobs[look.job].acting_cgroup();
        let at_first = *view.used_at_the_floor.entry((cgroup, look.resource)).or_insert(used);
        require(used.saturating_sub(at_first) <= reserve.floor() / 2, || {
            format!("P1: job {} ran on below the floor of {:?}", look.job, look.resource)
        })
    }

    fn pause_was_right(&self, world: &World, look: &Look, counted: u64) -> Result<(), String> {
        let (record, resource) = (&self.jobs[look.job], &self.resources[&look.resource]);
        let kind = Kind::of(look.resource) as usize;
        let (terms, reserve) = (record.terms[kind], world.reserve(look.resource));
        // The counts know nothing of what has been freed since the last step.
        let taken_since = count(world, look.resource) - resource.count_at_step + look.asked;
        let headroom = resource.headroom_at_step.saturating_sub(taken_since);
        let was_adopted = !self.is_counted_whole(world, look.job);
        let most = counted + look.asked + if was_adopted { record.peak[kind] } else { 0 };
        let most = most + record.view.taken_during_a_step[kind];
        let is_alert = look.response == Response::Alert;
        let margin = if is_alert { terms.margin_of_limit() } else { 0 };
        if terms.limit.is_some_and(|limit| most > limit - margin) {
            return Ok(());
        }
        require(reserve.is_reached(headroom), || {
            format!("P3: job {} was stopped with room to spare", look.job)
        })?;
        let is_known_to_be_honest = record.view.knew_request && most <= terms.allowance;
        let is_at_the_floor =
            if is_alert { reserve.floor_is_reached(headroom) } else { headroom <= reserve.floor() };
        require(!is_known_to_be_honest || is_at_the_floor, || {
            format!("P2: job {} is within its request, and was stopped above the floor", look.job)
        })
    }

    fn pass_was_right(&mut self, world: &World, look: &Look) -> Result<(), String> {
        let (record, reserve) = (&self.jobs[look.job], world.reserve(look.resource));
        let short_since = self.resources[&look.resource].short_since;
        if record.view.expired_at.zip(short_since).is_some_and(|(expired, since)| expired >= since)
        {
            return Ok(());
        }
        let headroom = self.known_headroom(world, look);
        // Its run was granted by the last step's figure, which an outsider may have overtaken.
        let had_room = self.resources[&look.resource].headroom_at_step >= reserve.floor() / 8;
        if self.may_be_on_trial(world, look) && had_room {
            return Ok(());
        }
        // The first alert since a step moves the floor's line a little, so a job may take what another
        // has just freed there.
        let has_moved = look.resource == Resource::Memory
            && world.kernel.lines.as_ref().is_some_and(|lines| lines.memory.has_grace == 0);
        let has_fallen =
            headroom < reserve.floor() && !(has_moved && headroom >= reserve.floor() / 2);
        require(!has_fallen, || {
            format!(
                "P1: job {} took {:?} below the floor, though no pause of its own had run out",
                look.job, look.resource
            )
        })?;
        self.ration_is_bounded(world, look)
    }
}
