//! The page of shared memory through which a scenario steers and watches one job.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::time::Duration;

use nix::time::ClockId;

pub const MIB: u64 = 1 << 20;
/// How many files a `busy` job has, and how much it writes in a round.
pub const BUSY_FILES: u64 = 100;
pub const BUSY_WRITE: u64 = 64 << 10;
/// Where a FUSE filesystem is mounted that never answers.
pub const SILENT_MOUNT: &str = "/run/silent";
/// The environment variable that holds the page's path.
pub const PROGRESS_VARIABLE: &str = "WORKLOAD_PROGRESS";

#[repr(C)]
pub struct Progress {
    pub pid: AtomicI32,
    /// The error of the last `attempt-` step.
    pub errno: AtomicI32,
    /// How many `wait` steps the job has reached, and how many it may pass.
    pub waits_reached: AtomicU64,
    pub waits_allowed: AtomicU64,
    /// Rounds of work done.
    pub rounds: AtomicU64,
    /// SIGCONTs received: one for each pause.
    pub resumptions: AtomicU64,
    /// When the last one came, by `nanoseconds_since_boot`.
    pub last_resumed: AtomicU64,
    /// The processor time of the last `timed-` step, children included.
    pub timed_nanoseconds: AtomicU64,
    pub should_finish: AtomicBool,
}

impl Progress {
    pub fn map(path: &Path) -> io::Result<&'static Self> {
        let file = File::options().read(true).write(true).open(path)?;
        let page = Box::leak(Box::new(memmap2::MmapRaw::map_raw(&file)?));
        assert!(page.len() >= size_of::<Self>());
        // SAFETY: the mapping is aligned, large enough and never unmapped, and it starts as zeros,
        // which are valid atomics.
        Ok(unsafe { &*page.as_ptr().cast() })
    }
}

/// Unlike an `Instant`, this can be shared between processes. It is safe in a signal handler.
pub fn nanoseconds_since_boot() -> u64 {
    let now = ClockId::CLOCK_MONOTONIC.now().expect("Linux has a monotonic clock");
    Duration::from(now).as_nanos() as u64
}
