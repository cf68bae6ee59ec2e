//! Everything that the guard can be told.

use std::time::{Duration, Instant};

use watchdog_ebpf::Counts;

use crate::config::Config;
use crate::model::{
    ActivityReading, Case, CgroupId, CgroupListing, JobKey, JobReadings, MemoryScan, NodeReading,
    Order, Payload, Shortfall, Space, Stopped, Survey, Unresumed, WalkId, WalkReport,
};

#[derive(Debug)]
pub enum Input {
    /// The time of the last `Effect::WakeAt` may have come. Only this input starts a step.
    Timer,
    /// The probes have enrolled or dismissed a cgroup.
    JobsChanged,
    MountsChanged,
    /// A count has crossed a line, or the probes have stopped a process or raised an alert.
    LineCrossed,
    /// The kernel's OOM killer has ended a process of that job's.
    OomKilled(CgroupId),
    /// Somebody is about to look at the guard's state, and wants it current.
    Question,

    // Each of these answers the `Read` of the same name, and must come before any other news.
    Stops(Stopped),
    /// `None` if a listing failed, which must not pass for the end of every job.
    Cgroups(Option<CgroupListing>),
    Counts(JobKey, Vec<Option<Counts>>),
    Glance(Box<NodeReading>),
    Node(Box<NodeReading>, ActivityReading),
    Jobs(JobReadings),
    /// In place of any of those, as when the daemon has run out of descriptors.
    ReadFailed(String),

    // These say how an effect went.
    /// Answers each `Effect::DrawJobLines`, with the cgroups for which the kernel had no room.
    JobLinesRefused(Vec<CgroupId>),
    /// Only for an `Effect::Restrain` that has not worked as it was meant.
    Shortfall(CgroupId, Shortfall),
    Resumed(CgroupId, Result<(), Unresumed>),
    TakenOver(Result<(), String>),

    // These end work that ran beside the loop.
    Survey {
        began: Instant,
        outcome: Box<Result<Survey, String>>,
    },
    /// `found` is `None` if the scan failed.
    Scan {
        job: JobKey,
        found: Option<MemoryScan>,
    },
    Walk(WalkId, WalkReport),
    Payloads(JobKey, Vec<Payload>),
    PayloadEnded {
        job: JobKey,
        cgroup: CgroupId,
        result: Result<(), String>,
    },
    Inspected(Box<Case>),
    /// What has come of it is in the journal.
    OutcomeKnown(Box<Order>),
    /// `written` is the partition's count as of now.
    Settled {
        partition: usize,
        space: Option<Space>,
        written: u64,
    },

    // These come from an admin.
    Reload(Result<Box<Config>, String>),
    /// For how long. `None` arms the guard again.
    Disarm(Option<Duration>),
}
