//! What the policy is told. Amounts are bytes, or inodes for inodes.

use std::collections::BTreeSet;
use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use watchdog_ebpf::{Counts, Target};

use super::{Action, Bytes, JobKey, Reserve};

/// Disk and inodes carry the index of their partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    Memory,
    Disk(usize),
    Inodes(usize),
}

impl From<Target> for Resource {
    fn from(target: Target) -> Self {
        match target.kind {
            Target::BYTES => Self::Disk(target.partition as usize),
            Target::FILES => Self::Inodes(target.partition as usize),
            _ => Self::Memory,
        }
    }
}

impl Resource {
    /// As the probes name it.
    pub fn target(self) -> Target {
        match self {
            Self::Memory => Target::NODE_MEMORY,
            Self::Disk(index) => Target { kind: Target::BYTES, partition: index as u32 },
            Self::Inodes(index) => Target { kind: Target::FILES, partition: index as u32 },
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Disk(_) => "disk",
            Self::Inodes(_) => "inodes",
        }
    }

    pub fn partition(self) -> Option<usize> {
        match self {
            Self::Memory => None,
            Self::Disk(index) | Self::Inodes(index) => Some(index),
        }
    }

    /// The probes' counter that rises as a job takes this kind of resource.
    pub fn count_in(self, counts: &Counts) -> u64 {
        match self {
            Self::Memory => counts.charged,
            Self::Disk(_) => counts.written,
            Self::Inodes(_) => counts.files,
        }
    }

    pub fn show(self, amount: u64) -> String {
        match self {
            Self::Inodes(_) => amount.to_string(),
            _ => Bytes(amount).to_string(),
        }
    }
}

/// The settings that the policy goes by.
#[derive(Clone, Copy)]
pub struct Rules {
    pub action: Action,
    pub max_pause: Duration,
    pub verdicts_per_minute: usize,
    pub hold_after: Option<usize>,
    pub max_time_over: Option<Duration>,
    pub warn_ahead: Duration,
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    /// Since the daemon started.
    pub time: Duration,
    pub supplies: Vec<Supply>,
}

/// One resource, and the jobs that draw on it.
#[derive(Clone, Debug)]
pub struct Supply {
    pub resource: Resource,
    pub headroom: u64,
    pub reserve: Reserve,
    /// False while the filesystem may be sitting on space that it would give back.
    pub is_settled: bool,
    pub is_thrashing: bool,
    /// False while an eviction would not be carried out, or a slow leaver may be the real cause.
    pub may_evict: bool,
    /// Held by jobs that are on their way out.
    pub arriving: u64,
    /// Made by the victims of this shortage, and not freed by their end.
    pub left_behind: u64,
    /// Yet to be taken by huge calls that have been let through. It is never grounds for a verdict.
    pub under_way: u64,
    /// How much use outside the jobs grew in the last minute.
    pub outside_growth: u64,
    /// By how much a second that use grows steadily.
    pub outside_rate: f64,
    pub users: Vec<Usage>,
}

impl Supply {
    /// On a node where nothing else is going on.
    pub fn of(resource: Resource, headroom: u64, reserve: Reserve, users: Vec<Usage>) -> Self {
        Self {
            resource,
            headroom,
            reserve,
            is_settled: true,
            is_thrashing: false,
            may_evict: true,
            arriving: 0,
            left_behind: 0,
            under_way: 0,
            outside_growth: 0,
            outside_rate: 0.0,
            users,
        }
    }

    pub fn usage_of(&self, job: JobKey) -> Option<&Usage> {
        self.users.iter().find(|usage| usage.job == job)
    }

    /// What the jobs that stay hold together.
    pub fn total_use(&self) -> u64 {
        self.users.iter().map(|user| user.amount).sum()
    }

    /// What these jobs hold is on its way back, unless it outlasts them.
    pub fn count_as_leaving(&mut self, jobs: &BTreeSet<JobKey>) {
        for user in self.users.extract_if(.., |user| jobs.contains(&user.job)) {
            self.arriving += user.frees();
            self.left_behind += user.stays;
        }
    }
}

#[derive(Clone, Debug)]
pub struct Usage {
    pub job: JobKey,
    /// The least that it was when it was last measured.
    pub amount: u64,
    /// The part of that which ending the job would not free.
    pub stays: u64,
    /// Only a fresh amount may convict.
    pub is_fresh: bool,
    /// The most that it can be by now, if anything is known to bound it.
    pub ceiling: Option<u64>,
    /// What the job's lines in the kernel take it to be by now. Rations are counted in this.
    pub presumed: u64,
    /// How far its counts may run past its limit before it waits for a figure.
    pub leeway: u64,
    /// A measurement or the request is about to arrive.
    pub is_awaited: bool,
    /// In the last minute.
    pub growth: u64,
    /// By how much a second it grows steadily.
    pub rate: f64,
    /// `None` until the request is known.
    pub terms: Option<Terms>,
    /// Set if it is this resource that the job is paused for.
    pub pause: Option<Pause>,
    pub reprieve: Option<Reprieve>,
    pub on_trial: Option<OnTrial>,
    /// Its request did not fit beside the older ones. This is only ever set for memory.
    pub is_a_borrower: bool,
}

/// For a job that may take space where no walk finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnTrial {
    Waits,
    /// Until it has counted this much more.
    Runs {
        left: u64,
    },
    /// The trial has just shown that it does.
    Caught,
}

/// Why a job runs on after a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reprieve {
    SavesItsWork,
    /// It is a pilot, and has yet to delete what an ended payload has left.
    CleansUp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub requested: u64,
    pub allowance: u64,
    pub limit: Option<u64>,
    /// The part of both that is there for what a verdict has dealt with already.
    pub excused: u64,
    pub cores: u32,
    pub run_time: Duration,
    pub starts: Option<u32>,
}

impl Terms {
    /// The allowance, or the limit if that is lower.
    pub fn nearest_line(&self) -> u64 {
        self.allowance.min(self.limit.unwrap_or(u64::MAX))
    }

    /// The request with the usual tenth on top, but without the share that comes with its cores.
    pub fn bare_allowance(&self) -> u64 {
        if self.requested == 0 {
            self.allowance
        } else {
            self.requested.saturating_add(self.requested / 10 + self.excused)
        }
    }

    /// How far past its limit a job may go while it saves its work.
    pub fn grace_margin(&self) -> u64 {
        self.limit.map_or(0, |limit| limit / 4)
    }

    /// Within this much of its limit by the counts, a job waits until it has been measured.
    pub fn margin_of_limit(&self) -> u64 {
        self.limit.map_or(0, |limit| limit / 8)
    }

    /// On a partition that does not have the job's scratch directory, it is never over.
    pub fn for_a_visitor(self) -> Self {
        Self { requested: 0, allowance: u64::MAX, limit: None, ..self }
    }

    pub fn are_a_visitors(self) -> bool {
        self == self.for_a_visitor()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Pause {
    pub lasted: Duration,
    pub ask: Ask,
    /// The most that any one of its held calls would add.
    pub largest_call: u64,
}

/// What the calls held at the gate would add.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ask {
    pub at_least: u64,
    pub at_most: u64,
}

impl AddAssign for Ask {
    fn add_assign(&mut self, other: Self) {
        self.at_least += other.at_least;
        self.at_most += other.at_most;
    }
}

impl Usage {
    /// Of a running job that has just been measured.
    pub fn exactly(job: JobKey, amount: u64, terms: Terms) -> Self {
        Self {
            job,
            amount,
            stays: 0,
            is_fresh: true,
            ceiling: Some(amount),
            presumed: amount,
            leeway: 0,
            is_awaited: false,
            growth: 0,
            rate: 0.0,
            terms: Some(terms),
            pause: None,
            reprieve: None,
            on_trial: None,
            is_a_borrower: false,
        }
    }

    pub fn ask(&self) -> Ask {
        self.pause.map(|pause| pause.ask).unwrap_or_default()
    }

    /// What its end would give back.
    pub fn frees(&self) -> u64 {
        self.amount.saturating_sub(self.stays)
    }

    pub fn awaits_a_finding(&self) -> bool {
        self.on_trial.is_some_and(|trial| trial != OnTrial::Caught)
    }

    /// The use that a verdict may rest on.
    pub fn proven(&self) -> u64 {
        self.ask().at_least.saturating_add(if self.is_fresh { self.amount } else { 0 })
    }

    /// The use that it may turn out to have.
    pub fn possible(&self) -> Option<u64> {
        Some(self.ceiling?.saturating_add(self.ask().at_most))
    }

    pub fn may_exceed(&self, amount: u64) -> bool {
        self.possible().is_none_or(|possible| possible > amount)
    }
}
