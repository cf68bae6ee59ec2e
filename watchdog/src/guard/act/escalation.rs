//! Sees each verdict through: to the scheduler, past a restart, and by force if need be.

use std::time::Instant;

use super::outcomes::Outcomes;
use crate::guard::discovery::Discovery;
use crate::guard::effect::{Effect, PendingOrder};
use crate::guard::events;
use crate::guard::node::Node;
use crate::guard::tuning::{CHANCE_TO_ACT, INHERITED_STANDS_FOR, OVERDUE_AFTER};
use crate::model::{Claim, InheritedOrder, Order};

pub struct Escalation {
    /// From an earlier daemon, and not yet matched to jobs.
    inherited: Vec<InheritedOrder>,
    saved: Vec<Order>,
    pub outcomes: Outcomes,
}

impl Escalation {
    pub fn new(inherited: Vec<InheritedOrder>) -> Self {
        let saved = inherited.iter().map(|inherited| inherited.order.clone()).collect();
        Self { inherited, saved, outcomes: Outcomes::default() }
    }

    pub fn drop_inherited(&mut self) {
        self.inherited.clear();
    }

    /// For the end of each step.
    pub fn press(&mut self, node: &mut Node, now: Instant, effects: &mut Vec<Effect>) {
        let mut pending = Vec::new();
        for (&key, job) in &node.roster.jobs {
            if let Some(order) = job.life.order() {
                pending.push(PendingOrder {
                    job: key,
                    order: order.clone(),
                    cgroups: job.cgroups.list(),
                });
            }
        }
        self.outcomes.follow(&pending, &node.roster, effects);
        let inherited = self.inherited.iter().map(|inherited| &inherited.order);
        let others = inherited.chain(self.outcomes.unanswered());
        let to_save: Vec<_> =
            pending.iter().map(|pending| &pending.order).chain(others).cloned().collect();
        effects.push(Effect::Publish(pending));
        // This comes after the act, which never waits for a write.
        if to_save != self.saved {
            self.saved = to_save.clone();
            effects.push(Effect::SaveVerdicts(to_save));
        }
        mark_the_overdue(node, now, effects);
    }

    /// For when a census has just said which job is on which slot.
    pub fn follow_up(
        &mut self,
        node: &mut Node,
        discovery: &Discovery,
        census_began: Instant,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        let mut inherited = std::mem::take(&mut self.inherited);
        let has_lapsed =
            |old: &mut InheritedOrder| old.age + node.uptime(now) >= INHERITED_STANDS_FOR;
        let mut past: Vec<_> = inherited.extract_if(.., has_lapsed).collect();
        let has_had_its_chance =
            discovery.answering_since().is_some_and(|since| now - since >= CHANCE_TO_ACT);
        for (&key, job) in
            node.roster.jobs.iter_mut().filter(|(_, job)| job.claim_as_of >= census_began)
        {
            let identity = job.claim.as_ref().map(Claim::identity);
            let is_on_this_job =
                |order: &Order| Some((&order.slot, order.run.as_str())) == identity;
            let stands =
                |old: &mut InheritedOrder| is_on_this_job(&old.order) && !job.life.has_ended();
            let own = inherited.extract_if(.., stands).last();
            if let Some(own) = own.filter(|_| !job.life.is_leaving()) {
                job.condemn(own.order, now);
                let message = "its verdict from before the restart stands";
                effects.push(events::job_notice(job, message.into()).into());
            }
            if let Some((verdict, claim)) = job.life.pending_verdict_mut().zip(job.claim.as_ref())
                && verdict.is_overdue
                && has_had_its_chance
                && verdict.forced.is_none_or(|then| now - then >= OVERDUE_AFTER)
            {
                verdict.forced = Some(now);
                effects.push(Effect::ForceOut { job: key, claim: Box::new(claim.clone()) });
            }
        }
        if discovery.gaps.is_empty() {
            past.extend(inherited);
        } else {
            // The rest may be on the slots that this census lacks.
            self.inherited = inherited;
        }
        for InheritedOrder { order, .. } in past {
            self.outcomes.ask_about_an_ended_job(order, effects);
        }
    }
}

fn mark_the_overdue(node: &mut Node, now: Instant, effects: &mut Vec<Effect>) {
    for job in node.roster.jobs.values_mut() {
        let Some(verdict) = job.life.pending_verdict_mut() else { continue };
        if verdict.is_overdue || now - verdict.passed < OVERDUE_AFTER {
            continue;
        }
        verdict.is_overdue = true;
        // A throttled call keeps its process's memory map locked. The scheduler's daemons can block
        // on that in `/proc`, and only SIGKILL ends the call.
        let is_throttled = job.paused.as_ref().is_some_and(|paused| paused.throttle.is_on());
        let to_kill = is_throttled.then(|| job.cgroups.list());
        effects.extend(job.claim.clone().map(|it| Effect::Overdue { claim: it.into(), to_kill }));
    }
}
