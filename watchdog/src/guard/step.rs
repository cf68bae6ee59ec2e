//! One step: read, decide, renew the lines, act.
//!
//! Each reading depends on the one before it, so a step is a chain of inputs. The functions here
//! are in the order of that chain.

use std::time::Instant;

use super::act::{
    grace, leeway, leftovers, lines, loans, oom_killer, pauses, pilots, succession, trials,
    verdicts,
};
use super::effect::{Effect, Read};
use super::schedule::{self, Call, readings};
use super::snapshot::{self, Judgement};
use super::{Guard, events};
use crate::model::{
    ActivityReading, Case, CgroupListing, Entry, Grounds, Inspection, JobReadings, NodeReading,
    Stopped, Survey,
};

impl Guard {
    pub(super) fn wake(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        self.resumes.wake_parents_if_due(now, effects);
        if now >= self.steps.step_at {
            effects.push(Effect::Read(Read::Stops));
        } else if now >= self.steps.glance_at {
            effects.push(Effect::Read(Read::Glance(self.node.partitions.filesystems())));
        }
    }

    pub(super) fn take_glance(
        &mut self,
        reading: &NodeReading,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        self.node.take_reading(reading, now);
        self.steps.take_glance(&self.node, !self.attention.moved(&self.node).is_empty(), now);
        self.report_alive(effects);
    }

    pub(super) fn begin_step(&mut self, stopped: Stopped, now: Instant, effects: &mut Vec<Effect>) {
        let mut stopped = if self.takes_over_by.is_some() { Stopped::default() } else { stopped };
        self.rearm_if_due(now, effects);
        let roster = &self.node.roster;
        let has_stranger = stopped.causes().any(|(cgroup, _)| roster.key_of(cgroup).is_none());
        let have_exemptions_changed = self.node.apply_exemptions(now);
        if has_stranger || have_exemptions_changed {
            self.discovery.expect_changes();
        }
        self.node.take_reservations(std::mem::take(&mut stopped.reservations));
        (self.step.began, self.step.stopped) = (now, Some(stopped));
        if self.discovery.listing_is_due(&self.node, now) {
            effects.push(Effect::Read(Read::Cgroups(self.discovery.base.clone())));
        } else {
            self.ask_for_the_node(effects);
        }
    }

    /// What has been read so far may be wrong, so nothing is decided on it.
    pub(super) fn give_up_the_step(
        &mut self,
        error: String,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        if self.node.read_error.is_none() {
            effects.push(Entry::alarm(format!("the node cannot be read just now: {error}")).into());
        }
        self.node.read_error = Some(error);
        self.step.stopped = None;
        self.steps.take_busy_step(now);
    }

    /// A survey ends outside any step, and has the cgroups listed too.
    pub(super) fn take_survey(
        &mut self,
        began: Instant,
        outcome: Result<Survey, String>,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        // Its partitions may be missing for the same reason, and would then go unguarded.
        let outcome = self.node.read_error.clone().map_or(outcome, Err);
        if self.discovery.problem().is_some() {
            // After a start or an outage, the probes are waiting to be told the partitions.
            self.steps.call(Call::AtOnce);
        } else {
            self.steps.call(Call::Soon);
        }
        self.discovery.take_survey(&mut self.node, began, outcome, now, effects);
    }

    pub(super) fn take_cgroups(
        &mut self,
        listing: Option<CgroupListing>,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        self.discovery.take_listing(&mut self.node, listing, now, effects);
        if self.step.stopped.is_some() {
            self.ask_for_the_node(effects);
        } else if let Some(census_began) = self.discovery.apply_census(&mut self.node, now) {
            self.escalation.follow_up(&mut self.node, &self.discovery, census_began, now, effects);
            if self.discovery.gaps.is_empty() {
                effects.push(Effect::CensusTaken);
            }
        }
    }

    fn ask_for_the_node(&mut self, effects: &mut Vec<Effect>) {
        let now = self.step.began;
        let stopped = self.step.stopped.take().unwrap_or_default();
        let newly_paused = self.paused_cgroups.take_stops(&mut self.node.roster, &stopped, now);
        self.step.newly_paused.extend(newly_paused);
        self.paused_cgroups.slow_the_alerted(&mut self.node, &stopped, now, effects);
        effects.push(Effect::Read(readings::of_the_node(&self.node, now)));
    }

    pub(super) fn take_node(
        &mut self,
        reading: &NodeReading,
        activity: ActivityReading,
        effects: &mut Vec<Effect>,
    ) {
        let now = self.step.began;
        self.node.take_reading(reading, now);
        self.discovery.take_activity(&mut self.node, &activity);
        self.node.take_activity(activity, now);
        self.attention.rank_memory(&mut self.node, &self.policy, now);
        effects.push(Effect::Read(readings::of_the_jobs(&self.node, now)));
    }

    pub(super) fn take_jobs(
        &mut self,
        found: JobReadings,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        let began = self.step.began;
        self.node.read_error = None;
        self.node.take_job_readings(found, began);
        for resource in self.node.resources() {
            let (level, reserve) = self.node.level(resource);
            self.policy.shortages.observe(resource, level.free, reserve, self.node.uptime(began));
        }
        grace::end_those_due(&mut self.node, &self.policy.shortages, began, effects);
        pilots::follow(&mut self.node, began, effects);
        loans::mark_the_borrowers(&mut self.node, began);
        trials::follow(&mut self.node, began);
        self.attention.rank_disks(&mut self.node, &self.policy, began);
        let short_since = self.memory_short_since();
        let Self { node, discovery, walks, .. } = self;
        let more_is_due =
            schedule::start_what_is_due(node, discovery, walks, short_since, began, effects);

        if self
            .takes_over_by
            .is_some_and(|by| !succession::is_due(by, &self.node, &self.discovery, began))
        {
            return self.end_step_as_an_heir(effects);
        }

        let judgement = self.judge(effects);
        leeway::widen(&mut self.node.roster, &judgement, self.policy.rules.max_pause);
        // The new lines must be in place first, or a resumed job stops again at once.
        lines::draw(&mut self.node, &judgement, &self.discovery.base, effects);
        if self.takes_over_by.take().is_some() || self.resumes.takeover_error.is_some() {
            effects.push(Effect::TakeOver);
        }
        self.act(judgement, now, effects);
        more_is_due.into_iter().for_each(|deadline| self.steps.step_by(deadline));
        self.report_alive(effects);
    }

    fn end_step_as_an_heir(&mut self, effects: &mut Vec<Effect>) {
        let partitions = self.node.partitions.list.iter().map(|partition| &partition.filesystem);
        let lines = Box::new(lines::counting_only(partitions, self.node.gate_is_live));
        effects.push(Effect::DrawNodeLines {
            lines,
            base: self.discovery.base.clone(),
            may_brake: false,
        });
        self.steps.take_busy_step(self.step.began);
    }

    fn judge(&mut self, effects: &mut Vec<Effect>) -> Judgement {
        let mut snapshot = self.snapshot_of_everyone(self.step.began);
        let moment = self.is_recorded.then(|| snapshot::moment(&self.node, &snapshot));
        snapshot::keep_those_in_play(&mut snapshot, &self.node);
        let decisions = self.policy.decide(&snapshot);
        if let Some(moment) = moment {
            effects.push(Effect::Record(Box::new(moment), decisions.clone()));
        }
        Judgement(snapshot.supplies.into_iter().zip(decisions).collect())
    }

    fn act(&mut self, judgement: Judgement, now: Instant, effects: &mut Vec<Effect>) {
        let (node, began) = (&mut self.node, self.step.began);
        if node.enforces() {
            pauses::begin_by_the_rulings(&mut node.roster, &judgement, began);
        }
        let newly_paused =
            self.step.newly_paused.drain(..).filter_map(|key| node.roster.jobs.get(&key));
        effects.extend(newly_paused.filter_map(|job| events::pause(node, job)).map(Effect::from));

        for (supply, decision) in &judgement.0 {
            self.alarms.announce(node, supply, decision, effects);
            for verdict in decision.verdicts() {
                if verdict.grounds == Grounds::Borrowed {
                    self.lending.take_an_eviction(node, &node.roster.jobs[&verdict.job], began);
                }
                let (supply, verdicts) = (supply.clone(), decision.verdicts().collect());
                let case = Case { verdict, supply, verdicts, inspection: Inspection::default() };
                verdicts::accuse(node, &self.policy.shortages, Box::new(case), began, effects);
            }
        }
        self.paused_cgroups.pause_and_resume(node, &mut self.resumes, &judgement, now, effects);
        // The space of a victim that is only reported never arrives.
        let is_moving = (judgement.is_space_on_its_way() && node.enforces())
            || !node.reservations.under_way.is_empty()
            || self.attention.has_a_headroom_moved;
        node.decisions = judgement.into_decisions();
        leftovers::forget_unless_they_matter(node);
        self.lending.follow(node, began, effects);
        oom_killer::rank_the_jobs(node, effects);
        self.escalation.press(node, began, effects);
        self.steps.take_step(node, is_moving, began);
    }

    /// Whatever starts after this service must find the partitions guarded, if they can be known.
    fn report_alive(&self, effects: &mut Vec<Effect>) {
        if self.discovery.surveyed.is_some() && self.takes_over_by.is_none() {
            effects.push(Effect::ReportAlive);
        }
    }
}
