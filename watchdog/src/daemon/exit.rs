//! A job's way out, by a verdict or by itself, and what it still holds on that way.

use std::fs;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::job::Job;
use crate::model::{Order, Resource};

/// How long the space of a job that is leaving counts as on its way.
const CONDEMNED_LEAVES_WITHIN: Duration = Duration::from_secs(60);
const FINISHED_LEAVES_WITHIN: Duration = Duration::from_secs(10);
/// Freed pages and blocks take a moment to show as free.
const RELEASE_DELAY: Duration = Duration::from_secs(2);

pub struct Exit {
    since: Instant,
    /// `None` if the job ended by itself.
    sentence: Option<Sentence>,
    memory: u64,
    pub emptied: Option<Instant>,
    cleared: Option<Instant>,
}

pub struct Sentence {
    pub order: Order,
    pub passed: Instant,
    pub is_overdue: bool,
    /// When the scheduler's last resort was last tried.
    pub forced: Option<Instant>,
    /// That attempt names only the slot, so it must not outlive the sentence.
    pub attempt: JoinSet<()>,
}

impl Exit {
    pub fn awaits_the_scheduler(&self) -> bool {
        self.sentence.is_some() && self.emptied.is_none()
    }
}

impl Job {
    fn leave(&mut self, now: Instant) -> &mut Exit {
        let memory = self.amount(Resource::Memory).unwrap_or(0);
        self.exit.get_or_insert(Exit {
            since: now,
            sentence: None,
            memory,
            emptied: None,
            cleared: None,
        })
    }

    /// It has no process left.
    pub fn end(&mut self, now: Instant) {
        let exit = self.leave(now);
        exit.emptied.get_or_insert(now);
        exit.sentence.iter_mut().for_each(|sentence| sentence.attempt.abort_all());
    }

    pub fn condemn(&mut self, order: Order, now: Instant) {
        self.leave(now).sentence = Some(Sentence {
            order,
            passed: now,
            is_overdue: false,
            forced: None,
            attempt: JoinSet::new(),
        });
    }

    pub fn forget_verdict(&mut self) {
        self.is_reported = false;
        self.exit.take_if(|exit| exit.awaits_the_scheduler());
    }

    /// The verdict that the scheduler has yet to carry out.
    pub fn pending_sentence(&self) -> Option<&Sentence> {
        self.exit.as_ref().filter(|exit| exit.emptied.is_none())?.sentence.as_ref()
    }

    pub fn pending_sentence_mut(&mut self) -> Option<&mut Sentence> {
        self.exit.as_mut().filter(|exit| exit.emptied.is_none())?.sentence.as_mut()
    }

    pub fn pending_order(&self) -> Option<&Order> {
        self.pending_sentence().map(|sentence| &sentence.order)
    }

    pub fn scratch_is_gone(&self) -> bool {
        self.disk.as_ref().is_none_or(|disk| fs::symlink_metadata(&disk.path).is_err())
    }

    /// Its scratch directory is gone, or is another job's now.
    pub fn clear(&mut self, now: Instant) {
        self.leave(now).cleared.get_or_insert(now);
    }

    pub fn is_cleared(&self) -> bool {
        self.exit.as_ref().is_some_and(|exit| exit.cleared.is_some())
    }

    /// What the node can count on getting back.
    pub fn arriving(&self, resource: Resource, now: Instant) -> u64 {
        let Some(exit) = &self.exit else { return 0 };
        let patience =
            exit.sentence.as_ref().map_or(FINISHED_LEAVES_WITHIN, |_| CONDEMNED_LEAVES_WITHIN);
        let is_back = |since: Option<Instant>| since.is_some_and(|it| now - it > RELEASE_DELAY);
        let held = self.amount(resource).unwrap_or(0);
        match resource {
            _ if now - exit.since > patience => 0,
            // Files in a tmpfs outlast the processes.
            Resource::Memory if is_back(exit.emptied) => held,
            Resource::Memory => exit.memory.max(held),
            _ if is_back(exit.cleared) => 0,
            _ => held,
        }
    }

    /// What it still holds although it is on its way out, however slowly.
    pub fn lingering(&self, resource: Resource, now: Instant) -> u64 {
        let is_leaving =
            |exit: &Exit| exit.cleared.is_none() && now - exit.since <= CONDEMNED_LEAVES_WITHIN;
        let lingers = self.pending_order().is_some() || self.exit.as_ref().is_some_and(is_leaving);
        self.amount(resource).filter(|_| lingers).unwrap_or(0)
    }

    pub fn can_be_forgotten(&self, now: Instant) -> bool {
        let is_over = |exit: &Exit| {
            let last_trace = exit.cleared.map(|cleared| cleared.max(exit.emptied.unwrap_or(now)));
            last_trace.is_some_and(|it| now - it > RELEASE_DELAY)
                || now - exit.since > CONDEMNED_LEAVES_WITHIN
        };
        self.cgroup.is_none()
            && self.pending_order().is_none()
            && self.exit.as_ref().is_some_and(is_over)
    }
}
