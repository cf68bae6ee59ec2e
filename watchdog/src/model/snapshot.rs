//! What the policy is told, and what it answers. Amounts are bytes, or inodes for inodes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use watchdog_ebpf::Target;

use super::{Bytes, JobKey, Reserve};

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
    pub fn usage_of(&self, job: JobKey) -> Option<&Usage> {
        self.users.iter().find(|usage| usage.job == job)
    }

    /// What these jobs hold is on its way back.
    pub fn count_as_leaving(&mut self, jobs: &BTreeSet<JobKey>) {
        let leaving = self.users.extract_if(.., |user| jobs.contains(&user.job));
        self.arriving += leaving.map(|user| user.amount).sum::<u64>();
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
            self.requested.saturating_add(self.requested / 10)
        }
    }

    /// The same, with `ration` as its limit if that is lower.
    pub fn rationed(self, ration: Option<u64>) -> Self {
        Self { limit: self.limit.into_iter().chain(ration).min(), ..self }
    }

    /// How far past its limit a job may go while it saves its work.
    pub fn grace_margin(&self) -> u64 {
        self.limit.map_or(0, |limit| limit / 4)
    }

    /// Within this much of its limit by the counts, a job is frozen until it has been measured.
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
    pub fn ask(&self) -> Ask {
        self.pause.map(|pause| pause.ask).unwrap_or_default()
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    #[default]
    Hold,
    Evict,
    /// The policy never chooses this. It takes the place of either, for a pilot.
    EndPayload,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hold => "hold",
            Self::Evict => "evict",
            Self::EndPayload => "end_payload",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    JobLimit,
    Shortage,
    Thrashing,
    Overcommitted,
    TimeOver,
}

impl Cause {
    pub const ALL: [Self; 5] =
        [Self::JobLimit, Self::Shortage, Self::Thrashing, Self::Overcommitted, Self::TimeOver];

    pub fn name(self) -> &'static str {
        match self {
            Self::JobLimit => "job_limit",
            Self::Shortage => "shortage",
            Self::Thrashing => "thrashing",
            Self::Overcommitted => "overcommitted",
            Self::TimeOver => "time_over",
        }
    }
}

/// An offender whose verdict is held back by the limit on verdicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waiting {
    pub job: JobKey,
    pub is_new: bool,
    /// Past `max_pause`, it runs on until its turn comes.
    pub has_waited_enough: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub job: JobKey,
    pub action: Action,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    OutsideGrowth,
    /// The floor is reached, and evicting every job would not end the shortage.
    BeyondTheJobs,
    LeftBehind,
    PauseExpired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leak {
    /// `None` if it is outside the jobs.
    pub job: Option<JobKey>,
    pub per_second: u64,
    pub time_left: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outlook {
    /// Until the resource is short. `None` if the present growth never gets it there.
    pub time_left: Option<Duration>,
    pub new_leak: Option<Leak>,
    pub is_warned: bool,
    pub has_leaking_job: bool,
}

/// The answer for one supply. A paused job that is named in no decision is resumed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    pub is_short: bool,
    pub verdicts: Vec<Verdict>,
    pub keep_paused: Vec<JobKey>,
    /// Their pauses ran out, so the node's lines do not brake them until the shortage ends.
    pub freed: BTreeSet<JobKey>,
    /// Their pauses ran out with no exact figure, so their limits do not brake them until there is one.
    pub unlimited: BTreeSet<JobKey>,
    /// For each freed job, the use past which it is held after all.
    pub rations: BTreeMap<JobKey, u64>,
    /// What the held calls that now get their pass may take.
    pub let_through: u64,
    /// There is room for one of their held calls, but not for all.
    pub one_call_only: Vec<JobKey>,
    /// Their pauses ran out just as the headroom is changing, so their calls go through the gate anew.
    pub ask_again: Vec<JobKey>,
    /// Their pauses ran out with calls held that ask for more than there is.
    pub cannot_fit: Vec<JobKey>,
    pub waiting: Vec<Waiting>,
    pub alarms: Vec<Alarm>,
    /// Past `max_time_over`. A verdict on one of them waits for a fresh measurement.
    pub overstayers: Vec<JobKey>,
    pub outlook: Outlook,
    pub closes_admission: bool,
}
