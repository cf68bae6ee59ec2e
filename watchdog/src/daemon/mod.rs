//! Puts the parts together, runs their loop, and clears up after it.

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
mod outside;
mod partition;
mod remedy;
mod roster;
mod service;
mod slope;
mod snapshot;
pub mod startup;
mod status;
mod step;
mod tape;
mod trend;
mod verdicts;
mod vitals;
mod waking;
mod walks;
mod xfs_loans;

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tracing::{info, warn};

use crate::config::{Config, Source};
use crate::disarmament::Disarmament;
use crate::enforce::{self, Enforcer};
use crate::model::{DiskUse, JobKey, Space};
use crate::policy::Policy;
use crate::probes::{Attachment, Counters, Kernel, Notes, Probes};
use crate::recording::{self, Recorder};
use crate::report::Inquirer;
use crate::report::exporter::Exporter;
use crate::report::journal::Journal;
use crate::report::journal_files::JournalFiles;
use crate::report::journal_writer::JournalWriter;
use crate::report::metrics::Totals;
use crate::report::server::Server;
use crate::report::tally::Tally;
use crate::scheduler::htcondor::Outbox;
use crate::scheduler::{self, Survey};
use announcer::Announcer;
use cadence::Cadence;
use discovery::Discovery;
use docket::Docket;
use node::Node;
use service::Service;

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
    journal_writer: JournalWriter,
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
    let ((results, finished), (inquirer, questions)) = (mpsc::channel(256), mpsc::channel(16));
    let (inquirer, totals) = (Inquirer(inquirer), Totals::new()?);
    let (next_sequence, tally) = read_back_the_journal();
    let journal = Journal::new(next_sequence, totals.clone());
    let mut exporter = Exporter::new(inquirer.clone(), totals, journal.clone());
    exporter.configure(&node.config.metrics);
    let journal_writer = JournalWriter::start(journal.clone(), JournalFiles::default());
    let (recorder, writing) = record.map(|file| tape::start(file, journal.clone())).unzip();
    startup::raise_limits()?;
    let Probes { attachment, mut counters, events, stops, calls } =
        Probes::load(kernel, Notes::Pinned, node.config.gate)?;
    startup::take_precedence();
    Server { inquirer, journal: journal.clone(), outbox }.start()?;
    info!(mode = ?node.config.mode, gate = attachment.gate_is_live(), "the probes are attached");

    let mut daemon = Daemon {
        source,
        config_error: None,
        policy: Policy::new(node.config.rules()),
        discovery: Discovery::new(scheduler, &mut counters)?,
        enforcer: Enforcer::new(stops, calls)?,
        docket: Docket::open(),
        announcer: Announcer::new(journal, tally),
        journal_writer: journal_writer.clone(),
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
    journal_writer.finish().await;
    outcome.and(released.map(drop))
}

/// Gives the next entry's number, and the recent verdicts.
fn read_back_the_journal() -> (u64, Tally) {
    let stored = JournalFiles::default().read().inspect_err(|error| warn!("{error:#}"));
    let (mut next, mut tally) = (0, Tally::default());
    for entry in stored.iter().flatten() {
        next = entry.sequence.saturating_add(1).max(next);
        tally.take(entry);
    }
    (next, tally)
}
