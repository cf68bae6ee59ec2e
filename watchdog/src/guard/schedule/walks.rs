//! Starts the walks that are due, a few at a time, and takes their reports.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use watchdog_ebpf::Counts;

use super::Call;
use crate::guard::attention::is_far;
use crate::guard::effect::{Effect, Read};
use crate::guard::evidence::{DiskAccount, UnclaimedCounts, Walk};
use crate::guard::jobs::{Job, Urgency};
use crate::guard::node::Node;
use crate::guard::tuning::{FILES_WORTH_A_LOOK, MOST_ROUTINE_WALKS, MOST_WALKS, UNCOUNTED};
use crate::model::{
    FilesystemKind, JobKey, OutsideLook, Resource, WalkId, WalkReport, WalkRequest,
};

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

impl Walks {
    pub fn start_in_order(
        &mut self,
        node: &mut Node,
        due: Vec<JobKey>,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        self.waiting.clear();
        if due.is_empty() {
            // It can take megabytes, and the next walk may be long in coming.
            self.look = Arc::default();
            return;
        }
        self.unclaimed = node.roster.unclaimed_counts();
        let looking =
            due.iter().map(|key| &node.roster.jobs[key]).filter(|job| looks_outside(node, job));
        self.look = Arc::new(OutsideLook::new(looking.flat_map(|job| job.cgroups.ids())));
        let mut running = node.roster.jobs.values().filter_map(running_walk).count();
        for key in due {
            let job = &node.roster.jobs[&key];
            let (is_routine, replaces_one) =
                (job.disk_urgency == Urgency::Routine, running_walk(job).is_some());
            if replaces_one || running < if is_routine { MOST_ROUTINE_WALKS } else { MOST_WALKS } {
                running += usize::from(!replaces_one);
                self.start(node, key, job.counts, now, effects);
            } else if is_routine
                && running == MOST_ROUTINE_WALKS
                && self.may_start_between_steps(node, job)
            {
                self.waiting.push_back(key);
            }
        }
    }

    /// Between steps, only the counts of the job's known cgroups are read anew. What another cgroup
    /// has written would count twice, if that turned out to be the job's too. A job that is far
    /// from its lines can bear that.
    fn may_start_between_steps(&self, node: &Node, job: &Job) -> bool {
        let can_bear_it =
            || job.disk.as_ref().is_some_and(|disk| is_far(node, job, disk.bytes_on()));
        !job.cgroups.is_empty() && (self.unclaimed.is_empty() || can_bear_it())
    }

    pub fn take_report(
        &mut self,
        node: &mut Node,
        id: WalkId,
        report: WalkReport,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) -> Call {
        let Some(job) =
            node.roster.jobs.get_mut(&id.job).filter(|job| running_walk(job) == Some(id))
        else {
            effects.push(Effect::AbandonWalk(id));
            return Call::Soon;
        };
        let (is_last, before, most) = (report.is_last(), job.holding(), ceiling(job));
        match &mut job.disk {
            Some(disk) if job.life.is_leaving() => disk.take_report_unless_smaller(id, report, now),
            Some(disk) => disk.take_report(id, report, now),
            None => {}
        }
        node.outside.note_drops(before, Some(job.holding()));
        let is_as_counted =
            most.zip(ceiling(job)).is_some_and(|(most, now)| now <= most + UNCOUNTED.0);
        let call = match job.disk_urgency {
            Urgency::Verdict | Urgency::Urgent => Call::AtOnce,
            // Only a step can start a walk that may not start between them.
            _ if is_as_counted && self.unclaimed.is_empty() => Call::AsUsual,
            _ => Call::Soon,
        };
        // The next takes its place with no step in between.
        if is_last
            && let Some(key) = self.waiting.pop_front()
            && let Some(next) = node.roster.jobs.get(&key)
        {
            effects.push(Effect::Read(Read::Counts(key, next.cgroups.ids().collect())));
        }
        call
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

    /// The record of files was read in the last step, so it explains only the writes counted `at_the_step`.
    fn start(
        &mut self,
        node: &mut Node,
        key: JobKey,
        at_the_step: Counts,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        let job = &node.roster.jobs[&key];
        let Some(disk) = &job.disk else { return };
        effects.extend(running_walk(job).map(Effect::AbandonWalk));
        self.started += 1;
        let id = WalkId { job: key, serial: self.started };
        let looks_outside = job.cgroups.ids().any(|id| self.look.makers.contains(&id));
        let filesystem = &node.partitions.list[disk.partition].filesystem;
        effects.push(Effect::StartWalk(WalkRequest {
            id,
            scratch: disk.path.clone(),
            layer: job.claim.as_ref().and_then(|claim| claim.layer.clone()),
            tells_writers_apart: job.pilot.is_some(),
            filesystem: filesystem.kind.clone(),
            device: filesystem.device,
            outside: looks_outside.then(|| self.look.clone()),
            started: job.started(node.clock, now),
            clones_matter_above: (filesystem.kind != FilesystemKind::Plain)
                .then(|| clones_matter_above(node, job, disk.bytes_on())),
            written: job.counts.written,
            cgroups: job.cgroups.list(),
            sought: job.paused.iter().flat_map(|paused| paused.files_on(disk.partition)).collect(),
        }));
        let (looks_outside, unclaimed) =
            (looks_outside.then_some(at_the_step), self.unclaimed.clone());
        let walk = Walk { id, begun: now, looks_outside, counts: job.counts, unclaimed };
        if let Some(disk) = node.roster.jobs.get_mut(&key).and_then(|job| job.disk.as_mut()) {
            disk.start_walk(walk);
        }
    }
}

fn running_walk(job: &Job) -> Option<WalkId> {
    Some(job.disk.as_ref()?.running.as_ref()?.id)
}

fn ceiling(job: &Job) -> Option<u64> {
    job.disk.as_ref().and_then(|disk| disk.ceiling(disk.bytes_on(), &job.counts))
}

fn looks_outside(node: &Node, job: &Job) -> bool {
    let line =
        |disk: &DiskAccount| node.terms(job, disk.bytes_on()).map_or(0, |it| it.nearest_line());
    job.disk.as_ref().is_some_and(|disk| match job.disk_urgency {
        Urgency::Verdict => disk.may_have_made_outside(&job.counts, 0, 0),
        _ => disk.may_have_made_outside(&job.counts, line(disk) / 16, FILES_WORTH_A_LOOK),
    })
}

/// With less than this, clones and all, a job is far from its lines and from any verdict.
fn clones_matter_above(node: &Node, job: &Job, resource: Resource) -> u64 {
    let (level, reserve) = node.level(resource);
    // A held call counts on top of the figure, and at the floor any job may be evicted for its size.
    let may_be_judged = job.paused.is_some() || reserve.floor_is_reached(level.free);
    node.terms(job, resource).filter(|_| !may_be_judged).map_or(0, |terms| terms.nearest_line() / 2)
}
