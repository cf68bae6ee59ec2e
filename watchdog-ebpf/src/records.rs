//! What the probes write for the daemon: counts, events, and notes of whom they stopped.

use crate::{Growth, MAX_PARTITIONS};

/// Rising counters. Sizes are in bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub minor_faults: u64,
    pub major_faults: u64,
    pub charged: u64,
    pub written: u64,
    pub files: u64,
    pub ended_threads: u64,
}

impl Counts {
    // SAFETY: every field is an integer, for which zero is valid.
    pub const ZERO: Self = unsafe { core::mem::zeroed() };

    /// Combines each counter with the same one of `other`.
    pub fn zip_with(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            minor_faults: combine(self.minor_faults, other.minor_faults),
            major_faults: combine(self.major_faults, other.major_faults),
            charged: combine(self.charged, other.charged),
            written: combine(self.written, other.written),
            files: combine(self.files, other.files),
            ended_threads: combine(self.ended_threads, other.ended_threads),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PartitionCounts {
    pub written: u64,
    pub files: u64,
    /// The sum of all reservations that have ever been made on it.
    pub reserved: u64,
    /// The name of the last process outside any job to write a whole batch.
    pub outside_writer: [u8; 16],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeCounts {
    pub total: Counts,
    pub partitions: [PartitionCounts; MAX_PARTITIONS],
    /// As `PartitionCounts::reserved`.
    pub memory_reserved: u64,
    pub dropped_events: u64,
    /// Jobs not enrolled and tasks not stopped, because a map was full.
    pub dropped_entries: u64,
    /// One wake-up is enough for each generation of lines.
    pub woken_generation: u64,
    /// Calls that were marked for the gate and not yet held. With none, a write needs no look-up.
    pub open_marks: u64,
    /// Alerts and stops. Each is counted once it is in its map, and before its event.
    pub notes_made: u64,
}

impl NodeCounts {
    // SAFETY: every field is made of integers, for which zero is valid.
    pub const ZERO: Self = unsafe { core::mem::zeroed() };
}

/// A resource, in a form that fits a map.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub kind: u32,
    pub partition: u32,
}

impl Target {
    pub const MEMORY: u32 = 0;
    pub const BYTES: u32 = 1;
    pub const FILES: u32 = 2;
    pub const NODE_MEMORY: Self = Self { kind: Self::MEMORY, partition: 0 };

    /// Its place in a set of targets that is one word long.
    #[inline(always)]
    pub fn bit(self) -> u64 {
        1 << ((self.kind * MAX_PARTITIONS as u32 + self.partition) % u64::BITS)
    }
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventKind(pub u64);

impl EventKind {
    pub const ENROLLED: Self = Self(1);
    pub const REMOVED: Self = Self(2);
    pub const HALF_WAY: Self = Self(3);
    pub const STOPPED: Self = Self(4);
    pub const ALERTED: Self = Self(5);
    /// No map has this fact, but it is only for the record.
    pub const OOM_KILLED: Self = Self(6);
}

/// Only a reason to look: the maps hold the facts, so a lost event loses nothing but time.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub kind: EventKind,
    pub job: u64,
}

/// A job that is about to be stopped, unless the daemon slows it first.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alert {
    pub job: u64,
    pub target: Target,
}

/// With the generation in the key, the daemon can delete the note of a process that it has resumed
/// without deleting the note of that process's next stop.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StopKey {
    pub pid: u32,
    pub generation: u32,
}

/// Outlives the daemon in a pinned map: a new layout needs a new pin name.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    pub job: u64,
    /// Nanoseconds from boot to the process's start, which tell it from a later one with its pid.
    pub started: u64,
    pub target: Target,
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallState(pub u64);

impl CallState {
    /// Would cross a line; its permission check is about to stop it.
    pub const MARKED: Self = Self(1);
    pub const HELD: Self = Self(2);
    /// Cleared by the daemon, to run once.
    pub const PASSED: Self = Self(3);
    /// Found by the daemon not to fit, so that it fails when it starts again.
    pub const REFUSED: Self = Self(4);
    /// Refused and started again; its permission check is about to fail it.
    pub const FAILING: Self = Self(5);

    /// Whether it counts among `NodeCounts::open_marks`.
    #[inline(always)]
    pub fn is_open(self) -> bool {
        self == Self::MARKED || self == Self::FAILING
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct FileKey {
    /// The superblock's device, in the kernel's own encoding.
    pub device: u64,
    pub number: u64,
}

/// Outlives the daemon in pinned maps: a new layout needs new pin names.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct FileNote {
    /// The cgroup of the job that made the file, or 0.
    pub maker: u64,
    /// Another cgroup that has written to it, `OUTSIDERS`, or 0.
    pub other_writer: u64,
    /// The cgroup itself, at whatever depth in the maker's, that last wrote to it or else made it.
    pub last_writer: u64,
    /// The sum of the batches that have ended on it, which is about what has been written to it.
    pub counted: u64,
    /// Tells it from a later file with the same number.
    pub generation: u32,
    /// 1 if it has been the source or the target of a clone.
    pub is_cloned: u32,
}

impl FileNote {
    /// For a writer that is no job, or for more than one.
    pub const OUTSIDERS: u64 = u64::MAX;
}

/// The room that one thread's huge call has been let through to take.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reservation {
    pub amount: u64,
    pub target: Target,
    /// That of the lines when it was made.
    pub generation: u32,
    /// Tells it from the thread's next one. It is 0 for a call that has yet to start again.
    pub serial: u32,
}

impl Reservation {
    /// The floor has room for a smaller call from every thread.
    pub const SMALLEST: u64 = 4 << 20;
}

/// Where in a file a call starts to fill it.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The kernel's `struct inode`.
    pub inode: u64,
    /// The inode's number, by which a walk knows it.
    pub number: u64,
    pub offset: u64,
}

impl Place {
    /// For a mapping whose pages are its own.
    pub const UNSHARED: Self = Self { inode: 0, number: 0, offset: 0 };
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Effect(pub u64);

impl Effect {
    /// Takes room only where the range has none.
    pub const FILLS: Self = Self(0);
    /// Can take room even where the range has some, as on a shared block.
    pub const WRITES: Self = Self(1);
    /// Goes to the file's end, whatever its place says.
    pub const APPENDS: Self = Self(2);
}

/// One thread's call at the gate.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub state: CallState,
    pub job: u64,
    /// The kernel's `struct file`, or 0 for an anonymous mapping.
    pub file: u64,
    pub length: u64,
    pub place: Place,
    pub effect: Effect,
    pub growth: Growth,
    pub target: Target,
}
