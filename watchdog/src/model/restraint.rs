//! The means by which a paused job is held back.

use super::JobState;

/// What is to be in force in one cgroup. Any other means is lifted, except for a freeze, which
/// only a resume ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Restraint {
    /// It gets next to no processor time, which none of its calls can notice.
    pub slows: bool,
    /// This interrupts its blocked calls, so it is for a job whose run is over.
    pub freezes: bool,
    /// The kernel makes it sleep as it takes memory, even inside one long call.
    pub throttles_memory: bool,
}

impl Restraint {
    pub const SLOW: Self = Self { slows: true, freezes: false, throttles_memory: false };
}

/// How a restraint has fallen short.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shortfall {
    /// It cannot be slowed, for this reason.
    FrozenInstead(String),
    /// Only the kernel's signals hold it.
    NotHeld,
}

/// A cgroup whose resume has failed so far.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unresumed {
    /// What is left of its pause.
    pub state: JobState,
    pub error: String,
}
