//! Gives its ruling to each job that has no verdict.

use std::time::Duration;

use super::rations::Rations;
use super::victims;
use crate::model::{
    Alarm, Calls, Decision, Obstacle, OnTrial, Pause, Ration, Reprieve, Ruling, Supply, Usage,
};

pub fn give(supply: &Supply, max_pause: Duration, rations: &mut Rations, decision: &mut Decision) {
    let mut judge = Judge { supply, max_pause, rations, decision, promised: supply.under_way };
    for user in &supply.users {
        let ruling = judge.rule_on(user);
        if let Ruling::LetThrough { amount, .. } = ruling {
            judge.promised += amount;
        }
        if ruling != Ruling::Run {
            judge.decision.rulings.insert(user.job, ruling);
        }
    }
    decision.taken_on_rations = rations.taken();
}

struct Judge<'a> {
    supply: &'a Supply,
    max_pause: Duration,
    rations: &'a mut Rations,
    decision: &'a mut Decision,
    /// What other jobs' calls have been let through to take.
    promised: u64,
}

impl Judge<'_> {
    /// A paused job waits on if, by measurement, the probes were right to pause it.
    fn rule_on(&mut self, user: &Usage) -> Ruling {
        // A pilot that waited at the floor could not delete what it has to.
        let cleans_up = self.decision.is_short && user.reprieve == Some(Reprieve::CleansUp);
        if cleans_up && !self.rations.of(self.supply, user).passes_the_floor {
            self.rations.renew(self.supply, user, true);
        }
        let may_wait_on = user.pause.is_none_or(|pause| pause.lasted < self.max_pause);
        if user.on_trial == Some(OnTrial::Waits) && may_wait_on {
            return self.wait(user, Obstacle::OnTrial);
        }
        let at_its_limit = obstacle_at_its_limit(user);
        let Some(pause) = user.pause else {
            // Its very next batch would get it a signal.
            if at_its_limit == Some(Obstacle::VerdictIsDeferred) {
                return self.wait(user, Obstacle::VerdictIsDeferred);
            }
            return self.let_through(user, Calls::All);
        };
        let has_run_out = pause.lasted >= self.max_pause;
        if has_run_out && !self.decision.alarms.contains(&Alarm::PauseExpired) {
            self.decision.alarms.push(Alarm::PauseExpired);
        }
        match (self.calls_that_fit(user, pause), at_its_limit) {
            (Err(_), _) if has_run_out => self.end_the_wait(user, pause),
            (Err(obstacle), _) => self.wait(user, obstacle),
            (Ok(_), Some(obstacle)) if !has_run_out => self.wait(user, obstacle),
            (Ok(calls), _) => self.let_through(user, calls),
        }
    }

    fn wait(&self, user: &Usage, obstacle: Obstacle) -> Ruling {
        Ruling::Wait { obstacle, creeps_to: self.rations.creep_of(self.supply, user) }
    }

    fn let_through(&self, user: &Usage, calls: Calls) -> Ruling {
        let is_rationed = self.decision.is_short || user.awaits_a_finding();
        let ration = is_rationed.then(|| self.rations.of(self.supply, user));
        let ration = ration.filter(|ration| ration.passes_the_floor || victims::may_be_over(user));
        let Some(pause) = user.pause.filter(|pause| pause.ask.at_most > 0) else {
            return ration.map_or(Ruling::Run, Ruling::Ration);
        };
        let amount = match calls {
            Calls::All => pause.ask.at_most,
            Calls::One => pause.largest_call,
            Calls::None => 0,
        };
        Ruling::LetThrough { calls, amount, ration }
    }

    /// For a job that still lacks room after `max_pause`, and has no verdict.
    fn end_the_wait(&mut self, user: &Usage, pause: Pause) -> Ruling {
        if self.headroom_is_about_to_change(pause) {
            return self.let_through(user, Calls::None);
        }
        if pause.ask.at_least > self.supply.headroom {
            // It gets no new ration, or it could simply make the call again.
            return Ruling::Refuse;
        }
        // Its verdict is only put off, so it must not fill what the others need.
        let is_over = victims::was_over(user) || victims::is_over(user);
        self.rations.renew(self.supply, user, !is_over);
        let calls = match self.calls_that_fit(user, pause) {
            Ok(calls) => calls,
            Err(_) if is_over => Calls::None,
            Err(_) => Calls::One,
        };
        self.let_through(user, calls)
    }

    /// By other calls, with which this one would fill it, or by what the filesystem is giving back.
    /// At the floor even small writes are held, and those need not wait for that.
    fn headroom_is_about_to_change(&self, pause: Pause) -> bool {
        let is_large = pause.ask.at_most > self.supply.reserve.floor() / 4;
        let is_one_too_many =
            self.promised > 0 && self.promised + pause.ask.at_most > self.supply.headroom;
        is_large && (is_one_too_many || !self.supply.is_settled)
    }

    fn calls_that_fit(&self, user: &Usage, pause: Pause) -> Result<Calls, Obstacle> {
        let fits = |amount| self.has_room_for(user, amount);
        if fits(pause.ask.at_most) {
            Ok(Calls::All)
        } else if fits(pause.ask.at_least) && fits(pause.largest_call) {
            // Calls to one range can take turns. Those that are sure to need too much cannot.
            Ok(Calls::One)
        } else if fits(0) {
            Err(if self.promised > 0 { Obstacle::CallsUnderWay } else { Obstacle::LargeCall })
        } else if self.supply.reserve.floor_is_reached(self.supply.headroom) {
            Err(Obstacle::Floor)
        } else {
            Err(Obstacle::SpentRation)
        }
    }

    fn has_room_for(&self, user: &Usage, amount: u64) -> bool {
        let Supply { headroom, reserve, .. } = *self.supply;
        let wanted = if amount > 0 { amount.saturating_add(self.promised) } else { 0 };
        let left = headroom.saturating_sub(wanted);
        let Ration { up_to, passes_the_floor } = self.rations.of(self.supply, user);
        let is_within_its_ration = user.presumed.saturating_add(amount) < up_to;
        if reserve.floor_is_reached(left) {
            passes_the_floor && is_within_its_ration
        } else {
            !reserve.is_reached(left) || is_within_its_ration || !victims::may_be_over(user)
        }
    }
}

fn obstacle_at_its_limit(user: &Usage) -> Option<Obstacle> {
    let terms = user.terms?;
    let line = terms.limit?.saturating_add(user.leeway);
    if user.proven() > line {
        return Some(Obstacle::VerdictIsDeferred);
    }
    let is_exact = user.is_fresh && user.ceiling == Some(user.amount);
    // Until a new figure moves its lines, a job that was paused ahead of them would be again.
    let margin = if user.is_fresh { 0 } else { terms.margin_of_limit() };
    let is_lifted = line == u64::MAX;
    (!is_exact && !is_lifted && user.may_exceed(line - margin))
        .then_some(Obstacle::UnsureOfItsLimit)
}
