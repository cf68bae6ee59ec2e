//! Sees each verdict through: to the scheduler, past a restart, and by force if need be.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::job::Job;
use super::{Daemon, Finished};
use crate::enforce::{self, Enforcer};
use crate::scheduler::Scheduler;

const OVERDUE_AFTER: Duration = Duration::from_secs(30);
/// A scheduler that has just come back gets this long to act first, so the owner gets a reason.
const CHANCE_TO_ACT: Duration = Duration::from_secs(15);

impl Daemon {
    pub(super) fn press_verdicts(&mut self, now: Instant) {
        let vitals = self.vitals(now);
        let jobs = self.node.roster.jobs.values();
        let pending: Vec<_> =
            jobs.filter_map(|job| Some((job.pending_order()?, job.cgroup.as_ref()))).collect();
        self.discovery.scheduler.publish(&pending, self.node.closes_admission(), vitals);
        self.docket.note(pending.iter().map(|(order, _)| *order));

        for job in self.node.roster.jobs.values_mut() {
            if let Some(sentence) = job.pending_sentence_mut()
                && now - sentence.passed >= OVERDUE_AFTER
                && !std::mem::replace(&mut sentence.is_overdue, true)
            {
                let scheduler = &*self.discovery.scheduler;
                let remedy = match kill_if_throttled(job, &self.enforcer, scheduler) {
                    Some(()) => "It is killed, as its long call may be what blocks others".into(),
                    None => format!("It stays frozen, and {}", scheduler.fallback()),
                };
                let seconds = OVERDUE_AFTER.as_secs();
                let alarm =
                    format!("its verdict has not been carried out in {seconds} s. {remedy}");
                self.announcer.job_alarm(job, alarm);
            }
        }
    }

    /// For when a census has just said which job is on which slot.
    pub(super) fn follow_up_verdicts(&mut self, census_began: Instant) {
        let now = Instant::now();
        let inherited = self.docket.take_inherited();
        let has_had_its_chance =
            self.discovery.answering_since.is_some_and(|since| now - since >= CHANCE_TO_ACT);
        let jobs = self.node.roster.jobs.iter_mut();
        for (&key, job) in jobs.filter(|(_, job)| job.claim_as_of == census_began) {
            let is_concerned = job.pending_order().is_some() || !inherited.is_empty();
            let Some(claim) = job.claim.as_ref().filter(|_| is_concerned).cloned() else {
                continue;
            };
            if let Some(order) = inherited.iter().find(|order| order.run == claim.run)
                && job.exit.is_none()
            {
                job.condemn(order.clone(), now);
                self.announcer.job_notice(job, "its verdict from before the restart stands".into());
            }
            if let Some(sentence) = job.pending_sentence_mut()
                && sentence.is_overdue
                && has_had_its_chance
                && sentence.forced.is_none_or(|then| now - then >= OVERDUE_AFTER)
            {
                sentence.forced = Some(now);
                let attempt = self.discovery.scheduler.force_out(&claim);
                let results = self.results.clone();
                sentence.attempt = JoinSet::new();
                sentence.attempt.spawn(async move {
                    if let Err(error) = attempt.await {
                        let _ = results.send(Finished::NotForcedOut { job: key, error }).await;
                    }
                });
            }
        }
    }
}

/// A throttled call keeps its process's memory map locked. HTCondor's procd can block on that in
/// `/proc`, and the starter and the startd on the procd. Only SIGKILL ends the call.
fn kill_if_throttled(job: &Job, enforcer: &Enforcer, scheduler: &dyn Scheduler) -> Option<()> {
    let (cgroup, claim) = job.cgroup.as_ref().zip(job.claim.as_ref())?;
    let is_throttled = enforcer.paused().get(&cgroup.id)?.is_throttled();
    (is_throttled && scheduler.allows_kill(claim)).then(|| enforce::kill(cgroup))
}
