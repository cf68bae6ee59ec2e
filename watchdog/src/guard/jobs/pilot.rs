//! A pilot's payloads, and those of them that have been ended in its place.

use std::time::Instant;

use super::life::RELEASE_DELAY;
use crate::model::{Payload, Resource};

#[derive(Default)]
pub struct Pilot {
    /// As last listed.
    pub payloads: Vec<Payload>,
    pub listing: Listing,
    pub ended: Vec<EndedPayload>,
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
    pub resource: Resource,
    /// These three are as of its verdict.
    pub held: u64,
    pub asked: u64,
    pub held_by_the_pilot: u64,
    pub deadline: Instant,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Dying,
    /// The pilot has yet to give back what it held.
    DiedAt(Instant),
    GivenBackAt(Instant),
}

impl Pilot {
    pub fn is_losing_a_payload(&self) -> bool {
        self.ended.iter().any(|ended| ended.stage == Stage::Dying)
    }

    fn owed(&self, resource: Resource) -> impl Iterator<Item = &EndedPayload> {
        let is_owed = |ended: &&EndedPayload| !matches!(ended.stage, Stage::GivenBackAt(_));
        self.ended.iter().filter(move |ended| ended.resource == resource).filter(is_owed)
    }

    pub fn cleans_up(&self, resource: Resource) -> bool {
        resource != Resource::Memory && self.owed(resource).next().is_some()
    }

    /// The part of the pilot's use that it has been judged for already.
    pub fn excused(&self, resource: Resource) -> u64 {
        let asked =
            |ended: &EndedPayload| if ended.stage == Stage::Dying { ended.asked } else { 0 };
        self.owed(resource).map(|ended| ended.held + asked(ended)).sum()
    }

    /// What the node can count on getting back.
    pub fn arriving(&self, resource: Resource) -> u64 {
        self.ended.iter().filter(|ended| ended.resource == resource).map(|ended| ended.held).sum()
    }

    pub fn forget_what_has_arrived(&mut self, now: Instant) {
        self.ended.retain(
            |ended| !matches!(ended.stage, Stage::GivenBackAt(then) if now - then > RELEASE_DELAY),
        );
    }
}
