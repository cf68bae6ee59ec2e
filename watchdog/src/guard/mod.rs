//! The whole step as one pure function: `Guard::handle` takes an input, and returns effects.
//!
//! Nothing below this module does I/O or reads a clock, so a simulated node can drive all of it.

mod act;
mod attention;
mod budget;
mod control;
mod discovery;
mod effect;
mod events;
mod evidence;
mod input;
mod jobs;
mod node;
pub mod policy;
mod schedule;
mod snapshot;
mod step;
pub mod tuning;

#[cfg(test)]
mod simulation;

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use crate::config::Config;
use crate::model::{
    Base, InheritedOrder, JobKey, JobState, Missing, NodeMemory, Resource, SchedulerProfile,
    Snapshot, Stopped,
};
use act::escalation::Escalation;
pub use act::lines::counting_only;
use act::loans::Lending;
use act::pauses::{self, PausedCgroups};
use act::resumes::Resumes;
use act::{oom_killer, pilots, succession, verdicts};
use attention::Attention;
use discovery::Discovery;
pub use effect::{Effect, PendingOrder, Read};
use events::RaisedAlarms;
pub use input::Input;
pub use jobs::Job;
pub use node::Node;
use policy::Policy;
use policy::programs::Runs;
use schedule::{Call, Steps, Walks};

/// What a guard starts from.
pub struct Setup {
    pub config: Config,
    pub memory: NodeMemory,
    pub clock: SystemTime,
    pub scheduler: SchedulerProfile,
    /// The best guess, until the first survey.
    pub base: Base,
    pub gate_is_live: bool,
    pub missing: Vec<Missing>,
    /// The verdicts that an earlier daemon had not seen carried out.
    pub inherited: Vec<InheritedOrder>,
    /// What earlier daemons have learned.
    pub programs: Vec<Runs>,
    /// If its probes are still attached: how long they go on braking.
    pub predecessor_guards_for: Option<Duration>,
    /// Why the pauses of one that has left no probes have not all been ended.
    pub takeover_error: Option<String>,
    pub is_recorded: bool,
}

pub struct Guard {
    node: Node,
    policy: Policy,
    discovery: Discovery,
    attention: Attention,
    walks: Walks,
    paused_cgroups: PausedCgroups,
    resumes: Resumes,
    escalation: Escalation,
    lending: Lending,
    steps: Steps,
    alarms: RaisedAlarms,
    step: Step,
    /// Until it has taken over, it pauses, resumes and judges no job.
    takes_over_by: Option<Instant>,
    /// Why the last reload was refused.
    pub config_error: Option<String>,
    is_recorded: bool,
}

/// What a step carries from one of its readings to the next.
struct Step {
    /// The whole step goes by this one time.
    began: Instant,
    /// Kept until the cgroups have been listed, as a new job may be among them.
    stopped: Option<Stopped>,
    /// A step that is given up leaves these for the next to announce.
    newly_paused: Vec<JobKey>,
}

impl Guard {
    /// The probes should already watch `setup.base`, so that no new job is missed.
    pub fn new(setup: Setup, now: Instant) -> Result<Self> {
        let policy = Policy::new(setup.config.rules());
        let mut node = Node::new(setup.config, setup.memory, setup.gate_is_live, setup.clock, now)?;
        node.missing = setup.missing;
        Ok(Self {
            policy,
            node,
            discovery: Discovery::new(setup.scheduler, setup.base),
            attention: Attention::new(now),
            walks: Walks::default(),
            paused_cgroups: PausedCgroups::default(),
            resumes: Resumes::new(setup.takeover_error, now),
            escalation: Escalation::new(setup.inherited),
            lending: Lending::new(setup.programs, now),
            steps: Steps::new(now),
            alarms: RaisedAlarms::default(),
            step: Step { began: now, stopped: None, newly_paused: Vec::new() },
            takes_over_by: setup.predecessor_guards_for.map(|left| succession::deadline(left, now)),
            config_error: None,
            is_recorded: setup.is_recorded,
        })
    }

    pub fn handle(&mut self, input: Input, now: Instant) -> Vec<Effect> {
        let mut all_effects = Vec::new();
        let effects = &mut all_effects;
        match input {
            Input::Timer => self.wake(now, effects),
            Input::JobsChanged => {
                self.discovery.expect_changes();
                self.steps.call(Call::Soon);
            }
            Input::MountsChanged => {
                self.discovery.has_news = true;
                self.steps.call(Call::Soon);
            }
            Input::LineCrossed => self.steps.call(Call::AtOnce),
            Input::OomKilled(cgroup) => oom_killer::note_a_kill(&mut self.node, cgroup, effects),
            Input::Question => self.steps.step_if_behind(now),

            Input::Glance(reading) => self.take_glance(&reading, now, effects),
            Input::Stops(stopped) => self.begin_step(stopped, now, effects),
            Input::Cgroups(listing) => self.take_cgroups(listing, now, effects),
            Input::Node(reading, activity) => self.take_node(&reading, activity, effects),
            Input::Jobs(readings) => self.take_jobs(readings, now, effects),
            Input::ReadFailed(error) => self.give_up_the_step(error, now, effects),

            Input::JobLinesRefused(cgroups) => self.node.roster.take_refused_lines(&cgroups),
            Input::Shortfall(cgroup, shortfall) => {
                if let Some(job) = self.node.roster.owner_of(cgroup) {
                    pauses::take_shortfall(job, shortfall, effects);
                }
            }
            Input::Resumed(cgroup, result) => {
                self.resumes.take_result(&self.node.roster, cgroup, result, now, effects);
            }
            Input::TakenOver(result) => self.resumes.takeover_error = result.err(),

            Input::Survey { began, outcome } => self.take_survey(began, *outcome, now, effects),
            Input::Walk(id, report) => {
                self.steps.call(self.walks.take_report(&mut self.node, id, report, now, effects));
            }
            Input::Counts(job, counts) => {
                self.walks.start_waiting(&mut self.node, job, counts, now, effects)
            }
            Input::Scan { job, found } => {
                if let Some(job) = self.node.roster.jobs.get_mut(&job) {
                    job.memory.lazy_pages.take_scan(found, now);
                }
                self.steps.call(Call::Soon);
            }
            Input::Payloads(job, payloads) => {
                pilots::take_listing(&mut self.node, job, payloads, now)
            }
            Input::PayloadEnded { job, cgroup, result } => {
                if let Some(job) = self.node.roster.jobs.get_mut(&job) {
                    pilots::take_kill(job, cgroup, result, now, effects);
                }
                self.steps.call(Call::AtOnce);
            }
            Input::Inspected(case) => {
                verdicts::take_inspection(
                    &mut self.node,
                    &self.policy.shortages,
                    case,
                    now,
                    effects,
                );
                self.steps.call(Call::AtOnce);
            }
            Input::OutcomeKnown(order) => {
                self.escalation.outcomes.take_answer(&order);
                self.steps.call(Call::Soon);
            }
            Input::Settled { partition, space, written } => {
                if let Some(partition) = self.node.partitions.list.get_mut(partition) {
                    partition.take_settling(space, written, now);
                }
                self.steps.call(Call::AtOnce);
            }

            Input::Reload(config) => self.reload(config, effects),
            Input::Disarm(length) => self.disarm(length, now, effects),
        }
        if let Some(retry) = self.resumes.retry_at(now) {
            self.steps.step_by(retry);
        }
        let (step_or_glance, parents) =
            (self.steps.step_at.min(self.steps.glance_at), self.resumes.parents_due_at());
        effects.push(Effect::WakeAt(parents.map_or(step_or_glance, |at| at.min(step_or_glance))));
        all_effects
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    pub fn state_of(&self, job: &Job) -> JobState {
        self.resumes.stuck_in(job).unwrap_or_else(|| job.state())
    }

    pub fn discovery(&self) -> &Discovery {
        &self.discovery
    }

    pub fn is_starting(&self) -> bool {
        self.takes_over_by.is_some()
    }

    /// Why jobs that should be running are not.
    pub fn failed_resumes(&self) -> Vec<String> {
        self.resumes.problems(&self.node.roster)
    }

    fn memory_short_since(&self) -> Option<Instant> {
        self.policy.shortages.since(Resource::Memory).map(|uptime| self.node.started + uptime)
    }

    fn snapshot_of_everyone(&self, now: Instant) -> Snapshot {
        let scheduler_listens = self.discovery.obstacle().is_none();
        snapshot::take(&self.node, scheduler_listens, self.memory_short_since(), now)
    }

    /// The node as the policy would see it now.
    pub fn snapshot(&self, now: Instant) -> Snapshot {
        let mut snapshot = self.snapshot_of_everyone(now);
        snapshot::keep_those_in_play(&mut snapshot, &self.node);
        snapshot
    }
}
