//! Carries out the policy's decisions.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::Daemon;
use super::explain::Trial;
use super::job::Job;
use crate::model::{
    Action, Decision, JobKey, JobState, LargestFew, Order, Reason, Resource, Rules, Supply, Usage,
    Verdict,
};
use crate::report::explanation::Explanation;

/// A stopped job is frozen if no measurement has cleared it by then.
const FREEZE_AFTER: Duration = Duration::from_millis(50);

impl Daemon {
    pub(super) fn pass_sentence(
        &mut self,
        supply: &Supply,
        verdict: Verdict,
        all: &[Verdict],
        now: Instant,
    ) -> Option<Explanation> {
        let enforced = self.node.enforces();
        let job = self.node.roster.jobs.get(&verdict.job)?;
        if let Some(cgroup) = job.cgroup.as_ref().filter(|_| enforced) {
            self.enforcer.condemn(cgroup);
        }
        let usage = supply.users.iter().find(|user| user.job == verdict.job)?;
        let is_for_memory = supply.resource == Resource::Memory;
        let processes = if is_for_memory { job.largest_processes() } else { LargestFew::default() };
        let reason = reason(job, supply, usage, verdict, &processes, &self.policy.rules, now)?;
        let trial = Trial { verdict, all, reason: reason.to_string() };
        let explanation = self.explain(verdict.job, supply, Some(trial), &processes, now);
        self.announcer.verdict(&self.node, job, verdict, &reason, enforced);
        let claim = job.claim.as_ref()?;
        if enforced && claim.starts.is_none() && self.policy.rules.hold_after.is_some() {
            let message = "its starts are not known, so hold_after cannot hold it: save the output \
                           of `condor-watchdog condor-config` anew";
            self.announcer.job_alarm(job, message.into());
        }
        let order = Order {
            slot: claim.slot.clone(),
            run: claim.run.clone(),
            action: verdict.action,
            reason: reason.to_string(),
            subcode: reason.subcode(),
        };
        let job = self.node.roster.jobs.get_mut(&verdict.job)?;
        if enforced {
            job.condemn(order, now);
        } else {
            job.is_reported = true;
        }
        explanation
    }

    /// The new budgets must be in place first, or a resumed job stops again at once.
    pub(super) fn pause_and_resume(&mut self, outcome: &[(&Supply, &Decision)]) {
        let decisions = outcome.iter().map(|(_, it)| it).filter(|_| self.node.enforces());
        let kept: BTreeSet<JobKey> =
            decisions.clone().flat_map(|it| &it.keep_paused).copied().collect();
        let waiting = decisions.flat_map(|it| &it.waiting).filter(|it| !it.has_waited_enough);
        let waiting: BTreeSet<JobKey> = waiting.map(|it| it.job).collect();
        let is_measured = |key: JobKey| {
            let mut users = outcome.iter().flat_map(|(supply, _)| &supply.users);
            users.any(|user| user.job == key && user.pause.is_some() && user.is_fresh)
        };
        let mut resumed: BTreeSet<_> = self.enforcer.paused().keys().copied().collect();
        // A throttle would push a job that may swap into swap.
        let may_throttle = !self.node.config.memory.job_swap;
        for (key, job) in &self.node.roster.jobs {
            let Some(cgroup) = &job.cgroup else { continue };
            let paused_for = self.enforcer.paused().get(&cgroup.id).map(|it| it.since.elapsed());
            if job.pending_order().is_some() {
                self.enforcer.condemn(cgroup);
            } else if waiting.contains(key) {
                self.enforcer.freeze(cgroup);
            } else if !kept.contains(key) {
                continue;
            } else if is_measured(*key) || paused_for >= Some(FREEZE_AFTER) {
                self.enforcer.freeze(cgroup);
            }
            resumed.remove(&cgroup.id);
            if let Some(memory) = job.amount(Resource::Memory).filter(|_| may_throttle) {
                self.enforcer.contain(cgroup, memory);
            }
        }
        for id in resumed {
            let job = self.node.roster.by_cgroup(id);
            if let Some(paused) = self.enforcer.resume(id)
                && let Some(job) = job.filter(|_| paused.state != JobState::Condemned)
            {
                self.announcer.resume(&self.node, job, &paused);
            }
        }
    }
}

fn reason(
    job: &Job,
    supply: &Supply,
    usage: &Usage,
    verdict: Verdict,
    processes: &LargestFew,
    rules: &Rules,
    now: Instant,
) -> Option<Reason> {
    let largest = match supply.resource {
        Resource::Memory => processes.first(),
        Resource::Disk(_) => job.disk.as_ref().and_then(|disk| disk.found()?.largest.first()),
        Resource::Inodes(_) => None,
    };
    Some(Reason {
        resource: supply.resource,
        cause: verdict.cause,
        used: usage.amount,
        asked: usage.ask().at_least,
        terms: usage.terms?,
        headroom: supply.headroom,
        growth_per_second: job.trend(supply.resource).and_then(|trend| trend.rate(now)),
        largest: largest.cloned(),
        max_time_over: rules.max_time_over.unwrap_or_default(),
        is_out_of_starts: (rules.action, verdict.action) == (Action::Evict, Action::Hold),
    })
}
