//! One step as a recording keeps it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::{Claim, JobKey, Snapshot, Text};

/// All that the policy was told, before anything was decided.
#[derive(Debug)]
pub struct Moment {
    pub clock: SystemTime,
    pub jobs: BTreeMap<JobKey, JobSummary>,
    /// With the jobs that are exempt or only reported, since other settings may judge them.
    pub snapshot: Snapshot,
    /// Each supply's total, and the cores that share it.
    pub sizes: Vec<(u64, u32)>,
}

#[derive(Debug)]
pub struct JobSummary {
    pub name: Text,
    pub claim: Option<Claim>,
    pub is_exempt: bool,
    pub has_verdict: bool,
}
