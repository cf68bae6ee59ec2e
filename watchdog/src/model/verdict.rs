//! The policy's decision to preempt a job, and why.

use serde::{Deserialize, Serialize};

use super::JobKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub job: JobKey,
    pub action: Action,
    pub grounds: Grounds,
    /// How many of the same step's verdicts on that resource are more pressing.
    pub rank: usize,
}

impl Verdict {
    pub fn cause(self) -> Cause {
        match self.grounds {
            Grounds::PastItsLimit => Cause::JobLimit,
            Grounds::Thrashing => Cause::Thrashing,
            Grounds::Borrowed | Grounds::Overcommitted => Cause::Overcommitted,
            Grounds::TimeOver => Cause::TimeOver,
            Grounds::WorstOver
            | Grounds::TookWhatWasLeft
            | Grounds::TookUnfoundSpace
            | Grounds::SpentItsLastRation
            | Grounds::WaitRanOut
            | Grounds::OthersWait => Cause::Shortage,
        }
    }
}

/// The rule that a verdict follows from. Users' programs see only the coarser `Cause`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grounds {
    PastItsLimit,
    /// The jobs have made the resource short, and this one is among the furthest over.
    WorstOver,
    /// It took the node to the floor in a shortage that had another cause.
    TookWhatWasLeft,
    /// It was adding to space that no walk finds, at the floor. Nothing shows that it is over.
    TookUnfoundSpace,
    /// It had waited for `max_pause` already, and has used up the ration that followed.
    SpentItsLastRation,
    /// It is over, and has waited for `max_pause`.
    WaitRanOut,
    /// It is over, and jobs that are not are waiting at the floor.
    OthersWait,
    Thrashing,
    /// It runs on borrowed memory, which is short with no job over.
    Borrowed,
    Overcommitted,
    TimeOver,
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
