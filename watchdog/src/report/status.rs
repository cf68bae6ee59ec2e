//! The node as `status` shows it. Sizes are bytes, and `null` means not known.

use serde::{Deserialize, Serialize};

use crate::config::Mode;
use crate::model::{JobState, Missing, Text};

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub guarding: bool,
    /// Why not, each with its fix.
    pub problems: Vec<String>,
    pub unguarded_jobs: Vec<Text>,
    pub mode: Mode,
    pub disarmed_until: Option<String>,
    /// Why the last reload was refused.
    pub config_error: Option<String>,
    /// Why events are not reaching the disk.
    pub journal_error: Option<String>,
    pub gate: bool,
    pub gate_switched_off: bool,
    pub missing: Vec<Missing>,
    pub admission_closed: bool,
    /// Whether the scheduler's own limit on memory would end a job before the watchdog acts.
    #[serde(default)]
    pub scheduler_limit_first: bool,
    /// The running jobs for which it would.
    #[serde(default)]
    pub capped_jobs: Vec<Text>,
    #[serde(default)]
    pub caps_new_jobs: bool,
    /// Whether it gives each job a volume. Their use of disk is then not known.
    #[serde(default)]
    pub scheduler_limits_disk: bool,
    /// `None` unless the node lends memory.
    pub lending: Option<LendingStatus>,
    pub resources: Vec<ResourceStatus>,
    pub jobs: Vec<JobStatus>,
    pub dropped_events: u64,
    pub dropped_entries: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LendingStatus {
    /// The largest request that could start on borrowed memory now.
    pub room: u64,
    /// The borrowers' requests.
    pub lent: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ResourceStatus {
    pub resource: String,
    pub path: Option<String>,
    pub headroom: u64,
    /// The cgroup whose `memory.max` leaves less than the node does.
    pub limited_by: Option<Text>,
    pub reserve: u64,
    pub floor: u64,
    pub short: bool,
    /// `None` if the present growth never gets there.
    pub seconds_to_reserve: Option<u64>,
    pub warning: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobStatus {
    pub job: Text,
    pub slot: Option<Text>,
    pub owner: Option<Text>,
    pub state: JobState,
    pub exempt: bool,
    #[serde(default)]
    pub borrower: bool,
    pub memory: UseStatus,
    pub disk: UseStatus,
    pub inodes: UseStatus,
    pub counts: Activity,
    pub per_second: Activity,
    /// Until its steady growth reaches its limit, or makes a resource short.
    pub seconds_left: Option<u64>,
    pub global_job_id: Option<Text>,
    /// Those of a pilot, the largest in memory first.
    pub payloads: Vec<PayloadStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PayloadStatus {
    pub name: Text,
    pub memory: u64,
    /// As the pilot has set it.
    pub memory_limit: Option<u64>,
    pub disk: Option<u64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct UseStatus {
    pub used: Option<u64>,
    pub requested: Option<u64>,
    pub allowance: Option<u64>,
    pub limit: Option<u64>,
    /// Only steady growth counts.
    pub growth_per_second: u64,
}

/// What the probes count.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    pub minor_faults: u64,
    pub major_faults: u64,
    pub charged: u64,
    pub written: u64,
    pub files: u64,
}

impl Activity {
    pub fn faults(self) -> u64 {
        self.minor_faults + self.major_faults
    }
}
