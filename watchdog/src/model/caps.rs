//! The scheduler's own limits on its jobs.

use super::Bytes;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SchedulerLimits {
    pub memory: CapPolicy,
    /// Each job gets a volume of the size of its request, whose use is not on an execute partition.
    pub has_volumes: bool,
}

/// What the next job will get. The strictest for the watchdog comes last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum CapPolicy {
    /// No limit, or one that only a running job shows.
    #[default]
    Loose,
    AtTheRequest,
    /// A job that passes it lives on, in swap.
    AtTheRequestThenSwap,
}

/// That of a running job, which keeps it whatever the policy has since become.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cap {
    pub size: Bytes,
    pub spills_to_swap: bool,
}
