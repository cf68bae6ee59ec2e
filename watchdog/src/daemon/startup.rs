//! Puts the parts together, runs their loop, and clears up after it.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::{info, warn};
use watchdog_ebpf::NodeLines;

use super::background::Background;
use super::readings::Reader;
use super::runner::{self, Runner};
use super::select_loop::{self, Sources, Stop};
use super::service::{CannotStart, Service};
use crate::config::{Config, Source};
use crate::disarmament::Disarmament;
use crate::enforce::{self, Enforcer, Released};
use crate::guard::{Guard, Input, Setup};
use crate::measure::node_memory::{MemoryMeter, Precision};
use crate::model::NodeMemory;
use crate::probes::pins::PinnedProbes;
use crate::probes::{Kernel, Notes, Probes};
use crate::recording::{self, Recorder};
use crate::report::accounts::Accounts;
use crate::report::bookkeeper::{self, Bookkeeper};
use crate::report::exporter::Exporter;
use crate::report::health::HealthWatch;
use crate::report::inquirer::Inquirer;
use crate::report::journal::Journal;
use crate::report::journal_files::JournalFiles;
use crate::report::metrics::Totals;
use crate::report::server::Server;
use crate::report::tally::Tally;
use crate::report::{saved_explanations, saved_programs};
use crate::scheduler::saved_verdicts::SavedVerdicts;
use crate::{process, scheduler};

const LAST_RECORDING_DEADLINE: Duration = Duration::from_secs(2);

pub async fn run(source: Source, record: Option<&Path>) -> Result<()> {
    // From here on, an early reload waits its turn instead of ending the process.
    let hang_up = signal(SignalKind::hangup())?;
    let mut meter = MemoryMeter::default();
    let (config, memory, kernel) =
        prerequisites(&source, &mut meter).map_err(CannotStart::unless_passing)?;
    let scheduler = scheduler::new(&config.scheduler)?;

    // Nothing on the node has been changed up to here.
    let _lock = process::become_the_only_daemon()?;
    scheduler.take_settings(&config);
    let record = record.map(recording::open).transpose()?;
    // An earlier daemon's probes guard the node until this one knows enough to take over.
    let predecessors = PinnedProbes::all()?;
    let has_predecessor = !predecessors.is_empty();
    let released = if has_predecessor { Released::default() } else { enforce::release() };
    let ((results, finished), (inquirer, questions)) = (mpsc::channel(256), mpsc::channel(16));
    let (inquirer, totals) = (Inquirer(inquirer), Totals::new()?);
    let (next_sequence, tally) = read_back_the_journal();
    let bookkeeper = Bookkeeper::start();
    let journal = Journal::new(next_sequence, totals.clone(), bookkeeper.clone());
    let takeover_error = runner::report(&journal, released).err();
    let mut exporter = Exporter::new(inquirer.clone(), totals, journal.clone());
    exporter.configure(&config.metrics);
    saved_explanations::restore_after_a_reboot();
    let (recorder, recording) = record.map(|file| start_recording(file, journal.clone())).unzip();
    process::raise_limits()?;
    let Probes { mut attachment, mut counters, events, pause_maps, made_files } =
        Probes::load(kernel, Notes::Pinned, config.gate).map_err(CannotStart::unless_passing)?;
    process::take_precedence();
    Server { inquirer, journal: journal.clone(), bulletins: scheduler.bulletins() }.start()?;
    info!(mode = ?config.mode, gate = attachment.gate_is_live(), "the probes are attached");

    // The probes watch for new jobs before the first look, so that none falls in between.
    counters.draw_node(NodeLines::IDLE, &scheduler.base(), false)?;
    if !has_predecessor {
        attachment.pin(&counters)?;
    }
    let saved_verdicts =
        SavedVerdicts::open()?.map_err(|alarm| journal.alarm(alarm)).unwrap_or_default();
    let accounts = bookkeeper::running_accounts()?.map_err(|alarm| journal.alarm(alarm));
    let setup = Setup {
        config,
        memory,
        clock: SystemTime::now(),
        scheduler: scheduler.profile(),
        base: scheduler.base(),
        gate_is_live: attachment.gate_is_live(),
        missing: attachment.missing.clone(),
        inherited: saved_verdicts.inherited(),
        programs: saved_programs::load()?.map_err(|alarm| journal.alarm(alarm)).unwrap_or_default(),
        predecessor_guards_for: has_predecessor.then(|| {
            predecessors.iter().filter_map(PinnedProbes::time_left).max().unwrap_or_default()
        }),
        takeover_error,
        is_recorded: recorder.is_some(),
    };
    let mut runner = Runner {
        guard: Guard::new(setup, Instant::now())?,
        wake_at: Instant::now(),
        source,
        attachment,
        counters,
        reader: Reader::new(meter),
        enforcer: Enforcer::new(pause_maps)?,
        scheduler,
        saved_verdicts,
        background: Background::new(results, Arc::new(made_files)),
        journal: journal.clone(),
        accounts: Accounts::new(accounts.unwrap_or_default()),
        health: HealthWatch::default(),
        tally,
        bookkeeper: bookkeeper.clone(),
        exporter,
        recorder,
        service: Service::default(),
    };
    // This is read once the socket is open, so that a `disarm` during the start is not missed.
    let disarmament =
        Disarmament::load()?.map_err(|alarm| journal.alarm(format!("staying armed: {alarm}")));
    runner.tell(Input::Disarm(disarmament.unwrap_or(None).map(Disarmament::left)))?;
    let outcome =
        select_loop::serve(runner, Sources { events, finished, questions, hang_up }).await;

    let released = match outcome {
        Ok(Stop::ForARestart) => Released::default(),
        _ => enforce::release(),
    };
    if let Some(recording) = recording {
        let _ = timeout(LAST_RECORDING_DEADLINE, recording).await;
    }
    bookkeeper.finish().await;
    outcome.and(released.unless_failed().map(drop))
}

fn prerequisites(source: &Source, meter: &mut MemoryMeter) -> Result<(Config, NodeMemory, Kernel)> {
    let config = source.load()?;
    process::require_root("loading eBPF programs")?;
    process::require_cgroup_v2()?;
    let memory = meter.read(Precision::Fine)?;
    config.memory.reserve_of(memory.total, memory.cpus)?;
    Ok((config, memory, Kernel::inspect()?))
}

/// The task ends once the recorder is dropped and its last steps are written.
fn start_recording(file: File, journal: Journal) -> (Recorder, JoinHandle<()>) {
    let (recorder, steps) = Recorder::new();
    let write = move || {
        if let Err(error) = recording::write(steps, file) {
            journal.alarm(format!("the recording has stopped, and the guard goes on: {error:#}"));
        }
    };
    (recorder, tokio::task::spawn_blocking(write))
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
