//! What the measurements and the probes' counts prove, about one job or one resource.

mod caps;
pub mod disk_account;
mod elimination;
pub mod held_calls;
mod lazy_pages;
mod memory_account;
mod outside;
mod partition;
mod rates;
mod sharing;
mod slope;
mod thrashing;
mod trend;
pub mod trial;
mod xfs_loans;

pub use caps::Caps;
pub use disk_account::{DiskAccount, Proof, UnclaimedCounts, Walk};
pub use elimination::Elimination;
pub use memory_account::MemoryAccount;
pub use outside::{Holding, Outside};
pub use partition::{Partition, Partitions};
pub use rates::Rates;
pub use slope::Slope;
pub use thrashing::ThrashingDetector;
pub use trend::Trend;
