//! A pilot's payloads, and those of them that have been ended in its place.

use std::time::Instant;

use crate::guard::tuning::RELEASE_DELAY;
use crate::model::{CgroupId, Payload, Resource};

#[derive(Default)]
pub struct Pilot {
    /// As last listed.
    pub payloads: Vec<Payload>,
    pub listing: Listing,
    pub ended: Vec<EndedPayload>,
    /// In observe mode, the one that would have been ended.
    pub reported: Option<CgroupId>,
    /// A payload has outlived its kill, so the next verdict takes the whole pilot.
    pub is_indivisible: bool,
}

#[derive(Clone, Copy, Default)]
pub enum Listing {
    #[default]
    Never,
    Running,
    EndedAt(Instant),
}

pub struct EndedPayload {
    pub payload: Payload,
    /// `None` while the kill is under way.
    pub died: Option<Instant>,
    pub debts: Vec<Debt>,
    pub deadline: Instant,
    pub was_deadline_moved: bool,
}

/// What the pilot has to give back of one resource. The amounts are as of the verdict.
pub struct Debt {
    pub resource: Resource,
    pub held: u64,
    pub asked: u64,
    pub held_by_the_pilot: u64,
    pub given_back: Option<Instant>,
}

impl Pilot {
    pub fn is_losing_a_payload(&self) -> bool {
        self.ended.iter().any(|ended| ended.died.is_none())
    }

    fn debts(&self, resource: Resource) -> impl Iterator<Item = &Debt> {
        let all = self.ended.iter().flat_map(|ended| &ended.debts);
        all.filter(move |debt| debt.resource == resource)
    }

    pub fn cleans_up(&self, resource: Resource) -> bool {
        resource != Resource::Memory && self.debts(resource).any(|debt| debt.given_back.is_none())
    }

    /// The part of the pilot's use that it has been judged for already.
    pub fn excused(&self, resource: Resource) -> u64 {
        let open = self.debts(resource).filter(|debt| debt.given_back.is_none());
        open.map(|debt| debt.held + debt.asked).sum()
    }

    /// What the node can count on getting back.
    pub fn arriving(&self, resource: Resource) -> u64 {
        self.debts(resource).map(|debt| debt.held).sum()
    }

    pub fn forget_what_has_arrived(&mut self, now: Instant) {
        for ended in &mut self.ended {
            ended
                .debts
                .retain(|debt| debt.given_back.is_none_or(|then| now - then <= RELEASE_DELAY));
        }
        self.ended.retain(|ended| !ended.debts.is_empty());
    }
}
