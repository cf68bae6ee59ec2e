//! Plain data that the other modules exchange.

mod finding;
mod job;
mod reason;
mod snapshot;
mod text;
mod units;

pub use finding::{Finding, Level};
pub use job::{CgroupId, Claim, JobKey, SlotName};
pub use reason::{Largest, Reason};
pub use snapshot::{
    Action, Alarm, Ask, Cause, Decision, Pause, Pool, Resource, Snapshot, Terms, Usage, Verdict,
    Waiting,
};
pub use text::Text;
pub use units::{Bytes, Reserve};
