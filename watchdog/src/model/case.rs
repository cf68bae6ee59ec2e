//! A verdict, with all that it rests on.

use super::{LargestFew, Leftovers, Payload, Supply, Verdict};

#[derive(Debug)]
pub struct Case {
    pub verdict: Verdict,
    pub supply: Supply,
    /// All that were passed on the same resource in the same step.
    pub verdicts: Vec<Verdict>,
    pub inspection: Inspection,
}

/// What a look at a victim's processes has shown. It is empty if that took too long.
#[derive(Debug, Default)]
pub struct Inspection {
    pub processes: LargestFew,
    /// The shared memory that would outlast the job.
    pub leftovers: Option<Leftovers>,
    pub payloads: Option<Vec<Payload>>,
}
