//! Takes a cgroup's processor time away. No call of the job is interrupted by that.
//!
//! On all but the newest kernels, a thread can lose its time inside the kernel, while it holds a
//! lock that others need, such as a filesystem's journal. It first has to pay back the whole tick
//! that it has overdrawn, which at this quota takes seconds for each CPU. Writing the quota anew
//! cancels those debts, and gives each CPU one more tick.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::changes::{CPU_MAX, Changes, unless_gone};
use super::threads::{is_dying, is_real_time, may_wait_for_a_lock};
use crate::measure::cgroup::CgroupFiles;
use crate::model::Cgroup;
use crate::state::is_exhaustion;

/// A millisecond in each second, which is the least that the kernel takes.
pub const LEAST_TIME: &str = "1000 1000000";
/// A neighbour's `fsync` can need several of the job's locks in turn, and must end within 2 s.
pub const RENEW_EVERY: Duration = Duration::from_millis(250);
/// If its threads queue for a lock, a neighbour may be last in that queue, and each needs its turn.
const RENEW_A_QUEUE_EVERY: Duration = Duration::from_millis(40);
/// This is done on the daemon's loop, and a job can have any number of threads.
const MOST_THREADS_READ: usize = 128;

/// The kernel patches its scheduler's code, on every CPU, as the node's first quota is set and its
/// last is lifted. A quota on this empty cgroup spares each pause that.
const STANDING_QUOTA: &str = "/sys/fs/cgroup/condor-watchdog-quota";

/// Slowing works without it, too.
pub fn set_the_standing_quota() {
    let _ = fs::create_dir(STANDING_QUOTA);
    let _ = fs::write(Path::new(STANDING_QUOTA).join(CPU_MAX), "100000 100000");
}

pub fn remove_the_standing_quota() {
    // It is there only once a job has been slowed.
    let _ = fs::remove_dir(STANDING_QUOTA);
}

#[derive(Default)]
pub struct Slowing {
    /// `None` if there is nothing to undo.
    renew_at: Option<Instant>,
    has_worked: bool,
    /// Whether one of its threads may be waiting for a lock that another holds.
    pub has_a_queue: bool,
}

impl Slowing {
    /// To be called again and again. The error says why the job cannot be slowed.
    pub fn apply(&mut self, changes: &Changes, cgroup: &Cgroup, now: Instant) -> Result<()> {
        if self.renew_at.is_some_and(|due| now < due) {
            return Ok(());
        }
        // Unless this works, the next call tries again.
        self.renew_at = Some(now);
        let renew = || match changes.set(cgroup, CPU_MAX, LEAST_TIME)? {
            true => Ok(()),
            false => cgroup.write(CPU_MAX, LEAST_TIME),
        };
        let has_the_file = match unless_gone(renew()) {
            // The last quota stands, so that is no reason to freeze the job.
            Err(error) if self.has_worked && is_exhaustion(&error) => return Ok(()),
            written => written.context("its cpu.max cannot be set")?.is_some(),
        };
        self.has_worked = has_the_file;

        let listed = cgroup.threads();
        if listed.as_ref().is_ok_and(|threads| threads.iter().copied().all(is_dying)) {
            // Freeing its memory takes time, and a job that has been killed takes nothing more. If
            // this fails, the next renewal tries again.
            let _ = changes.restore(cgroup, CPU_MAX);
            self.renew_at = Some(now + RENEW_EVERY);
            return Ok(());
        }
        let threads = listed.unwrap_or_default();
        ensure!(has_the_file, "its cgroup lacks the cpu controller");
        ensure!(!threads.iter().copied().any(is_real_time), "it has a real-time thread");
        self.has_a_queue = threads.into_iter().take(MOST_THREADS_READ).any(may_wait_for_a_lock);
        self.renew_at =
            Some(now + if self.has_a_queue { RENEW_A_QUEUE_EVERY } else { RENEW_EVERY });
        Ok(())
    }

    pub fn lift(&mut self, changes: &Changes, cgroup: &Cgroup) -> Result<()> {
        if self.renew_at.is_some() {
            changes.restore(cgroup, CPU_MAX)?;
            *self = Self::default();
        }
        Ok(())
    }
}
