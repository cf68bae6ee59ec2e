//! Turns the policy's decisions into lines, pauses and verdicts, and sees each through.

mod answers;
pub mod distances;
pub mod escalation;
pub mod grace;
mod job_lines;
pub mod leeway;
pub mod leftovers;
pub mod lines;
pub mod loans;
pub mod oom_killer;
mod outcomes;
pub mod pauses;
pub mod pilots;
pub mod resumes;
pub mod succession;
pub mod trials;
pub mod verdicts;
