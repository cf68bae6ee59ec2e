//! Who a job is, and what its scheduler has promised it.

use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Bytes, CgroupId, Text};

/// The daemon's own handle, since a job has no cgroup while its input arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobKey(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SlotName(pub String);

/// One run of one job, as its scheduler reports it. Nothing here comes from the job's own files.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    /// Differs between any two runs on one slot. The ranks of a parallel job share it.
    pub run: String,
    pub name: Text,
    /// Its name in the whole pool.
    pub global_id: Option<Text>,
    pub owner: Option<Text>,
    pub group: Option<Text>,
    pub slot: SlotName,
    /// Empty until the job has one, and for a job whose processes run elsewhere.
    pub cgroups: Vec<CgroupId>,
    pub scratch: Option<PathBuf>,
    /// Its container's writable layer, which goes with it as its scratch directory does.
    pub layer: Option<PathBuf>,
    pub cores: u32,
    pub memory: Bytes,
    pub disk: Bytes,
    pub started: SystemTime,
    /// How often the job has been started, this run included.
    pub starts: Option<u32>,
    /// A job whose files are still coming, or already going, has no cgroup but does not run.
    pub runs_without_a_cgroup: bool,
    /// A soft eviction would let it save its work, and it has not had one for these requests.
    pub deserves_grace: bool,
}

impl Claim {
    /// No other claim has the same, at any time.
    pub fn identity(&self) -> (&SlotName, &str) {
        (&self.slot, &self.run)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Running,
    /// It has next to no processor time.
    Slowed,
    /// The kernel has sent one of its processes SIGSTOP, and the rest of it is not slowed.
    Stopped,
    /// It is paused, and cannot be slowed.
    Frozen,
    Condemned,
}

impl JobState {
    pub const ALL: [Self; 5] =
        [Self::Running, Self::Slowed, Self::Stopped, Self::Frozen, Self::Condemned];

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Slowed => "slowed",
            Self::Stopped => "stopped",
            Self::Frozen => "frozen",
            Self::Condemned => "condemned",
        }
    }
}
