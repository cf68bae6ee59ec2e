//! The loop that joins the parts: wake, measure, decide, renew the budgets, act.

mod actions;
mod announcer;
mod discovery;
mod disk_account;
mod job;
mod lines;
mod node;
mod partition;
mod roster;
mod snapshot;
pub mod startup;
mod status;
mod trend;
mod walks;
mod xfs_loans;

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tracing::info;

use crate::config::{Config, Mode};
use crate::enforce::{self, Enforcer};
use crate::measure::filesystem::Space;
use crate::measure::scratch::DiskUse;
use crate::model::{JobKey, Snapshot};
use crate::policy::Policy;
use crate::probes::{Attachment, Counters, Events, Kernel, Probes};
use crate::report::journal::Journal;
use crate::report::server::Server;
use crate::report::status::Status;
use crate::scheduler::htcondor::Outbox;
use crate::scheduler::{self, Survey};
use announcer::Announcer;
use discovery::Discovery;
use node::Node;

const QUIET_TICK: Duration = Duration::from_secs(1);
const BUSY_TICK: Duration = Duration::from_millis(50);
const SWEEP_EVERY: Duration = Duration::from_secs(30);

/// The result of work that ran beside the loop.
enum Finished {
    Survey { began: Instant, survey: Result<Survey> },
    Walk { job: JobKey, found: DiskUse, is_complete: bool },
    Settling { partition: usize, space: Option<Space> },
}

struct Daemon {
    node: Node,
    policy: Policy,
    discovery: Discovery,
    enforcer: Enforcer,
    announcer: Announcer,
    counters: Counters,
    attachment: Attachment,
    results: mpsc::Sender<Finished>,
    last_headroom: Vec<u64>,
    swept: Instant,
}

pub async fn run(config: Config) -> Result<()> {
    startup::require_root("loading eBPF programs")?;
    startup::require_cgroup_v2()?;
    let kernel = Kernel::inspect()?;
    let node = Node::new(config)?;
    let (journal, outbox) = (Journal::default(), Outbox::default());
    let scheduler = scheduler::new(&node.config.scheduler, outbox.clone())?;

    // Nothing on the node has been changed up to here.
    let _lock = startup::become_the_only_daemon()?;
    enforce::release()?;
    startup::raise_limits()?;
    let Probes { attachment, mut counters, events, stops, calls } = Probes::load(kernel)?;
    startup::take_precedence();
    let ((results, finished), (status, questions)) = (mpsc::channel(256), mpsc::channel(16));
    Server { status, journal: journal.clone(), outbox }.start()?;
    info!(mode = ?node.config.mode, gate = attachment.gate_is_live(), "the probes are attached");

    let daemon = Daemon {
        policy: Policy::new(node.config.action, node.config.max_pause.0),
        discovery: Discovery::new(scheduler, &mut counters)?,
        enforcer: Enforcer::new(stops, calls)?,
        announcer: Announcer::new(journal),
        node,
        counters,
        attachment,
        results,
        last_headroom: Vec::new(),
        swept: Instant::now(),
    };
    // The daemon takes the probes with it, so nothing is stopped after the release.
    let outcome = daemon.serve(events, finished, questions).await;
    enforce::release()?;
    outcome
}

impl Daemon {
    async fn serve(
        mut self,
        mut events: Events,
        mut finished: mpsc::Receiver<Finished>,
        mut questions: mpsc::Receiver<oneshot::Sender<Status>>,
    ) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hang_up = signal(SignalKind::hangup())?;
        let mut next_step = Instant::now();
        loop {
            tokio::select! {
                jobs_changed = events.drain() => if jobs_changed? {
                    self.discovery.expect_changes();
                },
                Some(result) = finished.recv() => self.absorb(result)?,
                Some(answer) = questions.recv() => {
                    let _ = answer.send(self.status());
                    continue;
                }
                () = tokio::time::sleep_until(next_step.into()) => {}
                _ = hang_up.recv() => info!("ignoring SIGHUP: a restart reads the configuration"),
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
        if newly_paused.iter().any(|id| self.node.roster.by_cgroup(*id).is_none()) {
            self.discovery.expect_changes();
        }
        let any_pause = !self.enforcer.paused().is_empty();
        self.discovery.scan(&mut self.node, &mut self.counters, now);
        self.node.measure(&self.counters, any_pause, now)?;
        let next_survey = self.discovery.survey(&mut self.node, any_pause, &self.results, now);
        let next_walk = walks::start(&mut self.node, &self.enforcer, &self.results, now);

        let scheduler_listens = self.discovery.scheduler.obstacle().is_none();
        let snapshot = snapshot::take(&self.node, &self.enforcer, scheduler_listens, now);
        let decisions = self.policy.decide(&snapshot);
        let outcome: Vec<_> = snapshot.pools.iter().zip(&decisions).collect();

        lines::draw_jobs(&self.node, &mut self.counters)?;
        let node_lines = lines::for_node(&self.node, &outcome, self.attachment.gate_is_live());
        let may_brake = self.node.config.mode == Mode::Enforce;
        self.counters.draw_node(node_lines, &self.discovery.base, may_brake)?;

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
        self.press_verdicts();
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
