//! What the policy answers: one ruling for each job, from which its lines, its pause and the
//! answers to its held calls all follow. Amounts are bytes, or inodes for inodes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{JobKey, Verdict};

/// The answer for one supply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    pub is_short: bool,
    /// Those other than `Ruling::Run`.
    pub rulings: BTreeMap<JobKey, Ruling>,
    /// What all jobs together have taken on rations in this shortage.
    pub taken_on_rations: u64,
    pub alarms: Vec<Alarm>,
    pub outlook: Outlook,
    pub closes_admission: bool,
}

impl Decision {
    pub fn ruling(&self, job: JobKey) -> Ruling {
        self.rulings.get(&job).copied().unwrap_or(Ruling::Run)
    }

    /// The most pressing first.
    pub fn verdicts(&self) -> impl Iterator<Item = Verdict> + use<> {
        let verdict_in = |ruling: &Ruling| match ruling {
            Ruling::Preempt(verdict) => Some(*verdict),
            _ => None,
        };
        let mut verdicts: Vec<_> = self.rulings.values().filter_map(verdict_in).collect();
        verdicts.sort_by_key(|verdict| verdict.rank);
        verdicts.into_iter()
    }

    /// What the held calls that now get their pass may take.
    pub fn let_through(&self) -> u64 {
        let amounts = self.rulings.values().map(|ruling| match ruling {
            Ruling::LetThrough { amount, .. } => *amount,
            _ => 0,
        });
        amounts.sum()
    }
}

/// What one job may do with one resource. A paused job is resumed unless it has to wait for some
/// resource, or is preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Run,
    /// It runs at full speed, although the resource is short.
    Ration(Ration),
    /// It is paused. Past `creeps_to`, the kernel stops it.
    Wait {
        obstacle: Obstacle,
        creeps_to: u64,
    },
    /// It runs on. Those of its held calls that get no pass go through the gate anew.
    LetThrough {
        calls: Calls,
        /// What they may take.
        amount: u64,
        ration: Option<Ration>,
    },
    /// Its wait has run out with calls held that ask for more than there is. They fail.
    Refuse,
    Preempt(Verdict),
}

impl Ruling {
    pub fn ration(self) -> Option<Ration> {
        match self {
            Self::Ration(ration) => Some(ration),
            Self::LetThrough { ration, .. } => ration,
            _ => None,
        }
    }

    /// Whether the job is to be paused, or to stay so.
    pub fn pauses(self) -> bool {
        matches!(self, Self::Wait { .. } | Self::Preempt(_))
    }

    /// A call that is under way may be the job's own, and would then take a hundred times as long.
    pub fn slows(self) -> bool {
        self.pauses() && !matches!(self, Self::Wait { obstacle: Obstacle::CallsUnderWay, .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ration {
    /// The use at which it is spent.
    pub up_to: u64,
    /// Only a job that has waited for `max_pause`, or that has files to delete, runs on there.
    pub passes_the_floor: bool,
}

/// Why a job waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Floor,
    SpentRation,
    /// A call of its would take the node past a line.
    LargeCall,
    /// The same, while other huge calls have yet to end.
    CallsUnderWay,
    /// By its counts it may be past its limit, and a measurement has yet to say.
    UnsureOfItsLimit,
    /// It may take space where no walk finds it, and the partition has to be seen without it.
    OnTrial,
    /// It is past its limit, and `max_verdicts_per_minute` holds its verdict back.
    VerdictIsDeferred,
}

/// Which of a job's held calls get their pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calls {
    All,
    One,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    OutsideGrowth,
    /// The floor is reached, and evicting every job would not end the shortage.
    BeyondTheJobs,
    LeftBehind,
    PauseExpired,
    /// `max_verdicts_per_minute` holds back the verdict on this job.
    VerdictIsDeferred(JobKey),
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
