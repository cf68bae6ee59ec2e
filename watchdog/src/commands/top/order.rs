//! The orders in which `top` can list jobs.

use std::cmp::Ordering;

use crate::model::JobState;
use crate::report::status::{JobStatus, UseStatus};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortOrder {
    Job,
    Owner,
    JobState,
    Memory,
    Disk,
    Faults,
    Charges,
    Writes,
    TimeLeft,
}

impl SortOrder {
    /// In the order of the columns, each with its key and its heading.
    pub const ALL: [(Self, char, &str); 9] = [
        (Self::Job, 'j', "JOB"),
        (Self::Owner, 'o', "OWNER"),
        (Self::JobState, 's', "STATE"),
        (Self::Memory, 'm', "MEMORY"),
        (Self::Disk, 'd', "DISK"),
        (Self::Faults, 'f', "FLT/s"),
        (Self::Charges, 'c', "CHG/s"),
        (Self::Writes, 'w', "WR/s"),
        (Self::TimeLeft, 't', "LEFT"),
    ];

    /// What needs a look comes first. Memory and disk go by the share of the request.
    pub fn compare(self, a: &JobStatus, b: &JobStatus) -> Ordering {
        let most = |figure: fn(&JobStatus) -> f64| figure(b).total_cmp(&figure(a));
        let ordering = match self {
            Self::Job => Ordering::Equal,
            Self::Owner => {
                a.owner.as_ref().map(|it| it.as_str()).cmp(&b.owner.as_ref().map(|it| it.as_str()))
            }
            Self::JobState => {
                most(|job| JobState::ALL.iter().position(|it| *it == job.state).unwrap_or(0) as f64)
            }
            Self::Memory => most(|job| share(&job.memory)),
            Self::Disk => most(|job| share(&job.disk)),
            Self::Faults => most(|job| job.per_second.faults() as f64),
            Self::Charges => most(|job| job.per_second.charged as f64),
            Self::Writes => most(|job| job.per_second.written as f64),
            Self::TimeLeft => most(|job| -job.seconds_left.map_or(f64::INFINITY, |it| it as f64)),
        };
        ordering.then_with(|| by_name(a).cmp(&by_name(b)))
    }
}

fn share(usage: &UseStatus) -> f64 {
    usage.used.unwrap_or(0) as f64 / usage.requested.unwrap_or(u64::MAX).max(1) as f64
}

/// Job 9.2 comes before 9.10, and both before 10.0.
fn by_name(job: &JobStatus) -> Vec<(Option<u64>, &str)> {
    job.job.as_str().split('.').map(|part| (part.parse().ok(), part)).collect()
}
