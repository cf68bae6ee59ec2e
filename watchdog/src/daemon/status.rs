//! Describes the daemon's state for `status`.

use std::time::Instant;

use super::job::{Job, activity};
use super::{Daemon, coverage};
use crate::model::{JobState, Outlook, Resource};
use crate::report::status::{JobStatus, ResourceStatus, Status, UseStatus};

impl Daemon {
    pub(super) fn status(&self) -> Status {
        let node = &self.node;
        let jobs: Vec<_> = node.roster.present().collect();
        let now = Instant::now();
        let unguarded: Vec<_> =
            jobs.iter().filter_map(|job| Some((job.name(), coverage::lack(job, now)?))).collect();
        let mut problems = self.node_problems();
        problems.extend(
            unguarded.iter().map(|(job, lack)| format!("job {job} is not guarded: {lack}")),
        );
        Status {
            guarding: problems.is_empty(),
            problems,
            unguarded_jobs: unguarded.into_iter().map(|(job, _)| job).collect(),
            mode: node.config.mode,
            disarmed_until: self.disarmed_until(),
            config_error: self.config_error.clone(),
            journal_error: self.journal_writer.error(),
            gate: self.attachment.gate_is_live(),
            gate_switched_off: !node.config.gate,
            admission_closed: node.closes_admission(),
            resources: node.resources().into_iter().map(|it| self.resource_status(it)).collect(),
            jobs: jobs.into_iter().map(|job| self.job_status(job)).collect(),
            dropped_events: node.counts.dropped_events,
            dropped_entries: node.counts.dropped_entries,
        }
    }

    pub(super) fn resource_status(&self, resource: Resource) -> ResourceStatus {
        let (level, reserve) = self.node.level(resource);
        let outlook = self.outlook(resource);
        ResourceStatus {
            resource: resource.name().into(),
            path: self.node.partition(resource).map(|it| it.filesystem.path.display().to_string()),
            headroom: level.free,
            reserve: reserve.0,
            floor: reserve.floor(),
            short: self.announcer.is_short(resource),
            seconds_to_reserve: outlook.time_left.map(|left| left.as_secs()),
            warning: outlook.is_warned,
        }
    }

    fn outlook(&self, resource: Resource) -> Outlook {
        self.node.decisions.get(&resource).map(|decision| decision.outlook).unwrap_or_default()
    }

    /// A shortage costs a job only once it is over.
    fn seconds_left(&self, job: &Job, resource: Resource) -> Option<u64> {
        let rate = Some(job.steady_rate(resource)).filter(|&rate| rate > 0.0 && !job.is_exempt)?;
        let (used, terms) = (job.amount(resource)?, self.node.terms(job, resource)?);
        let until = |line: u64| (line.saturating_sub(used) as f64 / rate) as u64;
        let shortage = self.outlook(resource).time_left.map(|left| left.as_secs());
        let shortage = shortage.map(|seconds| seconds.max(until(terms.allowance)));
        terms.limit.map(until).into_iter().chain(shortage).min()
    }

    pub(super) fn job_status(&self, job: &Job) -> JobStatus {
        let use_of = |resource| {
            let terms = self.node.terms(job, resource);
            UseStatus {
                used: job.amount(resource),
                requested: terms.map(|terms| terms.requested),
                allowance: terms.map(|terms| terms.allowance),
                limit: terms.and_then(|terms| terms.limit),
                growth_per_second: job.steady_rate(resource) as u64,
            }
        };
        let partition = job.disk.as_ref().map(|disk| disk.partition);
        let paused = job.id().and_then(|id| self.enforcer.paused().get(&id));
        JobStatus {
            job: job.name(),
            slot: job.slot(),
            owner: job.owner(),
            state: match job.pending_order() {
                Some(_) => JobState::Condemned,
                None => paused.map_or(JobState::Running, |paused| paused.state),
            },
            exempt: job.is_exempt,
            memory: use_of(Resource::Memory),
            disk: partition.map(Resource::Disk).map(use_of).unwrap_or_default(),
            inodes: partition.map(Resource::Inodes).map(use_of).unwrap_or_default(),
            counts: activity(|count| count(&job.counts)),
            per_second: job.per_second,
            seconds_left: job
                .resources()
                .into_iter()
                .filter_map(|it| self.seconds_left(job, it?))
                .min(),
        }
    }
}
