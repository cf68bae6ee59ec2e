//! Holds a job that is over its request and takes the little that a shortage has left, whoever
//! began the shortage, and even if that does not end it.

use std::collections::BTreeMap;

use crate::model::{JobKey, Supply, Usage};

/// Remembers where each job stood when the shortage began, or when its pause ran out.
#[derive(Default)]
pub struct Rations(BTreeMap<JobKey, Ration>);

#[derive(Clone, Copy, Default)]
struct Ration {
    /// `None` until the job's request and an upper bound on its use are known.
    start: Option<Start>,
    is_freed: bool,
}

#[derive(Clone, Copy)]
struct Start {
    /// An upper bound, so that growth is never overstated.
    used: u64,
    headroom: u64,
}

impl Start {
    /// Until its request is known, a job's ceiling may rest on counts that began after it did.
    fn of(supply: &Supply, user: &Usage) -> Option<Self> {
        Some(Self { used: user.terms.and(user.ceiling)?, headroom: supply.headroom })
    }
}

impl Rations {
    pub fn follow(&mut self, supply: &Supply) {
        let ration = |user: &Usage| {
            let known = self.0.get(&user.job).copied().unwrap_or_default();
            (user.job, Ration { start: known.start.or(Start::of(supply, user)), ..known })
        };
        self.0 = supply.users.iter().map(ration).collect();
    }

    /// For a job that the node's lines no longer brake.
    pub fn free(&mut self, supply: &Supply, user: &Usage) {
        self.0.insert(user.job, Ration { start: Start::of(supply, user), is_freed: true });
    }

    pub fn forget(&mut self, job: JobKey) {
        self.0.remove(&job);
    }

    pub fn is_freed(&self, user: &Usage) -> bool {
        self.0.get(&user.job).is_some_and(|ration| ration.is_freed)
    }

    /// The use past which the job has taken too much: half of what there was for it, but at least
    /// a quarter of the floor, and at most the floor.
    fn line(&self, supply: &Supply, user: &Usage) -> Option<(Start, u64)> {
        let (start, floor) = (self.0.get(&user.job)?.start?, supply.reserve.floor());
        let within_reach = supply.headroom + user.amount.saturating_sub(start.used);
        let ration = (within_reach / 2).clamp(floor / 4, floor);
        Some((start, user.terms?.bare_allowance().max(start.used + ration)))
    }

    /// Where the kernel should pause a freed job again.
    pub fn of_the_freed(&self, supply: &Supply, user: &Usage) -> Option<u64> {
        let (_, line) = self.line(supply, user)?;
        (self.is_freed(user) && supply.reserve.is_reached(supply.headroom)).then_some(line)
    }

    /// `has_no_other_cure` says that no verdict has been passed or is taking effect.
    pub fn spent(&self, supply: &Supply, has_no_other_cure: bool) -> Vec<JobKey> {
        let (headroom, reserve) = (supply.headroom, supply.reserve);
        let has_spent = |user: &&Usage| {
            let Some((start, line)) = self.line(supply, user).filter(|_| user.is_fresh) else {
                return false;
            };
            if self.is_freed(user) {
                let left = |room: u64| room.saturating_sub(user.ask().at_least);
                return user.proven() > line
                    && reserve.is_reached(left(headroom))
                    && left(headroom + supply.arriving) < reserve.recovered();
            }
            // It may be within its cores' share, so it must be the one that has reached the floor of
            // a node that would be short without it too.
            let has_taken_the_most = 2 * user.amount.saturating_sub(start.used)
                > start.headroom.saturating_sub(headroom);
            has_no_other_cure
                && user.amount > line
                && user.pause.is_some()
                && reserve.floor_is_reached(headroom)
                && has_taken_the_most
                && headroom + user.amount < reserve.recovered()
        };
        supply.users.iter().filter(has_spent).map(|user| user.job).collect()
    }
}
