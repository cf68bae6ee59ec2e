//! Waits for whatever wakes the daemon, and hands it to the guard.

use std::fs::File;
use std::io;
use std::time::Instant;

use anyhow::Result;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use super::background::Finished;
use super::runner::Runner;
use crate::disarmament::Disarmament;
use crate::guard::Input;
use crate::probes::{Events, News};
use crate::report::inquirer::Question;
use crate::report::{describe, explain};

pub struct Sources {
    pub events: Events,
    pub finished: mpsc::Receiver<Finished>,
    pub questions: mpsc::Receiver<Question>,
    pub hang_up: Signal,
}

pub enum Stop {
    ForGood,
    /// The probes and the pauses stay, for the next daemon.
    ForARestart,
}

/// Returns when the daemon is told to stop.
pub async fn serve(mut runner: Runner, mut sources: Sources) -> Result<Stop> {
    let mut restart = signal(SignalKind::user_defined1())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // The kernel marks this file as urgent whenever something is mounted or unmounted.
    let table = File::open("/proc/self/mountinfo")?;
    // SAFETY: the file owns its descriptor, and nothing here swaps it for another.
    let mounts = unsafe { AsyncFd::register_with_interest(table, Interest::PRIORITY) }
        .map_err(io::Error::from)?;
    loop {
        tokio::select! {
            news = sources.events.drain() => take_news(&mut runner, news?)?,
            Some(result) = sources.finished.recv() => take_result(&mut runner, result)?,
            Some(question) = sources.questions.recv() => answer(&mut runner, question)?,
            changed = mounts.ready(Interest::PRIORITY) => {
                changed?.clear_ready();
                runner.tell(Input::MountsChanged)?;
            }
            () = tokio::time::sleep_until(runner.wake_at.into()) => {}
            _ = sources.hang_up.recv() => runner.background.reload(runner.source.clone()),
            _ = restart.recv() => return Ok(Stop::ForARestart),
            _ = terminate.recv() => return Ok(Stop::ForGood),
            _ = interrupt.recv() => return Ok(Stop::ForGood),
        }
        // One step takes in all that has happened. A second would only keep a paused job waiting.
        take_news(&mut runner, sources.events.drain_what_is_there()?)?;
        while let Ok(result) = sources.finished.try_recv() {
            take_result(&mut runner, result)?;
        }
        runner.tell(Input::Timer)?;
    }
}

fn take_news(runner: &mut Runner, news: News) -> Result<()> {
    for cgroup in news.oom_killed {
        runner.tell(Input::OomKilled(cgroup))?;
    }
    if news.jobs_changed {
        runner.tell(Input::JobsChanged)?;
    }
    if news.line_crossed {
        runner.tell(Input::LineCrossed)?;
    }
    Ok(())
}

fn take_result(runner: &mut Runner, result: Finished) -> Result<()> {
    let input = match result {
        Finished::Input(input) => input,
        Finished::Entry(entry) => {
            runner.journal.record(*entry);
            return Ok(());
        }
        Finished::Settling { partition, space } => {
            let written = runner.counters.node()?.partitions[partition].written;
            Input::Settled { partition, space, written }
        }
    };
    runner.tell(input)
}

fn answer(runner: &mut Runner, question: Question) -> Result<()> {
    runner.tell(match question {
        Question::Disarm(disarmament, _) => Input::Disarm(disarmament.map(Disarmament::left)),
        Question::Status(_) | Question::Explain(..) => Input::Question,
    })?;
    runner.tell(Input::Timer)?;
    let (guard, now) = (&runner.guard, Instant::now());
    // Whoever asked may have left.
    match question {
        Question::Status(answer) => {
            drop(answer.send(describe::status(guard, runner.bookkeeper.journal_error(), now)));
        }
        Question::Explain(job, answer) => {
            drop(answer.send(explain::running_jobs(guard, job.as_str(), now)))
        }
        Question::Disarm(_, answer) => drop(answer.send(())),
    }
    Ok(())
}
