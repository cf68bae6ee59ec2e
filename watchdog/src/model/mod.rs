//! Plain data that the other modules exchange.

mod account;
mod capability;
mod caps;
mod case;
mod cgroup;
mod decision;
mod entry;
mod figure;
mod finding;
mod job;
mod largest;
mod leftovers;
mod lending;
mod measurements;
mod moment;
mod occupancy;
mod payload;
mod readings;
mod reason;
mod restraint;
mod scheduling;
mod snapshot;
mod suggestion;
mod text;
mod totals;
mod units;
mod verdict;
mod vitals;

pub use account::{Account, Statement};
pub use capability::{Capability, Missing, lacks};
pub use caps::{Cap, CapPolicy, SchedulerLimits};
pub use case::{Case, Inspection};
pub use cgroup::{Base, CGROUP_ROOT, Cgroup, CgroupId};
pub use decision::{Alarm, Calls, Decision, Leak, Obstacle, Outlook, Ration, Ruling};
pub use entry::{Entry, EntryKind};
pub use figure::Figure;
pub use finding::{Finding, Severity, TimedOut};
pub use job::{Claim, JobKey, JobState, SlotName};
pub use largest::{Largest, LargestFew};
pub use leftovers::{Leftover, Leftovers};
pub use lending::{Footprint, Grant, Grants, Loans, Program};
pub use measurements::{
    Blocks, Confinement, DiskUse, Filesystem, FilesystemKind, Image, Level, MemoryScan, MemoryUse,
    NodeMemory, Paging, Shareable, Sighting, Space,
};
pub use moment::{JobSummary, Moment};
pub use occupancy::{Occupancy, Share, Tenant, Use};
pub use payload::{Culprit, Payload};
pub use readings::{
    ActivityReading, Answer, CgroupListing, ExecuteDirectory, JobReadings, MadeFile, MemoryReading,
    MountId, NodeReading, OutsideLook, Reservations, Stopped, WalkId, WalkReport, WalkRequest,
};
pub use reason::{Quoted, Reason, Unfound};
pub use restraint::{Restraint, Shortfall, Unresumed};
pub use scheduling::{
    Census, Ending, InheritedOrder, Order, Outcome, Provision, SchedulerProfile, Site, Subject,
    Survey,
};
pub use snapshot::{
    Ask, OnTrial, Pause, Reprieve, Resource, Rules, Snapshot, Supply, Terms, Usage,
};
pub use suggestion::Suggestion;
pub use text::Text;
pub use totals::OwnerTotals;
pub use units::{Bytes, Reserve};
pub use verdict::{Action, Cause, Grounds, Verdict};
pub use vitals::{Health, LastVerdict, RecentVerdicts, Room, Vitals};
