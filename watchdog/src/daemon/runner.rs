//! Carries out the guard's effects, and hands their results back to it.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::Result;
use tracing::{debug, info, warn};

use super::background::Background;
use super::readings::Reader;
use super::service::Service;
use crate::config::Source;
use crate::enforce::{self, Enforcer, Released};
use crate::guard::tuning::OVERDUE_AFTER;
use crate::guard::{Effect, Guard, Input, PendingOrder};
use crate::model::{Case, Cgroup, Claim, Entry, Reason};
use crate::probes::{Attachment, Counters};
use crate::recording::Recorder;
use crate::report::accounts::Accounts;
use crate::report::bookkeeper::{Bookkeeper, Task};
use crate::report::exporter::Exporter;
use crate::report::health::HealthWatch;
use crate::report::journal::Journal;
use crate::report::tally::Tally;
use crate::report::{explain, saved_explanations};
use crate::scheduler::Scheduler;
use crate::scheduler::saved_verdicts::SavedVerdicts;
use crate::state::seconds_since_1970;

pub struct Runner {
    pub guard: Guard,
    pub wake_at: Instant,
    pub source: Source,
    pub attachment: Attachment,
    pub counters: Counters,
    pub reader: Reader,
    pub enforcer: Enforcer,
    pub scheduler: Box<dyn Scheduler>,
    pub saved_verdicts: SavedVerdicts,
    pub background: Background,
    pub journal: Journal,
    pub accounts: Accounts,
    pub health: HealthWatch,
    pub tally: Tally,
    pub bookkeeper: Bookkeeper,
    pub exporter: Exporter,
    pub recorder: Option<Recorder>,
    pub service: Service,
}

/// Raises an alarm for each damaged record. The error says what is left to undo.
pub fn report(journal: &Journal, mut released: Released) -> Result<(), String> {
    released.alarms.drain(..).for_each(|alarm| journal.alarm(alarm));
    released.unless_failed().map(drop).map_err(|error| error.to_string())
}

impl Runner {
    /// Returns once the guard asks for nothing more, so no other news comes in the middle of a step.
    pub fn tell(&mut self, input: Input) -> Result<()> {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            let now = Instant::now();
            for effect in self.guard.handle(input, now) {
                inputs.extend(self.carry_out(effect, now)?);
            }
        }
        Ok(())
    }

    /// Returns the effect's result, if the guard needs it and it is there at once.
    fn carry_out(&mut self, effect: Effect, now: Instant) -> Result<Option<Input>> {
        match effect {
            Effect::WakeAt(time) => self.wake_at = time,
            Effect::Read(read) => {
                let input =
                    self.reader.read(read, &self.counters, &mut self.enforcer, &*self.scheduler);
                return Ok(Some(
                    input.unwrap_or_else(|error| Input::ReadFailed(format!("{error:#}"))),
                ));
            }

            Effect::Enrol(cgroup) => {
                if let Err(error) = self.counters.enrol(cgroup) {
                    debug!("cannot enrol cgroup {}: {error:#}", cgroup.0);
                }
            }
            Effect::Dismiss(cgroup) => self.counters.dismiss(cgroup),
            Effect::DrawJobLines(all) => {
                let refused = all
                    .into_iter()
                    .filter(|&(cgroup, lines)| self.counters.draw_job(cgroup, lines).is_err());
                return Ok(Some(Input::JobLinesRefused(
                    refused.map(|(cgroup, _)| cgroup).collect(),
                )));
            }
            Effect::DrawNodeLines { lines, base, may_brake } => {
                self.counters.draw_node(*lines, &base, may_brake)?
            }

            Effect::TakeOver => {
                self.attachment.pin(&self.counters)?;
                return Ok(Some(Input::TakenOver(report(
                    &self.journal,
                    self.enforcer.take_over(),
                ))));
            }
            Effect::Restrain(cgroup, restraint) => {
                let shortfall = self.enforcer.restrain(&cgroup, restraint);
                return Ok(shortfall.map(|shortfall| Input::Shortfall(cgroup.id, shortfall)));
            }
            Effect::Answer(thread, answer) => self.enforcer.answer(thread, answer),
            Effect::Resume(cgroup) => {
                return Ok(Some(Input::Resumed(cgroup, self.enforcer.resume(cgroup))));
            }
            Effect::WakeParents { is_last } => self.enforcer.wake_parents(is_last),
            Effect::RankForTheOomKiller { cgroups, is_first } => {
                self.background.rank_for_the_oom_killer(cgroups, is_first)
            }
            Effect::SetSwap { is_allowed } => {
                let cgroups = self.reader.bases().iter().chain(self.reader.containers());
                self.enforcer.set_swap(cgroups.cloned().collect(), is_allowed);
            }

            Effect::Survey(cgroups) => {
                // Like the scheduler's settings, the CPUs seldom change.
                self.attachment.follow_the_cpus();
                self.background.survey(self.scheduler.survey(cgroups), now);
            }
            Effect::Publish(pending) => self.publish(pending, now),
            Effect::CensusTaken => {
                let claims =
                    self.guard.node().roster.jobs.values().filter_map(|job| job.claim.as_ref());
                let departed = self.accounts.close_all_but(claims);
                if !departed.is_empty() {
                    self.bookkeeper.take(Task::Closed(departed));
                }
            }
            Effect::AskOutcome { order, was_withdrawn } => {
                let answer = self.scheduler.outcome(&order, was_withdrawn);
                self.background.ask_outcome(order, answer);
            }
            Effect::SaveVerdicts(orders) => self.saved_verdicts.save(orders),
            Effect::SavePrograms(programs) => self.bookkeeper.take(Task::Programs(programs)),
            Effect::ForceOut { job, claim } => {
                let attempt = self.scheduler.force_out(&claim);
                self.background.force_out(job, claim, attempt);
            }
            Effect::Overdue { claim, to_kill } => self.deal_with_the_overdue(&claim, to_kill),

            Effect::EndPayload { job, cgroup } => self.background.end_payload(job, cgroup),

            Effect::Inspect { case, cgroups, started, is_a_pilot } => {
                self.background.inspect(case, cgroups, started, is_a_pilot)
            }
            Effect::ListPayloads { job, cgroups } => self.background.list_payloads(job, cgroups),
            Effect::Scan { job, cgroups } => self.background.scan(job, cgroups),
            Effect::StartWalk(request) => self.background.walk(request),
            Effect::AbandonWalk(walk) => self.background.abandon(walk),
            Effect::Settle { partition, filesystem } => {
                self.background.settle(partition, filesystem)
            }

            Effect::Journal(entry) => self.tally.take(&self.journal.record(*entry)),
            Effect::JournalWithOutsider(entry, jobs) => {
                self.background.name_the_largest_outsider(entry, jobs)
            }
            Effect::Explain(case, reason) => self.save_explanation(&case, &reason, now),
            Effect::Record(moment, decisions) => {
                let config = &self.guard.node().config;
                self.recorder.take_if(|recorder| !recorder.record(config, *moment, &decisions));
            }
            Effect::LogScheduler(Ok(())) => info!("found the scheduler"),
            Effect::LogScheduler(Err(problem)) => warn!("waiting: {problem}"),
            Effect::ReportAlive => self.service.report_step(now),
            Effect::Reconfigured => {
                self.scheduler.take_settings(&self.guard.node().config);
                self.exporter.configure(&self.guard.node().config.metrics);
                // A file that appeared after the start is from now on missed if it goes.
                self.source = self.source.renewed();
            }
            Effect::ForgetDisarmament => self.background.forget_disarmament(),
        }
        Ok(None)
    }

    fn publish(&mut self, pending: Vec<PendingOrder>, now: Instant) {
        let node = self.guard.node();
        let changes = self.accounts.changes(node);
        if !changes.is_empty() {
            self.scheduler.take_accounts(&changes);
            self.bookkeeper.take(Task::Accounts(changes));
        }
        self.background.keep_forcing_only(|job| pending.iter().any(|pending| pending.job == job));
        let orders = pending.into_iter().map(|pending| (pending.order, pending.cgroups)).collect();
        let vitals = self.health.vitals(&self.guard, self.tally.as_of(seconds_since_1970()), now);
        self.scheduler.publish(orders, node.closes_admission(), vitals);
    }

    fn deal_with_the_overdue(&self, claim: &Claim, to_kill: Option<Vec<Cgroup>>) {
        let remedy = match to_kill.filter(|_| self.scheduler.allows_kill(claim)) {
            Some(cgroups) => {
                cgroups.iter().for_each(enforce::kill);
                "It is killed, as its long call may be what blocks others".into()
            }
            None => format!("It stays frozen, and {}", self.scheduler.profile().last_resort),
        };
        let seconds = OVERDUE_AFTER.as_secs();
        let message = format!("its verdict has not been carried out in {seconds} s. {remedy}");
        self.journal.record(Entry::alarm(message).about(claim));
    }

    fn save_explanation(&self, case: &Case, reason: &Reason, now: Instant) {
        if let Some(Err(error)) =
            explain::verdict(&self.guard, case, reason, now).as_ref().map(saved_explanations::save)
        {
            warn!("`explain` will not know this verdict: {error}");
        }
        self.bookkeeper.take(Task::Explanation);
    }
}
