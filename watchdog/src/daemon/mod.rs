//! The loop that joins the parts: wake, measure, decide, renew the budgets, act.

mod actions;
mod announcer;
mod cadence;
mod control;
mod coverage;
mod discovery;
mod disk_account;
mod docket;
mod exit;
mod explain;
mod history;
mod job;
mod lines;
mod node;
mod partition;
mod remedy;
mod roster;
mod service;
mod slope;
mod snapshot;
pub mod startup;
mod status;
mod tape;
mod trend;
mod verdicts;
mod vitals;
mod walks;
mod xfs_loans;

use std::path::Path;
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
use crate::model::{Decision, JobKey, Snapshot};
use crate::policy::Policy;
use crate::probes::{Attachment, Counters, Events, Kernel, Notes, Probes};
use crate::recording::{self, Recorder};
use crate::report::archive::Archive;
use crate::report::archivist::Archivist;
use crate::report::exporter::Exporter;
use crate::report::journal::Journal;
use crate::report::metrics::Totals;
use crate::report::server::Server;
use crate::report::tally::Tally;
use crate::report::{Desk, Question, explanation};
use crate::scheduler::htcondor::Outbox;
use crate::scheduler::{self, Survey};
use announcer::Announcer;
use cadence::{Cadence, Demand};
use discovery::Discovery;
use docket::Docket;
use node::Node;
use service::Service;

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
    recorder: Option<Recorder>,
    counters: Counters,
    attachment: Attachment,
    results: mpsc::Sender<Finished>,
    cadence: Cadence,
    swept: Instant,
    /// Since when the guard has had a gap.
    troubled_since: Option<Instant>,
}

pub async fn run(source: Source, record: Option<&Path>) -> Result<()> {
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
    let record = record.map(recording::open).transpose()?;
    enforce::release()?;
    let ((results, finished), (desk, questions)) = (mpsc::channel(256), mpsc::channel(16));
    let (desk, totals) = (Desk(desk), Totals::new()?);
    let (next_sequence, tally) = read_back_the_journal();
    let journal = Journal::new(next_sequence, totals.clone());
    let mut exporter = Exporter::new(desk.clone(), totals, journal.clone());
    exporter.configure(&node.config.metrics);
    let archivist = Archivist::start(journal.clone(), Archive::default());
    let (recorder, writing) = record.map(|file| tape::start(file, journal.clone())).unzip();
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
        announcer: Announcer::new(journal, tally),
        archivist: archivist.clone(),
        exporter,
        service: Service::default(),
        recorder,
        node,
        counters,
        attachment,
        results,
        cadence: Cadence::new(Instant::now()),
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
    if let Some(writing) = writing {
        writing.finish().await;
    }
    archivist.finish().await;
    outcome.and(released.map(drop))
}

/// Gives the next entry's number, and the recent verdicts.
fn read_back_the_journal() -> (u64, Tally) {
    let stored = Archive::default().read().inspect_err(|error| warn!("{error:#}"));
    let (mut next, mut tally) = (0, Tally::default());
    for entry in stored.iter().flatten() {
        next = entry.sequence.saturating_add(1).max(next);
        tally.take(entry);
    }
    (next, tally)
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
        loop {
            tokio::select! {
                news = events.drain() => {
                    let news = news?;
                    if news.jobs_changed {
                        self.discovery.expect_changes();
                        self.cadence.step_soon();
                    }
                    if news.line_crossed {
                        self.cadence.step_at_once();
                    }
                }
                Some(result) = finished.recv() => self.absorb(result)?,
                Some(question) = questions.recv() => self.answer(question)?,
                () = tokio::time::sleep_until(self.cadence.wake_at().into()) => {}
                _ = hang_up.recv() => self.start_reload(),
                _ = terminate.recv() => return Ok(()),
                _ = interrupt.recv() => return Ok(()),
            }
            while let Ok(result) = finished.try_recv() {
                self.absorb(result)?;
            }
            let now = Instant::now();
            if self.cadence.glance_is_due(now) && !self.cadence.step_is_due(now) {
                self.node.measure_levels(&self.counters)?;
                self.cadence.take_glance(&self.node, now);
                self.service.report_step(now);
            }
            if self.cadence.step_is_due(now) {
                self.step()?;
            }
        }
    }

    fn answer(&mut self, question: Question) -> Result<()> {
        if let Question::Disarm(disarmament, _) = question {
            self.disarm(disarmament);
            self.step()?;
        } else if self.cadence.is_behind(Instant::now()) {
            self.step()?;
        }
        // Whoever asked may have left.
        match question {
            Question::Status(answer) => drop(answer.send(self.status())),
            Question::Explain(job, answer) => drop(answer.send(self.explain_running(job.as_str()))),
            Question::Disarm(_, answer) => drop(answer.send(())),
        }
        Ok(())
    }

    fn absorb(&mut self, result: Finished) -> Result<()> {
        let can_wait = match &result {
            Finished::Survey { .. } => true,
            Finished::Walk { job, .. } => walks::is_routine(&self.node, *job),
            _ => false,
        };
        if can_wait {
            self.cadence.step_soon()
        } else {
            self.cadence.step_at_once()
        }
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
                self.node.take_finding(job, found, is_complete);
                if is_complete {
                    walks::start_next(&mut self.node, &self.results);
                }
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

    fn step(&mut self) -> Result<()> {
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

        let (snapshot, decisions) = self.decide(now);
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
        let mut explanations = Vec::new();
        for (pool, decision) in &outcome {
            self.announcer.decision(&self.node, pool, decision);
            for verdict in &decision.verdicts {
                explanations.extend(self.pass_sentence(pool, *verdict, &decision.verdicts, now));
            }
        }
        self.pause_and_resume(&outcome);
        let resources = snapshot.pools.iter().map(|pool| pool.resource);
        self.node.decisions = resources.zip(decisions).collect();
        self.press_verdicts(now);
        if let Err(error) = explanations.iter().try_for_each(explanation::save) {
            warn!("`explain` will not know this verdict: {error}");
        }
        self.service.report_step(now);
        if now - self.swept > SWEEP_EVERY {
            self.swept = now;
            self.enforcer.sweep();
        }
        self.plan_next_step(&snapshot, now);
        [next_survey, next_walk].into_iter().flatten().for_each(|due| self.cadence.step_by(due));
        Ok(())
    }

    fn take_snapshot(&self, now: Instant) -> Snapshot {
        let scheduler_listens = self.discovery.obstacle().is_none() || !self.node.enforces();
        snapshot::take(&self.node, &self.enforcer, scheduler_listens, now)
    }

    fn decide(&mut self, now: Instant) -> (Snapshot, Vec<Decision>) {
        let mut snapshot = self.take_snapshot(now);
        let moment = self.recorder.is_some().then(|| tape::moment(&self.node, &snapshot));
        snapshot::keep_those_in_play(&mut snapshot, &self.node);
        let decisions = self.policy.decide(&snapshot);
        if let Some(moment) = moment {
            self.recorder.take_if(|recorder| !recorder.record(moment, &decisions));
        }
        (snapshot, decisions)
    }

    fn plan_next_step(&mut self, snapshot: &Snapshot, began: Instant) {
        let mut tight = snapshot.pools.iter().filter(|it| it.reserve.is_near(it.headroom));
        let any_pause = !self.enforcer.paused().is_empty();
        let demand = if any_pause || tight.clone().next().is_some() {
            Demand::Pressing
        } else if self.node.has_timers() || self.troubled_since.is_some() {
            Demand::Usual
        } else {
            Demand::None
        };
        let awaits_change = any_pause || tight.any(|pool| pool.arriving > 0);
        self.cadence.take_step(&self.node, demand, awaits_change, began);
    }
}
