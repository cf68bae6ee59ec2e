//! What a job has used at most, and what the watchdog has cost it.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Claim, SlotName, Text};

/// Sizes are bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub peak_memory: Option<u64>,
    pub peak_disk: Option<u64>,
    /// Those that ended with the job running on.
    pub pauses: u64,
    pub paused: Duration,
    /// The pauses in which it was frozen, as it could not be slowed.
    #[serde(default)]
    pub freezes: u64,
    /// Only a pilot can have more than one.
    pub verdicts: u64,
    /// What a job that was evicted in place of a hold has to request before it runs again.
    pub needed_memory: Option<u64>,
    pub needed_disk: Option<u64>,
    /// Its work on borrowed memory. It is known once the job borrows no longer.
    #[serde(default)]
    pub gained_core_seconds: u64,
}

/// One run's account, and whose it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statement {
    pub slot: SlotName,
    pub run: String,
    pub owner: Option<Text>,
    pub scratch: Option<PathBuf>,
    /// Whether a peak is above its request.
    pub was_over: bool,
    pub account: Account,
}

impl Statement {
    pub fn is_of(&self, claim: &Claim) -> bool {
        (&self.slot, self.run.as_str()) == claim.identity()
    }
}

impl Account {
    /// With what an earlier daemon had noted of the same run.
    pub fn after(self, earlier: Self) -> Self {
        Self {
            peak_memory: self.peak_memory.max(earlier.peak_memory),
            peak_disk: self.peak_disk.max(earlier.peak_disk),
            pauses: self.pauses + earlier.pauses,
            paused: self.paused + earlier.paused,
            freezes: self.freezes + earlier.freezes,
            verdicts: self.verdicts + earlier.verdicts,
            needed_memory: self.needed_memory.or(earlier.needed_memory),
            needed_disk: self.needed_disk.or(earlier.needed_disk),
            gained_core_seconds: self.gained_core_seconds + earlier.gained_core_seconds,
        }
    }
}
