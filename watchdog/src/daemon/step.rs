//! One turn of the loop: measure, decide, renew the budgets, act.

use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::warn;

use super::cadence::Demand;
use super::{Daemon, lines, snapshot, tape, walks};
use crate::model::{Decision, Snapshot};
use crate::report::explanation;

const SWEEP_EVERY: Duration = Duration::from_secs(30);

impl Daemon {
    pub(super) fn step(&mut self) -> Result<()> {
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
        let outcome: Vec<_> = snapshot.supplies.iter().zip(&decisions).collect();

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
        for (supply, decision) in &outcome {
            self.announcer.decision(&self.node, supply, decision);
            for verdict in &decision.verdicts {
                explanations.extend(self.pass_sentence(supply, *verdict, &decision.verdicts, now));
            }
        }
        self.pause_and_resume(&outcome);
        let resources = snapshot.supplies.iter().map(|supply| supply.resource);
        self.node.decisions = resources.zip(decisions).collect();
        self.press_verdicts(now);
        if let Err(error) = explanations.iter().try_for_each(explanation::save) {
            warn!("`explain` will not know this verdict: {error}");
        }
        self.report_to_systemd(now);
        if now - self.swept > SWEEP_EVERY {
            self.swept = now;
            self.enforcer.sweep();
        }
        self.plan_next_step(&snapshot, now);
        [next_survey, next_walk].into_iter().flatten().for_each(|due| self.cadence.step_by(due));
        Ok(())
    }

    /// Whatever starts after this service must find the partitions guarded, if they can be known.
    pub(super) fn report_to_systemd(&mut self, now: Instant) {
        if self.discovery.has_surveyed() {
            self.service.report_step(now);
        }
    }

    pub(super) fn take_snapshot(&self, now: Instant) -> Snapshot {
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
        let mut tight = snapshot.supplies.iter().filter(|it| it.reserve.is_near(it.headroom));
        let any_pause = !self.enforcer.paused().is_empty();
        let demand = if any_pause || tight.clone().next().is_some() {
            Demand::Pressing
        } else if self.node.has_timers() || self.troubled_since.is_some() {
            Demand::Usual
        } else {
            Demand::None
        };
        // The space of a victim that is only reported never arrives.
        let awaits_change = any_pause || (self.node.enforces() && tight.any(|it| it.arriving > 0));
        self.cadence.take_step(&self.node, demand, awaits_change, began);
    }
}
