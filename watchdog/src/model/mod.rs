//! Plain data that the other modules exchange.

mod finding;
mod job;
mod largest;
mod occupancy;
mod reason;
mod snapshot;
mod text;
mod units;

pub use finding::{Finding, Level};
pub use job::{CgroupId, Claim, JobKey, SlotName};
pub use largest::{Largest, LargestFew};
pub use occupancy::{Occupancy, Share, Tenant, Use};
pub use reason::Reason;
pub use snapshot::{
    Action, Alarm, Ask, Cause, Decision, Leak, Outlook, Pause, Pool, Resource, Snapshot, Terms,
    Usage, Verdict, Waiting,
};
pub use text::Text;
pub use units::{Bytes, Reserve};
