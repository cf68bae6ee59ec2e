//! What to do about the evidence and the policy's decisions, and when.

mod answers;
mod budget;
pub mod cadence;
pub mod discovery;
pub mod escalation;
pub mod leftovers;
pub mod lines;
pub mod measurements;
pub mod pauses;
pub mod scans;
pub mod succession;
pub mod verdicts;
pub mod walks;
