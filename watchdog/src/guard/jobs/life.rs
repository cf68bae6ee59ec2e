//! Where a job stands between its start and its last trace. Only this says that it is condemned.

use std::time::{Duration, Instant};

use crate::guard::tuning::{CONDEMNED_LEAVES_WITHIN, FINISHED_LEAVES_WITHIN, RELEASE_DELAY};
use crate::model::{Order, Resource};

pub enum Life {
    Running,
    /// Its verdict waits for a look at its processes, and it counts as leaving meanwhile.
    Accused,
    /// In observe mode: it would have been preempted, and is not judged again.
    Reported,
    /// It has a verdict, and runs on so that it can save its work.
    Saving(Box<Grace>),
    /// It has a verdict that the scheduler has yet to carry out.
    Condemned(Box<PendingVerdict>),
    /// It has no process left.
    Ended(Departure),
}

pub struct Grace {
    pub order: Order,
    pub until: Instant,
}

pub struct PendingVerdict {
    pub order: Order,
    pub passed: Instant,
    pub is_overdue: bool,
    /// When the scheduler's last resort was last tried.
    pub forced: Option<Instant>,
    memory_then: Option<u64>,
}

pub struct Departure {
    /// From its verdict, if it had one.
    leaving_since: Instant,
    had_verdict: bool,
    memory_then: Option<u64>,
    emptied: Instant,
    scratch_gone: Option<Instant>,
}

impl Life {
    pub fn is_reported(&self) -> bool {
        matches!(self, Self::Reported)
    }

    pub fn is_accused(&self) -> bool {
        matches!(self, Self::Accused)
    }

    pub fn is_saving(&self) -> bool {
        matches!(self, Self::Saving(_))
    }

    /// What the scheduler has yet to carry out.
    pub fn order(&self) -> Option<&Order> {
        match self {
            Self::Saving(grace) => Some(&grace.order),
            Self::Condemned(verdict) => Some(&verdict.order),
            _ => None,
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Ended(_))
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self, Self::Condemned(_) | Self::Ended(_))
    }

    pub fn is_scratch_gone(&self) -> bool {
        matches!(self, Self::Ended(Departure { scratch_gone: Some(_), .. }))
    }

    pub fn pending_verdict(&self) -> Option<&PendingVerdict> {
        if let Self::Condemned(verdict) = self { Some(verdict) } else { None }
    }

    pub fn pending_verdict_mut(&mut self) -> Option<&mut PendingVerdict> {
        if let Self::Condemned(verdict) = self { Some(verdict) } else { None }
    }

    pub fn condemn(&mut self, order: Order, memory: Option<u64>, now: Instant) {
        if !self.is_leaving() {
            let verdict = PendingVerdict {
                order: Order { is_soft: false, ..order },
                passed: now,
                is_overdue: false,
                forced: None,
                memory_then: memory,
            };
            *self = Self::Condemned(Box::new(verdict));
        }
    }

    pub fn end(&mut self, memory: Option<u64>, now: Instant) {
        let (leaving_since, had_verdict, memory_then) = match self {
            Self::Ended(_) => return,
            Self::Condemned(verdict) => (verdict.passed, true, verdict.memory_then),
            Self::Saving(_) => (now, true, memory),
            Self::Running | Self::Accused | Self::Reported => (now, false, memory),
        };
        let departure =
            Departure { leaving_since, had_verdict, memory_then, emptied: now, scratch_gone: None };
        *self = Self::Ended(departure);
    }

    /// This matters only once the job has ended.
    pub fn note_scratch_gone(&mut self, now: Instant) {
        if let Self::Ended(departure) = self {
            departure.scratch_gone.get_or_insert(now);
        }
    }

    /// What the node can count on getting back, of a job that was last seen to hold `held`.
    pub fn arriving(&self, resource: Resource, held: Option<u64>, now: Instant) -> Option<u64> {
        let is_memory = resource == Resource::Memory;
        match self {
            Self::Running | Self::Accused | Self::Reported | Self::Saving(_) => None,
            Self::Condemned(verdict) if now - verdict.passed > CONDEMNED_LEAVES_WITHIN => None,
            Self::Condemned(verdict) if is_memory => verdict.memory_then.max(held),
            Self::Condemned(_) => held,
            Self::Ended(departure) if now - departure.leaving_since > departure.patience() => None,
            // Files in a tmpfs outlast the processes.
            Self::Ended(departure) if is_memory && now - departure.emptied > RELEASE_DELAY => held,
            Self::Ended(departure) if is_memory => departure.memory_then.max(held),
            Self::Ended(departure) => held
                .filter(|_| departure.scratch_gone.is_none_or(|gone| now - gone <= RELEASE_DELAY)),
        }
    }

    /// Whether what it holds is still to come back, however slowly.
    pub fn lingers(&self, now: Instant) -> bool {
        match self {
            Self::Running | Self::Accused | Self::Reported | Self::Saving(_) => false,
            Self::Condemned(_) => true,
            Self::Ended(departure) => {
                departure.scratch_gone.is_none()
                    && now - departure.leaving_since <= CONDEMNED_LEAVES_WITHIN
            }
        }
    }

    /// Whether nothing more is to come back from it.
    pub fn is_over(&self, now: Instant) -> bool {
        let Self::Ended(departure) = self else { return false };
        departure.scratch_gone.is_some_and(|gone| now - gone > RELEASE_DELAY)
            || now - departure.leaving_since > CONDEMNED_LEAVES_WITHIN
    }
}

impl Departure {
    fn patience(&self) -> Duration {
        if self.had_verdict { CONDEMNED_LEAVES_WITHIN } else { FINISHED_LEAVES_WITHIN }
    }
}
