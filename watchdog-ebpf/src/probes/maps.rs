//! Every map, and safe access to the values in them.
//!
//! The probes' work does not grow with the cores or the jobs. A CPU gathers charges and writes in a batch
//! of its own, and writes the shared counters once a batch, or when another job takes over that CPU. Only
//! major faults and new files are added one by one.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, LruHashMap, PerCpuArray, RingBuf};
use watchdog_ebpf::{
    Alert, Call, Counts, Event, EventKind, FileKey, FileNote, JobLines, MAX_JOBS, NodeCounts,
    NodeLines, Reservation, Stop, StopKey,
};

/// By cgroup id. A cgroup is a job if it is in here.
#[map]
pub static JOB_COUNTS: HashMap<u64, Counts> = HashMap::with_max_entries(MAX_JOBS, 0);
#[map]
static JOB_LINES: HashMap<u64, JobLines> = HashMap::with_max_entries(MAX_JOBS, 0);
// The loader makes each of these sections an array of one, which a program reads with no look-up.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.counts")]
static mut NODE_COUNTS: NodeCounts = NodeCounts::ZERO;
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.lines")]
static mut NODE_LINES: NodeLines = NodeLines::IDLE;
/// The daemon sets this once it knows which hooks the kernel has taken.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.gate")]
static mut GATE_HOLDS_SYSTEM_CALLS: u64 = 0;
#[map]
pub static STOPS: HashMap<StopKey, Stop> = HashMap::with_max_entries(16384, 0);
/// A set: the values mean nothing.
#[map]
pub static ALERTS: HashMap<Alert, u8> = HashMap::with_max_entries(MAX_JOBS, 0);
/// By thread id.
#[map]
pub static CALLS: HashMap<u32, Call> = HashMap::with_max_entries(4096, 0);
/// By thread id.
#[map]
pub static RESERVATIONS: HashMap<u32, Reservation> = HashMap::with_max_entries(4096, 0);
// The loader gives these three their sizes.
/// The minor faults that a thread had when it was last met, by the address of its task.
#[map]
pub static FAULTS_SEEN: LruHashMap<u64, u64> = LruHashMap::with_max_entries(1, 0);
/// A file that has been forgotten is taken for an outsider's, which is the safe side.
#[map]
pub static FILES: LruHashMap<FileKey, FileNote> = LruHashMap::with_max_entries(1, 0);
/// Those that have grown large move here, where no flood of small files pushes them out.
#[map]
pub static LARGE_FILES: LruHashMap<FileKey, FileNote> = LruHashMap::with_max_entries(1, 0);
#[map]
static BATCHES: PerCpuArray<Batches> = PerCpuArray::with_max_entries(1, 0);
#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);

/// Counts that one CPU has gathered for one payer, so that small calls write no shared line.
#[repr(C)]
pub struct Batch {
    pub payer: u64,
    pub job: u64,
    pub partition: u64,
    pub bytes: u64,
}

/// Where the append that was last added to a batch ended. One that starts there joins it unexamined.
/// If it is another cgroup's, less than a batch is miscounted, and counts convict nobody.
#[repr(C)]
pub struct Tail {
    pub file: u64,
    pub position: u64,
}

#[repr(C)]
pub struct Batches {
    pub charged: Batch,
    pub written: Batch,
    pub tail: Tail,
}

#[inline(always)]
fn value<T>(pointer: Option<*mut T>) -> Option<&'static mut T> {
    pointer.map(contents)
}

#[inline(always)]
fn contents<T>(pointer: *mut T) -> &'static mut T {
    // SAFETY: a map's value stays allocated while the program runs. It holds only integers, so a
    // write from another CPU can make it stale but not invalid.
    unsafe { &mut *pointer }
}

#[inline(always)]
pub fn job_counts(job: u64) -> Option<&'static mut Counts> {
    value(JOB_COUNTS.get_ptr_mut(job))
}

#[inline(always)]
pub fn job_lines(job: u64) -> Option<&'static mut JobLines> {
    value(JOB_LINES.get_ptr_mut(job))
}

#[inline(always)]
pub fn node_counts() -> &'static mut NodeCounts {
    contents(&raw mut NODE_COUNTS)
}

#[inline(always)]
pub fn node_lines() -> &'static mut NodeLines {
    contents(&raw mut NODE_LINES)
}

#[inline(always)]
pub fn gate_holds_system_calls() -> bool {
    latest(contents(&raw mut GATE_HOLDS_SYSTEM_CALLS)) != 0
}

#[inline(always)]
pub fn call(thread: u32) -> Option<&'static mut Call> {
    value(CALLS.get_ptr_mut(thread))
}

#[inline(always)]
pub fn reservation(thread: u32) -> Option<&'static mut Reservation> {
    value(RESERVATIONS.get_ptr_mut(thread))
}

#[inline(always)]
pub fn faults_seen(task: u64) -> Option<&'static mut u64> {
    value(FAULTS_SEEN.get_ptr_mut(task))
}

#[inline(always)]
pub fn small_file(key: FileKey) -> Option<&'static mut FileNote> {
    value(FILES.get_ptr_mut(key))
}

#[inline(always)]
pub fn large_file(key: FileKey) -> Option<&'static mut FileNote> {
    value(LARGE_FILES.get_ptr_mut(key))
}

#[inline(always)]
pub fn batches() -> Option<&'static mut Batches> {
    value(BATCHES.get_ptr_mut(0))
}

#[inline(always)]
pub fn add(counter: &mut u64, amount: u64) {
    // SAFETY: a reference is valid and aligned.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, amount) };
}

/// With what other CPUs have added meanwhile.
#[inline(always)]
pub fn latest(counter: &u64) -> u64 {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(counter) }
}

#[inline(always)]
pub fn emit(kind: EventKind, job: u64) {
    if EVENTS.output::<Event>(Event { kind, job }, 0).is_err() {
        add(&mut node_counts().dropped_events, 1);
    }
}

#[inline(always)]
pub fn count_dropped_entry() {
    add(&mut node_counts().dropped_entries, 1);
}
