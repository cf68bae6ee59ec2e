//! Everything that the guard can ask for. Effects are carried out in their order.

use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use watchdog_ebpf::{JobLines, NodeLines};

use super::policy::programs::Runs;
use crate::model::{
    Answer, Base, Case, Cgroup, CgroupId, Claim, Decision, Entry, Filesystem, JobKey, Moment,
    Order, Reason, Restraint, WalkId, WalkRequest,
};

#[derive(Debug)]
pub enum Effect {
    /// Replaces any earlier time.
    WakeAt(Instant),
    Read(Read),

    /// Has the probes follow a cgroup that is older than they are.
    Enrol(CgroupId),
    Dismiss(CgroupId),
    DrawJobLines(Vec<(CgroupId, JobLines)>),
    DrawNodeLines {
        lines: Box<NodeLines>,
        base: Base,
        may_brake: bool,
    },

    /// Drops an earlier daemon's probes, and ends its pauses. It is repeated until it has worked.
    TakeOver,
    /// Repeated at each step of a pause, as a slowed job must be given a moment now and then.
    ///
    /// A freeze takes over from any signal of the kernel's, and so spends the probes' notes, as
    /// `Resume` does. Both must come after the step's new lines. Under the old ones, a further stop
    /// has the same `StopKey`, and would lose its note.
    Restrain(Cgroup, Restraint),
    /// For a held call that is not to get its pass, by thread. It comes before the resume.
    Answer(u32, Answer),
    /// Undoes every kind of pause and throttle, and gives each held call its pass.
    Resume(CgroupId),
    /// Continues any parent of a resumed process that has stopped itself in answer to the pause.
    WakeParents {
        is_last: bool,
    },
    /// Tells the kernel's OOM killer to take these processes first, or last among the jobs.
    RankForTheOomKiller {
        cgroups: Vec<Cgroup>,
        is_first: bool,
    },
    /// Applies to the cgroups under which jobs appear.
    SetSwap {
        is_allowed: bool,
    },

    /// Asks the scheduler which of these cgroups belong to which claim.
    Survey(Vec<Cgroup>),
    /// Repeated at each step, with every verdict whose job has yet to end.
    Publish(Vec<PendingOrder>),
    /// For an order that is no longer pending.
    AskOutcome {
        order: Box<Order>,
        was_withdrawn: bool,
    },
    /// For the next daemon.
    SaveVerdicts(Vec<Order>),
    SavePrograms(Vec<Runs>),
    /// The attempt names only the slot, so it must end with the job's pending order.
    ForceOut {
        job: JobKey,
        claim: Box<Claim>,
    },
    /// Raises an alarm, and kills these cgroups if that cannot count as the job's completion.
    Overdue {
        claim: Box<Claim>,
        to_kill: Option<Vec<Cgroup>>,
    },

    /// With an OOM kill. The payload is frozen meanwhile.
    EndPayload {
        job: JobKey,
        cgroup: Cgroup,
    },

    /// Fills in the case's inspection. A job may have any number of processes.
    Inspect {
        case: Box<Case>,
        cgroups: Vec<Cgroup>,
        started: SystemTime,
        is_a_pilot: bool,
    },
    ListPayloads {
        job: JobKey,
        cgroups: Vec<Cgroup>,
    },
    /// Reads the job's page tables, for what it has lazily freed.
    Scan {
        job: JobKey,
        cgroups: Vec<Cgroup>,
    },
    StartWalk(WalkRequest),
    AbandonWalk(WalkId),
    /// Has a filesystem give back now what it would give back when full.
    Settle {
        partition: usize,
        filesystem: Filesystem,
    },

    Journal(Box<Entry>),
    /// The same, once the largest process outside these cgroups has been found and added to it.
    JournalWithOutsider(Box<Entry>, Vec<Cgroup>),
    Explain(Box<Case>, Box<Reason>),
    Record(Box<Moment>, Vec<Decision>),
    /// The scheduler has been found, or has stopped answering for this reason.
    LogScheduler(Result<(), String>),
    /// The scheduler has named all of its jobs.
    CensusTaken,
    /// The partitions are guarded as far as they can be known, and the loop still turns.
    ReportAlive,
    /// New settings are in force.
    Reconfigured,
    ForgetDisarmament,
}

/// A reading that is quick enough for the loop to wait for.
#[derive(Debug)]
pub enum Read {
    Stops,
    Cgroups(Base),
    /// Those of one job's cgroups.
    Counts(JobKey, Vec<CgroupId>),
    /// The node's own figures alone.
    Glance(Vec<Filesystem>),
    Node {
        partitions: Vec<Filesystem>,
        cgroups: Vec<CgroupId>,
        execute: Vec<PathBuf>,
        with_paging: bool,
    },
    Jobs {
        memory: Vec<(JobKey, Vec<Cgroup>)>,
        scratches: Vec<(JobKey, PathBuf)>,
    },
}

#[derive(Debug)]
pub struct PendingOrder {
    pub job: JobKey,
    pub order: Order,
    pub cgroups: Vec<Cgroup>,
}

impl From<Entry> for Effect {
    fn from(entry: Entry) -> Self {
        Self::Journal(Box::new(entry))
    }
}
