//! Who is there, with one state for each job.

mod cgroups;
mod coverage;
mod job;
mod life;
mod paused;
mod roster;
mod throttle;

pub use job::Job;
pub use life::{Life, OVERDUE_AFTER};
pub use paused::Paused;
pub use roster::Roster;
pub use throttle::ThrottleChange;
