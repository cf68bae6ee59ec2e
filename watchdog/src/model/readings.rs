//! What the daemon reads from the node when a step asks for it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use watchdog_ebpf::{Call, Counts, NodeCounts};

use super::{
    Cgroup, CgroupId, Confinement, DiskUse, Filesystem, FilesystemKind, JobKey, MemoryUse,
    NodeMemory, Paging, Resource, Shareable, Space,
};

/// What the probes have stopped, or are about to.
#[derive(Debug, Default)]
pub struct Stopped {
    /// The cgroups that are to be slowed before they reach a line, with that line's resource.
    pub alerts: Vec<(CgroupId, Resource)>,
    /// One for each stopped process, with the resource that it was stopped for.
    pub processes: Vec<(CgroupId, Resource)>,
    /// The calls that are held at the gate, by thread.
    pub calls: Vec<(u32, Call)>,
    pub reservations: Reservations,
}

/// The room that huge calls have been let through to take, and that no headroom shows yet.
#[derive(Debug, Default)]
pub struct Reservations {
    pub under_way: BTreeMap<Resource, u64>,
    /// As they were just before those were listed.
    pub counts_before: Box<NodeCounts>,
}

impl Reservations {
    pub fn of(&self, resource: Resource) -> u64 {
        self.under_way.get(&resource).copied().unwrap_or_default()
    }

    /// The sum of all that the probes have ever made.
    pub fn ever(&self, resource: Resource) -> u64 {
        match resource.partition() {
            None => self.counts_before.memory_reserved,
            Some(index) => self.counts_before.partitions[index].reserved,
        }
    }
}

/// What a held call is told, if it does not get its pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It goes through the gate anew.
    AskAgain,
    NoSpace,
}

impl Stopped {
    pub fn causes(&self) -> impl Iterator<Item = (CgroupId, Resource)> {
        self.alerts.iter().chain(&self.processes).copied()
    }
}

#[derive(Debug)]
pub struct CgroupListing {
    /// The job cgroups that exist.
    pub found: BTreeMap<CgroupId, Cgroup>,
    /// Those that the probes followed just before.
    pub enrolled: BTreeSet<CgroupId>,
}

/// The node as a whole. The counts are read first, so that no write falls between them and a level.
#[derive(Debug)]
pub struct NodeReading {
    pub clock: SystemTime,
    pub counts: NodeCounts,
    /// One for each partition, unless it could not be measured.
    pub spaces: Vec<Option<Space>>,
    pub memory: NodeMemory,
    pub confinements: Vec<Confinement>,
}

/// What a step needs beyond the node's own figures. Each list is in the order of the request.
#[derive(Debug)]
pub struct ActivityReading {
    /// `None` for a cgroup that the probes do not follow.
    pub counts: Vec<Option<Counts>>,
    pub execute_modified: Vec<Option<SystemTime>>,
    pub paging: Option<Paging>,
    /// Whether anything is there to take a verdict to the scheduler.
    pub scheduler_listens: bool,
}

#[derive(Debug, Default)]
pub struct JobReadings {
    pub memory: BTreeMap<JobKey, MemoryReading>,
    /// The mount that each scratch directory is on, or `None` if the directory is missing.
    pub scratch_mounts: BTreeMap<JobKey, Option<MountId>>,
}

#[derive(Debug)]
pub struct MemoryReading {
    /// One for each of the job's cgroups, unless it is gone or has no memory controller.
    pub amounts: Vec<Option<MemoryUse>>,
    pub shareable: Shareable,
    /// Read after the amounts, so that a job in mid-exit is not taken for a small one.
    pub is_populated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MountId(pub u64);

#[derive(Clone, Debug)]
pub struct ExecuteDirectory {
    pub mount: MountId,
    /// Its `path` is the directory's.
    pub filesystem: Filesystem,
    pub space: Space,
}

/// Tells a walk's reports from those of one that was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WalkId {
    pub job: JobKey,
    pub serial: u64,
}

#[derive(Debug)]
pub struct WalkRequest {
    pub id: WalkId,
    pub scratch: PathBuf,
    /// As in `Claim`.
    pub layer: Option<PathBuf>,
    /// Whether it also notes which of the job's sub-cgroups wrote what.
    pub tells_writers_apart: bool,
    pub filesystem: FilesystemKind,
    /// As in `Filesystem`.
    pub device: u32,
    /// With this, it also measures the files that the job has made elsewhere on the partition.
    pub outside: Option<Arc<OutsideLook>>,
    /// The job's start. A cgroup can pass from one job to the next, but its files must not.
    pub started: SystemTime,
    /// Up to this figure, blocks that files share may count in full. `None` if there can be none.
    pub clones_matter_above: Option<u64>,
    /// All that the probes have counted for the job.
    pub written: u64,
    /// Their processes may have deleted files open.
    pub cgroups: Vec<Cgroup>,
    /// The inode numbers of the files that the job's held calls would fill.
    pub sought: BTreeSet<u64>,
}

/// One reading of the probes' record of files, which is slow, for any number of walks.
#[derive(Debug, Default)]
pub struct OutsideLook {
    pub makers: BTreeSet<CgroupId>,
    /// The first walk fills it in, with `None` if the record cannot be read.
    pub found: OnceLock<Option<Vec<MadeFile>>>,
}

impl OutsideLook {
    pub fn new(makers: impl Iterator<Item = CgroupId>) -> Self {
        Self { makers: makers.collect(), found: OnceLock::new() }
    }
}

/// It may have been deleted.
#[derive(Clone, Copy, Debug)]
pub struct MadeFile {
    /// As in `Filesystem`.
    pub device: u32,
    pub number: u64,
    pub generation: u32,
    pub maker: CgroupId,
    /// The probes note only one.
    pub other_writer: Option<CgroupId>,
}

#[derive(Clone, Debug)]
pub enum WalkReport {
    /// What it has found so far. It goes on.
    Progress(DiskUse),
    Complete(DiskUse),
    /// It has ended, but could not read everything.
    CutShort(DiskUse),
    Failed,
}

impl WalkReport {
    pub fn is_last(&self) -> bool {
        !matches!(self, Self::Progress(_))
    }

    pub fn found(&self) -> Option<&DiskUse> {
        match self {
            Self::Progress(found) | Self::Complete(found) | Self::CutShort(found) => Some(found),
            Self::Failed => None,
        }
    }
}
