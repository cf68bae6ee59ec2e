//! Keeps count of what each job takes in a shortage.
//!
//! A job that waits may hold a lock, or miss a heartbeat, that an honest job depends on. So one that
//! is over, or whose request is not known, first runs at full speed on a ration.

use std::collections::BTreeMap;

use super::victims;
use crate::guard::tuning::CREEP_IN_RATIONS;
use crate::model::{JobKey, OnTrial, Ration, Reserve, Supply, Usage};

#[derive(Default)]
pub struct Rations {
    starts: BTreeMap<JobKey, Start>,
    /// By all jobs together, as of the last `follow`.
    taken: u64,
}

/// Where a job stood when the shortage began, when it came, or when its wait last ran out.
#[derive(Clone, Copy)]
struct Start {
    /// An upper bound, so that growth is never overstated.
    used: u64,
    /// By its counts. It follows better figures, so that a vague one does not lengthen the ration.
    rationed_from: u64,
    /// As of the last step. `None` once a figure has been exact.
    last_bound: Option<u64>,
    headroom: u64,
    /// Until its request and a whole figure are known, `used` may rest on counts that began late.
    is_firm: bool,
    passes_the_floor: bool,
}

impl Start {
    fn now(supply: &Supply, user: &Usage, passes_the_floor: bool) -> Self {
        Self {
            used: user.presumed.max(user.ceiling.unwrap_or_default()),
            rationed_from: user.presumed,
            last_bound: (!user.is_fresh || user.presumed > user.amount).then_some(user.presumed),
            headroom: supply.headroom,
            is_firm: user.terms.is_some() && user.ceiling.is_some(),
            passes_the_floor,
        }
    }

    fn corrected(self, supply: &Supply, user: &Usage) -> Self {
        let present = Self::now(supply, user, self.passes_the_floor);
        let is_first_figure = present.is_firm && !self.is_firm;
        let mut start = if is_first_figure { present } else { self };
        if let Some(last_bound) = self.last_bound {
            // What a first figure shows beyond the counts was there before.
            let revealed = if is_first_figure { user.amount.saturating_sub(last_bound) } else { 0 };
            start.rationed_from = (self.rationed_from + revealed).min(user.presumed);
            start.last_bound = present.last_bound;
        }
        start
    }

    /// The use at which its ration begins.
    fn base(self, user: &Usage) -> u64 {
        self.rationed_from.max(user.terms.map_or(0, |terms| terms.allowance))
    }

    fn taken(self, user: &Usage) -> u64 {
        user.presumed.saturating_sub(self.base(user))
    }

    /// The use past which a job has taken too much of what is left: half of what there was for it,
    /// but at least a quarter of the floor, and at most the floor. Its cores' share does not help
    /// it here, though its request does.
    fn fair_part(self, supply: &Supply, user: &Usage) -> u64 {
        let floor = supply.reserve.floor();
        let within_reach = supply.headroom + user.amount.saturating_sub(self.used);
        let part = (within_reach / 2).clamp(floor / 4, floor);
        user.terms.map_or(0, |terms| terms.bare_allowance()).max(self.used + part)
    }
}

impl Rations {
    /// For each step of a shortage.
    pub fn follow(&mut self, supply: &Supply) {
        let start_of = |user: &Usage| match self.starts.get(&user.job) {
            Some(known) => known.corrected(supply, user),
            None => Start::now(supply, user, false),
        };
        self.starts = supply.users.iter().map(|user| (user.job, start_of(user))).collect();
        self.taken = supply.users.iter().map(|user| self.start(supply, user).taken(user)).sum();
    }

    pub fn taken(&self) -> u64 {
        self.taken
    }

    pub fn renew(&mut self, supply: &Supply, user: &Usage, passes_the_floor: bool) {
        self.taken = self.taken.saturating_sub(self.start(supply, user).taken(user));
        self.starts.insert(user.job, Start::now(supply, user, passes_the_floor));
    }

    pub fn forget(&mut self, job: JobKey) {
        self.starts.remove(&job);
    }

    /// Outside a shortage, nothing counts against a job.
    fn start(&self, supply: &Supply, user: &Usage) -> Start {
        self.starts.get(&user.job).copied().unwrap_or_else(|| Start::now(supply, user, false))
    }

    pub fn of(&self, supply: &Supply, user: &Usage) -> Ration {
        if let Some(OnTrial::Runs { left }) = user.on_trial {
            return Ration { up_to: user.presumed + left, passes_the_floor: true };
        }
        let start = self.start(supply, user);
        let up_to = if start.passes_the_floor {
            start.fair_part(supply, user)
        } else {
            self.end_of_the_ration(start, user, supply.reserve)
        };
        Ration { up_to, passes_the_floor: start.passes_the_floor }
    }

    /// A ration also ends when all of them together are spent.
    fn end_of_the_ration(&self, start: Start, user: &Usage, reserve: Reserve) -> u64 {
        let left_for_all = reserve.all_rations().saturating_sub(self.taken);
        start.base(user).saturating_add(reserve.ration().min(start.taken(user) + left_for_all))
    }

    /// The last line of a job that waits. It is drawn anew at each step, and so is never far ahead.
    pub fn creep_of(&self, supply: &Supply, user: &Usage) -> u64 {
        let (start, reserve) = (self.start(supply, user), supply.reserve);
        let by_the_next_step = user.presumed + reserve.ration() / 2;
        // With room, it waits only to be measured, and a spent ration is no ground for a signal.
        if !reserve.is_reached(supply.headroom) {
            return by_the_next_step;
        }
        let in_all = self.end_of_the_ration(start, user, Reserve(CREEP_IN_RATIONS * reserve.0));
        in_all.min(by_the_next_step)
    }

    pub fn has_taken_a_whole_one(&self, supply: &Supply, user: &Usage) -> bool {
        let grown = user.proven().saturating_sub(self.start(supply, user).used);
        grown.min(victims::excess(user, user.proven())) >= supply.reserve.ration()
    }

    /// The jobs that a fresh figure shows to be past their fair part.
    fn past_their_fair_part<'a>(
        &self,
        supply: &'a Supply,
    ) -> impl Iterator<Item = (&'a Usage, Start)> {
        let starts =
            supply.users.iter().filter_map(|user| Some((user, *self.starts.get(&user.job)?)));
        starts.filter(|(user, start)| {
            let can_be_judged = start.is_firm && user.is_fresh && user.terms.is_some();
            can_be_judged && user.proven() > start.fair_part(supply, user)
        })
    }

    /// Those that were let past the floor, and want more. They stay while enough is on its way.
    pub fn past_their_last(&self, supply: &Supply) -> Vec<JobKey> {
        let has_spent_it = |(user, start): &(&Usage, Start)| {
            start.passes_the_floor && victims::would_leave_it_short(supply, user)
        };
        self.past_their_fair_part(supply).filter(has_spent_it).map(|(user, _)| user.job).collect()
    }

    /// Such a job may be within its cores' share. So it must be the one that has reached the floor
    /// of a node that would be short without it too.
    pub fn taking_what_was_left(&self, supply: &Supply) -> Vec<JobKey> {
        let Supply { headroom, reserve, .. } = *supply;
        let is_to_blame = |(user, start): &(&Usage, Start)| {
            let has_taken_the_most = 2 * user.amount.saturating_sub(start.used)
                > start.headroom.saturating_sub(headroom);
            !start.passes_the_floor
                && user.amount > start.fair_part(supply, user)
                && user.pause.is_some()
                && reserve.floor_is_reached(headroom)
                && has_taken_the_most
                && headroom + user.amount < reserve.recovered()
        };
        self.past_their_fair_part(supply).filter(is_to_blame).map(|(user, _)| user.job).collect()
    }
}
