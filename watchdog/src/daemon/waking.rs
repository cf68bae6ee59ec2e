//! Waits for whatever wakes the daemon, takes it in, and steps when that is due.

use std::time::Instant;

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use super::{Daemon, Finished, walks};
use crate::probes::Events;
use crate::report::Question;

impl Daemon {
    pub(super) async fn serve(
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
                self.report_to_systemd(now);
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
            // After a start or an outage, the probes are waiting to be told the partitions.
            Finished::Survey { .. } => self.discovery.problem.is_none(),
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
}
