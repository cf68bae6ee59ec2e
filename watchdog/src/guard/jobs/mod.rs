//! Who is there, with one state for each job.

mod cgroups;
mod job;
pub mod leeway;
mod life;
mod paused;
pub mod pilot;
mod roster;
mod tenancy;
mod throttle;

pub use job::{Job, OomRank, Urgency};
pub use life::{Grace, Life};
pub use paused::{Hold, Paused};
pub use roster::Roster;
pub use throttle::Throttle;
