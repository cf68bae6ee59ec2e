//! Decides when the slow disk measurements run beside the loop.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use watchdog_ebpf::Counts;

use super::budget::Budget;
use super::cadence::{USUAL_TICK_IF_CROWDED, usual_step_after};
use crate::guard::effect::{Effect, Read};
use crate::guard::evidence::{DiskAccount, Need, UNCOUNTED, UnclaimedCounts};
use crate::guard::jobs::{Job, Turn};
use crate::guard::node::Node;
use crate::guard::policy::{Overstays, Policy, Shortages};
use crate::model::{
    Capability, FilesystemKind, JobKey, OutsideLook, Reprieve, Resource, WalkId, WalkReport,
    WalkRequest,
};

const MOST_ROUTINE_WALKS: usize = 4;
const MOST_WALKS: usize = 32;

#[derive(Default)]
pub struct Walks {
    started: u64,
    /// The routine walks that are due, but wait for a running one to end.
    waiting: VecDeque<JobKey>,
    /// As of the last step that started a walk.
    unclaimed: UnclaimedCounts,
    /// For all the walks that were due at the last step.
    look: Arc<OutsideLook>,
}

/// What is going on at one partition.
struct Trouble {
    /// For bytes or inodes, whichever ran short first.
    short_since: Option<Instant>,
    /// When a job was last paused for it, or had a further call held.
    last_pause: Option<Instant>,
    paused_for: BTreeSet<Resource>,
}

impl Walks {
    /// Starts what is due, and returns when more will be.
    pub fn start_those_due(
        &mut self,
        node: &mut Node,
        policy: &Policy,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) -> Option<Instant> {
        let troubles: Vec<_> = (0..node.partitions.list.len())
            .map(|partition| Trouble::at(node, &policy.shortages, partition))
            .collect();
        settle(node, &troubles, now, effects);
        renew_needs(node, &troubles, &policy.overstays);
        if node.lacks(Capability::Writes) {
            let disks = node.roster.jobs.values_mut().filter_map(|job| job.disk.as_mut());
            disks.for_each(|disk| disk.is_suspect = true);
        }

        let (mut running, mut due, mut next) = (0, Vec::new(), None::<Instant>);
        for (&key, job) in &node.roster.jobs {
            let Some(disk) = &job.disk else { continue };
            let is_running = disk.running_walk().is_some();
            running += usize::from(is_running);
            let at = disk.next_walk(&job.counts, now).filter(|_| !job.life.is_leaving());
            // A job that takes turns has no step to itself.
            let at = at.map(|at| match turn_of(job) {
                Turn::IsNotTaken => {
                    first_walk_on_a_crowded_node(node, job).map_or(at, |first| first.max(at))
                }
                Turn::HasCome if at <= now => at,
                Turn::HasCome | Turn::IsAwaited => usual_step_after(now, node),
            });
            match at {
                Some(at) if at <= now => due.push((Reverse(disk.need), at, key, is_running)),
                Some(at) => next = Some(next.map_or(at, |earliest| earliest.min(at))),
                None => {}
            }
        }
        due.sort_unstable();

        if !due.is_empty() {
            self.unclaimed = node.roster.unclaimed_counts();
        }
        let jobs = due.iter().map(|(_, _, key, _)| &node.roster.jobs[key]);
        let looking = jobs.filter(|job| looks_outside(node, job));
        self.look = Arc::new(OutsideLook::new(looking.flat_map(|job| job.cgroups.ids())));
        self.waiting.clear();
        for (Reverse(need), _, key, replaces_one) in due {
            let most = if need == Need::Routine { MOST_ROUTINE_WALKS } else { MOST_WALKS };
            if replaces_one || running < most {
                running += usize::from(!replaces_one);
                self.start(node, key, node.roster.jobs[&key].counts, now, effects);
            } else if need == Need::Routine
                && running == MOST_ROUTINE_WALKS
                && self.may_start_between_steps(&node.roster.jobs[&key])
            {
                self.waiting.push_back(key);
            }
        }
        next
    }

    /// Between steps, only the counts of the job's known cgroups are read anew. What another cgroup
    /// has written would count twice, if that turned out to be the job's too. A job that is far
    /// from its lines can bear that.
    fn may_start_between_steps(&self, job: &Job) -> bool {
        !job.cgroups.is_empty() && (self.unclaimed.is_empty() || turn_of(job) == Turn::HasCome)
    }

    /// Returns how much the walk was needed, or `None` if it was only the job's turn.
    pub fn take_report(
        &mut self,
        node: &mut Node,
        id: WalkId,
        report: WalkReport,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) -> Option<Need> {
        let is_last = report.is_last();
        let is_wanted =
            |job: &&mut Job| job.disk.as_deref().and_then(DiskAccount::running_walk) == Some(id);
        let Some(job) = node.roster.jobs.get_mut(&id.job).filter(is_wanted) else {
            effects.push(Effect::AbandonWalk(id));
            return Some(Need::Routine);
        };
        let (before, most) = (job.holding(), ceiling(job));
        let need = job.disk.as_mut().map_or(Need::Routine, |disk| {
            if job.life.is_leaving() {
                disk.take_report_unless_smaller(id, report, now);
            } else {
                disk.take_report(id, report, now);
            }
            disk.need
        });
        node.outside.note_drops(before, Some(job.holding()));
        let is_as_counted =
            most.zip(ceiling(job)).is_some_and(|(most, now)| now <= most + UNCOUNTED.0);
        let need = (job.turns.disk == Turn::IsNotTaken || !is_as_counted).then_some(need);
        // The next takes its place with no step in between.
        if is_last
            && let Some(key) = self.waiting.pop_front()
            && let Some(next) = node.roster.jobs.get(&key)
        {
            effects.push(Effect::Read(Read::Counts(key, next.cgroups.ids().collect())));
        }
        need
    }

    /// With the last step's counts, what the job has written since would be in both the walk's
    /// figure and the counts after it.
    pub fn start_waiting(
        &mut self,
        node: &mut Node,
        key: JobKey,
        counts: Vec<Option<Counts>>,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        let Some(job) = node.roster.jobs.get_mut(&key) else { return };
        let at_the_step = job.counts;
        job.take_counts(&mut counts.into_iter(), now);
        self.start(node, key, at_the_step, now, effects);
    }

    /// The look outside may be as old as the last step, so it answers only for the counts of then.
    fn start(
        &mut self,
        node: &mut Node,
        key: JobKey,
        at_the_step: Counts,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        let Some(job) = node.roster.jobs.get(&key) else { return };
        let clones_matter_above = clones_matter_above(node, job);
        let looks_outside = job.cgroups.ids().any(|id| self.look.makers.contains(&id));
        let started = job.started(node.clock, now);
        let Some(job) = node.roster.jobs.get_mut(&key) else { return };
        let Some(disk) = &mut job.disk else { return };
        effects.extend(disk.running_walk().map(Effect::AbandonWalk));
        self.started += 1;
        let id = WalkId { job: key, serial: self.started };
        disk.start_walk(
            id,
            job.counts,
            self.unclaimed.clone(),
            looks_outside.then_some(at_the_step),
            now,
        );
        let filesystem = &node.partitions.list[disk.partition].filesystem;
        effects.push(Effect::StartWalk(WalkRequest {
            id,
            scratch: disk.path.clone(),
            layer: job.claim.as_ref().and_then(|claim| claim.layer.clone()),
            tells_writers_apart: job.pilot.is_some(),
            filesystem: filesystem.kind.clone(),
            device: filesystem.device,
            outside: looks_outside.then(|| self.look.clone()),
            started,
            clones_matter_above,
            written: job.counts.written,
            cgroups: job.cgroups.list(),
            sought: job
                .paused
                .as_ref()
                .map(|paused| paused.files_on(disk.partition))
                .unwrap_or_default(),
        }));
    }
}

/// Growth that nobody has counted can have been found since the turns were given.
fn turn_of(job: &Job) -> Turn {
    if job.disk.as_ref().is_some_and(|disk| disk.is_suspect) {
        Turn::IsNotTaken
    } else {
        job.turns.disk
    }
}

/// A new job that is far from its lines may well be gone by the next usual step.
fn first_walk_on_a_crowded_node(node: &Node, job: &Job) -> Option<Instant> {
    let disk = job.disk.as_ref()?;
    let can_wait = node.is_crowded() && disk.need == Need::Routine && !disk.is_suspect;
    job.came_at().filter(|_| can_wait).map(|came| came + USUAL_TICK_IF_CROWDED)
}

fn ceiling(job: &Job) -> Option<u64> {
    let disk = job.disk.as_ref()?;
    disk.ceiling(Resource::Disk(disk.partition), &job.counts)
}

fn looks_outside(node: &Node, job: &Job) -> bool {
    let Some(disk) = &job.disk else { return false };
    let terms = node.terms(job, Resource::Disk(disk.partition));
    disk.should_look_outside(&job.counts, terms.map_or(0, |terms| terms.nearest_line()))
}

/// With less than this, clones and all, a job is far from its lines and from any verdict.
fn clones_matter_above(node: &Node, job: &Job) -> Option<u64> {
    let partition = job.disk.as_ref()?.partition;
    if node.partitions.list[partition].filesystem.kind == FilesystemKind::Plain {
        return None;
    }
    let resource = Resource::Disk(partition);
    let (level, reserve) = node.level(resource);
    // A held call counts on top of the figure, and at the floor any job may be evicted for its size.
    let may_be_judged = job.paused.is_some() || reserve.floor_is_reached(level.free);
    let terms = node.terms(job, resource).filter(|_| !may_be_judged);
    Some(terms.map_or(0, |terms| terms.nearest_line() / 2))
}

impl Trouble {
    fn at(node: &Node, shortages: &Shortages, partition: usize) -> Self {
        let resources = node.partitions.list[partition].resources(partition);
        let short_since = resources.filter_map(|resource| shortages.since(resource)).min();
        let mut trouble = Self {
            short_since: short_since.map(|uptime| node.started + uptime),
            last_pause: None,
            paused_for: BTreeSet::new(),
        };
        let pauses = node.roster.jobs.values().filter_map(|job| job.paused.as_ref());
        for paused in pauses.filter(|paused| paused.is_for(partition)) {
            trouble.last_pause = trouble.last_pause.max(Some(paused.changed));
            trouble.paused_for.extend(&paused.resources);
        }
        trouble
    }

    /// A figure from before this time is no ground for a verdict on the job.
    ///
    /// Another job's pause starts the trouble only if nothing else has. Otherwise a stream of such
    /// pauses would outdate each slow walk before it had found anything.
    fn since_for(&self, job: &Job, partition: usize) -> Option<Instant> {
        let own_pause = job.paused.as_ref().filter(|paused| paused.is_for(partition));
        self.short_since.max(own_pause.map(|paused| paused.changed)).or(self.last_pause)
    }
}

fn renew_needs(node: &mut Node, troubles: &[Trouble], overstays: &Overstays) {
    let need_of = |(&key, job): (&JobKey, &Job)| {
        let partition = job.disk.as_ref()?.partition;
        let trouble = &troubles[partition];
        let resources = node.partitions.list[partition].resources(partition);
        let need_for = |it| need(node, trouble, job, it, overstays.time_is_up(it, key));
        let need = resources.map(need_for).max()?;
        Some((need, trouble.since_for(job, partition)))
    };
    let needs: Vec<_> = node.roster.jobs.iter().map(need_of).collect();
    for (job, need) in node.roster.jobs.values_mut().zip(needs) {
        if let Some((disk, need)) = job.disk.as_mut().zip(need) {
            (disk.need, disk.trouble_since) = need;
        }
    }
}

fn need(
    node: &Node,
    trouble: &Trouble,
    job: &Job,
    resource: Resource,
    has_overstayed: bool,
) -> Need {
    if job.is_exempt || turn_of(job) != Turn::IsNotTaken {
        return Need::Routine;
    }
    let (Some(terms), Some(disk)) = (node.terms(job, resource), job.disk_on(resource)) else {
        return Need::Routine;
    };
    let (level, reserve) = node.level(resource);
    let is_known_to_exceed = |line: u64| disk.amount(resource).is_some_and(|amount| amount > line);
    let is_contested = level.free < reserve.recovered() || trouble.paused_for.contains(&resource);
    let is_paused = job.paused.as_ref().is_some_and(|paused| paused.resources.contains(&resource));
    if is_paused
        || has_overstayed
        || job.reprieve(resource) == Some(Reprieve::CleansUp)
        || terms.limit.is_some_and(is_known_to_exceed)
        || (is_contested && is_known_to_exceed(terms.allowance))
        || reserve.floor_is_reached(level.free)
    {
        return Need::Verdict;
    }
    let wake = Budget::for_job(resource, disk.presumed_then(resource), &terms, 0).wake;
    let is_half_way =
        wake.is_some_and(|wake| disk.added_since(resource, &job.counts) as i64 > wake);
    if is_contested || is_half_way || reserve.is_near(level.free) {
        Need::Urgent
    } else {
        Need::Routine
    }
}

fn settle(node: &mut Node, troubles: &[Trouble], now: Instant, effects: &mut Vec<Effect>) {
    for (index, trouble) in troubles.iter().enumerate() {
        let is_wanted = trouble.last_pause.is_some() || node.is_tight(Resource::Inodes(index));
        let partition = &mut node.partitions.list[index];
        if partition.start_settling(is_wanted, now) {
            effects.push(Effect::Settle {
                partition: index,
                filesystem: partition.filesystem.clone(),
            });
        }
    }
}
