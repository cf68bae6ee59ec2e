//! The scheduler's side of lending: it admits a job as the drop-in's `START` does.

use super::story::{Role, Story};
use crate::model::{Bytes, Grant, Grants, Loans, SlotName};

struct Slot {
    job: usize,
    claimed_at: (u64, u32),
}

#[derive(Default)]
pub struct Slots {
    /// As the daemon has last published them.
    pub loans: Option<Loans>,
    claimed: Vec<Slot>,
    claims_made: u32,
    /// The jobs whose requests fitted beside all others in real memory when they started.
    pub started_within_real_memory: Vec<usize>,
}

impl Slots {
    /// Returns whether the job may start. A pilot never borrows.
    pub fn admit(&mut self, story: &Story, job: usize, time: u64) -> bool {
        let Some(lending) = story.lending else { return true };
        let (request, real) = (story.in_bytes(lending.request), story.in_bytes(lending.real));
        let claimed = self.claimed.len() as u64 * request;
        let has_room = |loans: &Loans| {
            let unseen = claimed.saturating_sub(loans.claimed.values().sum());
            story.jobs[job].role != Role::Pilot && (unseen + request) as i64 <= loans.room
        };
        if claimed + request <= real {
            self.started_within_real_memory.push(job);
        } else if !self.loans.as_ref().is_some_and(has_room) {
            return false;
        }
        self.claims_made += 1;
        self.claimed.push(Slot { job, claimed_at: (time / 1000, self.claims_made) });
        true
    }

    /// Gives the slot of a job that has gone to `next`, if it may have it. Returns whether it did.
    pub fn pass_on(&mut self, story: &Story, gone: usize, next: Option<usize>) -> bool {
        let Some((lending, place)) =
            story.lending.zip(self.claimed.iter().position(|it| it.job == gone))
        else {
            return false;
        };
        let fits = self.claimed.len() as u64 * lending.request <= lending.real;
        let may_borrow = |job: usize| {
            story.jobs[job].role != Role::Pilot
                && self.loans.as_ref().is_some_and(|it| it.room >= 0)
        };
        let Some(next) = next.filter(|&next| lending.reuses_claims && (fits || may_borrow(next)))
        else {
            self.claimed.remove(place);
            return false;
        };
        self.claimed[place].job = next;
        self.started_within_real_memory.extend(fits.then_some(next));
        true
    }

    pub fn grants(&self, story: &Story) -> Option<Grants> {
        let lending = story.lending?;
        let grant = |&Slot { job, claimed_at }: &Slot| Grant {
            slot: SlotName(job.to_string()),
            parent: 1,
            seniority: claimed_at,
            memory: Bytes(story.in_bytes(lending.request)),
            run: Some(job.to_string()),
            program: story.program(),
        };
        let real = Bytes(story.in_bytes(lending.real));
        Some(Grants { real, slots: self.claimed.iter().map(grant).collect() })
    }
}
