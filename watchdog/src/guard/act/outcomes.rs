//! Follows each verdict until the scheduler has said what came of it.

use std::collections::BTreeMap;

use crate::guard::effect::{Effect, PendingOrder};
use crate::guard::jobs::Roster;
use crate::model::{JobKey, Order};

#[derive(Default)]
pub struct Outcomes {
    /// As of the last step.
    pending: BTreeMap<JobKey, Order>,
    /// Those whose jobs have ended, and about which the scheduler is being asked.
    asked: Vec<Order>,
}

impl Outcomes {
    /// Asks about each order that is no longer pending.
    pub fn follow(&mut self, pending: &[PendingOrder], roster: &Roster, effects: &mut Vec<Effect>) {
        let pending = pending.iter().map(|pending| (pending.job, pending.order.clone())).collect();
        for (key, order) in std::mem::replace(&mut self.pending, pending) {
            if self.pending.contains_key(&key) {
                continue;
            }
            if roster.jobs.get(&key).is_none_or(|job| job.life.has_ended()) {
                self.ask_about_an_ended_job(order, effects);
            } else {
                effects.push(Effect::AskOutcome { order: Box::new(order), was_withdrawn: true });
            }
        }
    }

    pub fn ask_about_an_ended_job(&mut self, order: Order, effects: &mut Vec<Effect>) {
        self.asked.push(order.clone());
        effects.push(Effect::AskOutcome { order: Box::new(order), was_withdrawn: false });
    }

    /// The next daemon would have to ask about these.
    pub fn unanswered(&self) -> &[Order] {
        &self.asked
    }

    pub fn take_answer(&mut self, order: &Order) {
        self.asked.retain(|asked| asked != order);
    }
}
