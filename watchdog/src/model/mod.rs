//! Plain data that the other modules exchange.

mod cgroup;
mod entry;
mod finding;
mod job;
mod largest;
mod machine_ad;
mod measurements;
mod occupancy;
mod reason;
mod scheduling;
mod snapshot;
mod text;
mod units;

pub use cgroup::{Base, CGROUP_ROOT, Cgroup, CgroupId};
pub use entry::{Entry, EntryKind};
pub use finding::{Finding, Severity};
pub use job::{Claim, JobKey, JobState, SlotName};
pub use largest::{Largest, LargestFew};
pub use machine_ad::{Health, LastVerdict, MachineAd, RecentVerdicts, Room};
pub use measurements::{DiskUse, Filesystem, FilesystemKind, Level, NodeMemory, Paging, Space};
pub use occupancy::{Occupancy, Share, Tenant, Use};
pub use reason::Reason;
pub use scheduling::{Census, Order, Provision, Site};
pub use snapshot::{
    Action, Alarm, Ask, Cause, Decision, Leak, Outlook, Pause, Resource, Rules, Snapshot, Supply,
    Terms, Usage, Verdict, Waiting,
};
pub use text::Text;
pub use units::{Bytes, Reserve};
