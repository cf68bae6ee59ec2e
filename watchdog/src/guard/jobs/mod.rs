//! Who is there, with one state for each job.

mod cgroups;
mod coverage;
mod job;
mod life;
mod paused;
pub mod pilot;
mod roster;
mod throttle;
mod turn;

pub use job::Job;
pub use life::{Grace, Life, OVERDUE_AFTER};
pub use paused::Paused;
pub use roster::Roster;
pub use throttle::ThrottleChange;
pub use turn::{Turn, Turns};
