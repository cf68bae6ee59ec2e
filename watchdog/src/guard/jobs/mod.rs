//! Who is there, with one state for each job.

mod cgroups;
mod coverage;
mod job;
mod leeway;
mod life;
mod paused;
pub mod pilot;
mod roster;
mod throttle;
mod turn;

pub use job::Job;
pub use life::{Grace, Life, OVERDUE_AFTER};
pub use paused::{Hold, Paused};
pub use roster::Roster;
pub use throttle::Throttle;
pub use turn::{Turn, Turns};
