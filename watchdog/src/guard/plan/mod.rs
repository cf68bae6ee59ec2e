//! What to do about the evidence and the policy's decisions, and when.

pub mod accounts;
mod answers;
mod budget;
pub mod cadence;
pub mod discovery;
pub mod escalation;
pub mod grace;
mod job_lines;
pub mod leeway;
pub mod leftovers;
pub mod lines;
pub mod measurements;
mod outcomes;
pub mod pauses;
pub mod pilots;
pub mod resumes;
pub mod scans;
pub mod succession;
pub mod turns;
pub mod verdicts;
pub mod walks;
