//! The types and arithmetic that the eBPF programs and the daemon share.

#![no_std]

mod growth;
mod layout;
mod lines;
mod map_size;
mod records;
mod rule;

pub use growth::{Extent, Growth};
pub use layout::KernelLayout;
pub use lines::{JobLines, NodeLines, PartitionLines, available_memory};
pub use map_size::{KEPT_BY_EACH_CPU, entries_for};
pub use records::{
    Alert, Call, CallState, Counts, Effect, Event, EventKind, FileKey, FileNote, NodeCounts,
    PartitionCounts, Place, Reservation, Stop, StopKey, Target,
};
pub use rule::{Lines, Pace, Position, Response, SupplyLines, Zone};

pub const MAX_JOBS: u32 = 8192;
pub const MAX_PARTITIONS: usize = 16;
/// Includes the closing NUL.
pub const BASE_NAME_BYTES: usize = 64;
/// How far below the cgroup root a job's own cgroup may lie.
pub const MAX_JOB_LEVEL: u32 = 8;

#[cfg(feature = "daemon")]
macro_rules! plain_data {
    ($($name:ty),*) => {$(
        // SAFETY: the type is `repr(C)`, and made of integers with no padding between them.
        unsafe impl aya::Pod for $name {}
    )*};
}

#[cfg(feature = "daemon")]
plain_data!(
    Alert,
    Call,
    Counts,
    Event,
    FileKey,
    FileNote,
    JobLines,
    KernelLayout,
    NodeCounts,
    NodeLines,
    Reservation,
    Stop,
    StopKey
);
