//! The loop that joins the parts: wake, measure, decide, renew the budgets, act.

mod actions;
mod announcer;
mod control;
mod coverage;
mod discovery;
mod disk_account;
mod docket;
mod exit;
mod job;
mod lines;
mod node;
mod partition;
mod roster;
mod service;
mod slope;
mod snapshot;
pub mod startup;
mod status;
mod trend;
mod verdicts;
mod vitals;
mod walks;
mod xfs_loans;

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tracing::{info, warn};

use crate::config::{Config, Source};
use crate::disarmament::Disarmament;
use crate::enforce::{self, Enforcer};
use crate::measure::filesystem::Space;
use crate::measure::scratch::DiskUse;
use crate::model::{JobKey, Snapshot};
use crate::policy::Policy;
use crate::probes::{Attachment, Counters, Events, Kernel, Notes, Probes};
use crate::report::archive::Archive;
use crate::report::archivist::Archivist;
use crate::report::exporter::Exporter;
use crate::report::journal::Journal;
use crate::report::metrics::Totals;
use crate::report::server::Server;
use crate::report::{Desk, Question};
use crate::scheduler::htcondor::Outbox;
use crate::scheduler::{self, Survey};
use announcer::Announcer;
use discovery::Discovery;
use docket::Docket;
use node::Node;
use service::Service;

const QUIET_TICK: Duration = Duration::from_secs(1);
const BUSY_TICK: Duration = Duration::from_millis(50);
const SWEEP_EVERY: Duration = Duration::from_secs(30);

/// The result of work that ran beside the loop.
enum Finished {
    Survey { began: Instant, survey: Result<Survey> },
    Walk { job: JobKey, found: DiskUse, is_complete: bool },
    Settling { partition: usize, space: Option<Space> },
    Reload(Result<Box<Config>>),
    NotForcedOut { job: JobKey, error: anyhow::Error },
}

struct Daemon {
    source: Source,
    /// Why the last reload was refused.
    config_error: Option<String>,
    node: Node,
    policy: Policy,
    discovery: Discovery,
    enforcer: Enforcer,
    docket: Docket,
    announcer: Announcer,
    archivist: Archivist,
    exporter: Exporter,
    service: Service,
    counters: Counters,
    attachment: Attachment,
    results: mpsc::Sender<Finished>,
    last_headroom: Vec<u64>,
    swept: Instant,
    /// Since when the guard has had a gap.
    troubled_since: Option<Instant>,
}

pub async fn run(source: Source) -> Result<()> {
    // From here on, an early reload waits its turn instead of ending the process.
    let hang_up = signal(SignalKind::hangup())?;
    let config = source.load()?;
    startup::require_root("loading eBPF programs")?;
    startup::require_cgroup_v2()?;
    let node = Node::new(config)?;
    let kernel = Kernel::inspect()?;
    let outbox = Outbox::default();
    let scheduler = scheduler::new(&node.config.scheduler, outbox.clone())?;

    // Nothing on the node has been changed up to here.
    let _lock = startup::become_the_only_daemon()?;
    enforce::release()?;
    let ((results, finished), (desk, questions)) = (mpsc::channel(256), mpsc::channel(16));
    let (desk, totals) = (Desk(desk), Totals::new()?);
    let journal = Journal::new(next_sequence(), totals.clone());
    let mut exporter = Exporter::new(desk.clone(), totals, journal.clone());
    exporter.configure(&node.config.metrics);
    let archivist = Archivist::start(journal.clone(), Archive::default());
    startup::raise_limits()?;
    let Probes { attachment, mut counters, events, stops, calls } =
        Probes::load(kernel, Notes::Pinned)?;
    startup::take_precedence();
    Server { desk, journal: journal.clone(), outbox }.start()?;
    info!(mode = ?node.config.mode, gate = attachment.gate_is_live(), "the probes are attached");

    let mut daemon = Daemon {
        source,
        config_error: None,
        policy: Policy::new(node.config.rules()),
        discovery: Discovery::new(scheduler, &mut counters)?,
        enforcer: Enforcer::new(stops, calls)?,
        docket: Docket::open(),
        announcer: Announcer::new(journal),
        archivist: archivist.clone(),
        exporter,
        service: Service::default(),
        node,
        counters,
        attachment,
        results,
        last_headroom: Vec::new(),
        swept: Instant::now(),
        troubled_since: None,
    };
    // Read once the socket is open, so that a `disarm` during the start is not missed.
    daemon.disarm(
        Disarmament::load().inspect_err(|it| warn!("staying armed: {it:#}")).unwrap_or(None),
    );
    // The daemon takes the probes with it, so nothing is stopped after the release.
    let outcome = daemon.serve(events, finished, questions, hang_up).await;
    let released = enforce::release();
    archivist.finish().await;
    outcome.and(released.map(drop))
}

fn next_sequence() -> u64 {
    let stored = Archive::default().read().inspect_err(|error| warn!("{error:#}"));
    stored.iter().flatten().map(|entry| entry.sequence.saturating_add(1)).max().unwrap_or(0)
}

impl Daemon {
    async fn serve(
        mut self,
        mut events: Events,
        mut finished: mpsc::Receiver<Finished>,
        mut questions: mpsc::Receiver<Question>,
        mut hang_up: Signal,
    ) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut next_step = Instant::now();
        loop {
            tokio::select! {
                jobs_changed = events.drain() => if jobs_changed? {
                    self.discovery.expect_changes();
                },
                Some(result) = finished.recv() => self.absorb(result)?,
                Some(question) = questions.recv() => match question {
                    Question::Status(answer) => {
                        let _ = answer.send(self.status());
                        continue;
                    }
                    Question::Disarm(disarmament, answer) => {
                        self.disarm(disarmament);
                        self.step()?;
                        let _ = answer.send(());
                    }
                },
                () = tokio::time::sleep_until(next_step.into()) => {}
                _ = hang_up.recv() => self.start_reload(),
                _ = terminate.recv() => return Ok(()),
                _ = interrupt.recv() => return Ok(()),
            }
            while let Ok(result) = finished.try_recv() {
                self.absorb(result)?;
            }
            next_step = self.step()?;
        }
    }

    fn absorb(&mut self, result: Finished) -> Result<()> {
        match result {
            Finished::Survey { began, survey } => {
                self.discovery.take_survey(survey, began, &mut self.node, &mut self.counters);
                if self.discovery.problem.is_none() {
                    self.follow_up_verdicts(began);
                }
            }
            Finished::Reload(config) => self.finish_reload(config),
            Finished::NotForcedOut { job, error } => {
                if let Some(job) = self.node.roster.jobs.get(&job) {
                    self.announcer.job_alarm(job, format!("it cannot be forced out: {error:#}"));
                }
            }
            Finished::Walk { job, found, is_complete } => {
                self.node.take_finding(job, found, is_complete)
            }
            Finished::Settling { partition: index, space } => {
                let written = self.counters.node()?.partitions[index].written;
                if let Some(partition) = self.node.partitions.list.get_mut(index) {
                    partition.take_settling(space, written, Instant::now());
                }
            }
        }
        Ok(())
    }

    /// Returns when the next step is due, if nothing wakes the daemon first.
    fn step(&mut self) -> Result<Instant> {
        let newly_paused = self.enforcer.collect();
        let now = Instant::now();
        self.rearm_if_due(now);
        let is_stranger = |id: &_| self.node.roster.by_cgroup(*id).is_none();
        if newly_paused.iter().any(is_stranger) | self.node.apply_exemptions(now) {
            self.discovery.expect_changes();
        }
        let any_pause = !self.enforcer.paused().is_empty();
        self.discovery.scan(&mut self.node, &mut self.counters, now);
        self.node.measure(&self.counters, &self.enforcer, now)?;
        let next_survey = self.discovery.survey(&mut self.node, any_pause, &self.results, now);
        let next_walk = walks::start(&mut self.node, &self.enforcer, &self.results, now);

        let scheduler_listens = self.discovery.obstacle().is_none() || !self.node.enforces();
        let snapshot = snapshot::take(&self.node, &self.enforcer, scheduler_listens, now);
        let decisions = self.policy.decide(&snapshot);
        let outcome: Vec<_> = snapshot.pools.iter().zip(&decisions).collect();

        lines::draw_jobs(&mut self.node, &outcome, &mut self.counters);
        let node_lines = lines::for_node(&self.node, &outcome, self.attachment.gate_is_live());
        self.counters.draw_node(node_lines, &self.discovery.base, self.node.enforces())?;

        for id in newly_paused {
            if let Some((job, paused)) =
                self.node.roster.by_cgroup(id).zip(self.enforcer.paused().get(&id))
            {
                self.announcer.pause(&self.node, job, paused);
            }
        }
        for (pool, decision) in &outcome {
            self.announcer.decision(&self.node, pool, decision);
            for verdict in &decision.verdicts {
                self.pass_sentence(pool, *verdict, now);
            }
        }
        self.pause_and_resume(&outcome);
        let resources = snapshot.pools.iter().map(|pool| pool.resource);
        self.node.decisions = resources.zip(decisions).collect();
        self.press_verdicts(now);
        self.service.report_step(now);
        if now - self.swept > SWEEP_EVERY {
            self.swept = now;
            self.enforcer.sweep();
        }
        let tick = now + self.tick(&snapshot);
        Ok([next_survey, next_walk].into_iter().flatten().fold(tick, Instant::min))
    }

    /// A large call is counted as it starts but takes its space over time, so while any headroom
    /// moves, the daemon follows it without waiting to be woken.
    fn tick(&mut self, snapshot: &Snapshot) -> Duration {
        let pools = snapshot.pools.iter();
        let before = std::mem::replace(
            &mut self.last_headroom,
            pools.clone().map(|it| it.headroom).collect(),
        );
        let is_moving = pools.zip(before).any(|(pool, before)| {
            pool.headroom.abs_diff(before) > pool.reserve.0 / 64
                || (pool.arriving > 0 && pool.reserve.is_near(pool.headroom))
        });
        if is_moving || !self.enforcer.paused().is_empty() { BUSY_TICK } else { QUIET_TICK }
    }
}
