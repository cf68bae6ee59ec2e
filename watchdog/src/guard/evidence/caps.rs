//! Where the scheduler's own limits act before the watchdog would.

use std::time::SystemTime;

use crate::config::{Capacity, Config};
use crate::model::{CapPolicy, Census, Resource, SchedulerLimits, Text};

#[derive(Default)]
pub struct Caps {
    /// `None` until the scheduler's settings have been read.
    pub for_new_jobs: Option<SchedulerLimits>,
    /// The running jobs that it would end first.
    pub jobs: Vec<Text>,
    one_spills_to_swap: bool,
}

impl Caps {
    pub fn take_census(
        &mut self,
        census: &Census,
        config: &Config,
        memory: Capacity,
        now: SystemTime,
    ) {
        // The node is short well before one job has all of it.
        let most_without_a_limit = memory.usable - memory.usable / 10;
        (self.jobs, self.one_spills_to_swap) = (Vec::new(), false);
        for claim in &census.claims {
            let limit = config.terms(claim, Resource::Memory, memory, now).limit;
            let ours = limit.unwrap_or(u64::MAX).min(most_without_a_limit);
            if let Some(cap) = census.caps.get(&claim.slot).filter(|cap| cap.size.0 <= ours) {
                self.jobs.push(claim.name.clone());
                self.one_spills_to_swap |= cap.spills_to_swap;
            }
        }
    }

    /// Without swap, such a job would be killed at its cap, however much room the node has.
    pub fn need_swap(&self) -> bool {
        self.for_new_jobs.is_some_and(|limits| limits.memory == CapPolicy::AtTheRequestThenSwap)
            || self.one_spills_to_swap
    }
}
