//! What one scenario plays on: a clean node, a scheduler, the watchdog, and an observer.

pub mod condor;
mod job;
pub mod monitor;
mod plain;
mod setup;
pub mod slowings;
pub mod watchdog;

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use serde_json::Value;
use watchdog_tests::MIB;

use crate::harm::Harm::{InodesGone, MemoryExhausted, OffenderRanOn, PartitionFull};
use crate::machine::{EXECUTE, LOGS, Machine, sh};
pub use condor::as_owner;
pub use job::{Job, Outcome, Spec};
use monitor::{Headroom, Monitor};
pub use plain::{PARENT, remove_cgroup};
pub use setup::{Kind, Setup};
use watchdog::Watchdog;

/// The default reserves on this guest, and their floors.
pub const MEMORY_RESERVE: u64 = 256 * MIB;
pub const DISK_RESERVE: u64 = 64 * MIB;
pub const DISK_RATION: u64 = DISK_RESERVE / 8;
/// The checksum jobs stay below this, but their counts run past it when the daemon looks away.
pub const TIGHT_LIMIT: &str = "disk.job_limit = '3M'";

trait Batch {
    /// Returns the job's id.
    fn submit(&mut self, spec: &Spec) -> Result<String>;
    fn outcome(&self, job: &Job) -> Option<Outcome>;
    /// What the owner of a preempted job is told.
    fn reason(&self, job: &Job, subcode: u32) -> Result<String>;
    fn tend(&mut self) -> Result<()>;
    fn end_all(&mut self) -> Result<()>;
}

fn output_of(job: &str) -> String {
    let output = fs::read_to_string(format!("{LOGS}/{job}.out")).unwrap_or_default();
    output.chars().take(300).collect()
}

/// The error of a wait that has reached its deadline.
#[derive(Debug)]
struct GaveUp(String);

impl fmt::Display for GaveUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gave up waiting until {}", self.0)
    }
}

impl std::error::Error for GaveUp {}

/// A scenario fails at once if one of these is broken.
pub struct Promises {
    pub lowest: Headroom,
    pub no_swap_at_all: bool,
    pub jobs_may_swap: bool,
    pub oom_kills: u64,
}

impl Promises {
    pub const NONE: Self = Self {
        lowest: Headroom { memory: 0, disk: 0, inodes: 0 },
        no_swap_at_all: false,
        jobs_may_swap: true,
        oom_kills: u64::MAX,
    };
}

pub struct Stage<'a> {
    pub machine: &'a mut Machine,
    pub promises: Promises,
    pub monitor: Monitor,
    pub deadline: Duration,
    /// `None` in a run without it.
    pub watchdog: Option<Watchdog>,
    /// Whether systemd runs a daemon in place of `watchdog`.
    pub has_service: bool,
    pub kind: Kind,
    pub settings: String,
    pub jobs: Vec<Job>,
    batch: Box<dyn Batch>,
}

impl Stage<'_> {
    /// Does not wait for it.
    pub fn launch_watchdog(&mut self) -> Result<()> {
        if self.machine.with_watchdog {
            self.watchdog = Some(Watchdog::start(&self.settings)?);
        }
        Ok(())
    }

    pub fn start_watchdog(&mut self) -> Result<()> {
        self.launch_watchdog()?;
        if self.watchdog.is_some() { self.until_guarding() } else { Ok(()) }
    }

    /// Waits only until the new daemon has found its scheduler.
    pub fn restart_watchdog(&mut self) -> Result<()> {
        self.watchdog.take().context("no daemon")?;
        self.launch_watchdog()?;
        self.ask_until("it is back", || Ok(watchdog::status()?["resources"][1].is_object()))
    }

    pub fn until_guarding(&mut self) -> Result<()> {
        self.ask_until("the watchdog guards", || Ok(watchdog::status()?["guarding"] == true))
    }

    pub fn signal_watchdog(&self, signal: Signal) -> Result<()> {
        self.watchdog.iter().try_for_each(|watchdog| watchdog.signal(signal))
    }

    pub fn headroom(&self) -> Result<Headroom> {
        Headroom::now(self.machine.filesystem)
    }

    pub fn note(&mut self, figure: String) {
        self.machine.notes.push(figure);
    }

    fn check_promises(&mut self) -> Result<()> {
        let (lowest, promised) = (self.monitor.lowest(), self.promises.lowest);
        ensure!(
            self.monitor.oom_kills()? <= self.promises.oom_kills,
            MemoryExhausted.seen("the OOM killer ran")
        );
        ensure!(
            lowest.memory >= promised.memory,
            MemoryExhausted.seen(format!("available memory fell to {} MiB", lowest.memory / MIB))
        );
        ensure!(
            lowest.disk >= promised.disk,
            PartitionFull.seen(format!("free space fell to {} MiB", lowest.disk / MIB))
        );
        ensure!(
            lowest.inodes >= promised.inodes,
            InodesGone.seen(format!("free inodes fell to {}", lowest.inodes))
        );
        let swapped = self.monitor.pages_swapped()?;
        ensure!(
            swapped == 0 || !self.promises.no_swap_at_all,
            MemoryExhausted.seen(format!("{swapped} pages were swapped"))
        );
        let is_suspect = swapped > 0 && !self.promises.jobs_may_swap;
        if let Some(job) = self.jobs.iter().find(|job| is_suspect && job.swapped() > 0) {
            bail!(MemoryExhausted.seen(format!("pages of {} were swapped", job.name)));
        }
        if !self.machine.with_watchdog {
            self.check_no_job_lacked_space()?;
        }
        if let Some(watchdog) = &mut self.watchdog {
            ensure!(
                !watchdog.has_exited()?,
                "the daemon exited: {}",
                sh(&format!("tail -n 3 {LOGS}/daemon.log"))?
            );
        }
        Ok(())
    }

    /// The observer cannot tell this harm where a scenario lets the partition fill, nor on XFS,
    /// which refuses a call that is too large without taking anything.
    fn check_no_job_lacked_space(&self) -> Result<()> {
        let has_been_full = self.monitor.lowest().disk < MIB;
        for job in &self.jobs {
            let Some(Outcome::Failed(output)) = self.outcome(job) else { continue };
            if output.contains("No space left on device") {
                bail!(PartitionFull.seen(format!("{} failed: {output}", job.name)));
            }
            // Under HTCondor, a job's error message goes to the very partition that is full.
            if output.is_empty() && has_been_full {
                bail!(PartitionFull.seen(format!("{} failed on a full partition", job.name)));
            }
        }
        Ok(())
    }

    /// Checks the promises all the while.
    pub fn until(
        &mut self,
        what: &str,
        mut holds: impl FnMut(&Self) -> Result<bool>,
    ) -> Result<()> {
        let start = Instant::now();
        loop {
            self.batch.tend()?;
            let is_done = holds(self);
            self.check_promises()?;
            if is_done? {
                return Ok(());
            }
            ensure!(start.elapsed() < self.deadline, GaveUp(what.into()));
            thread::sleep(Duration::from_millis(40));
        }
    }

    /// Waits for something to be done about an offender. Giving up is a harm only if the job got
    /// through its steps, since one that never started has done nothing wrong.
    pub fn until_caught(
        &mut self,
        offender: &Job,
        what: &str,
        holds: impl Fn(&Self) -> bool,
    ) -> Result<()> {
        let waited = self.until(&format!("{} {what}", offender.name), |stage| Ok(holds(stage)));
        let runs_on = offender.is_ready() && self.outcome(offender).is_none();
        match waited {
            Err(error) if error.is::<GaveUp>() && runs_on => {
                bail!(OffenderRanOn.seen(format!("{error}, and it still runs")))
            }
            other => other,
        }
    }

    /// For questions to the daemon, which cost a process each.
    pub fn ask_until(&mut self, what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
        self.until(what, |_| {
            Ok(holds()? || {
                thread::sleep(Duration::from_millis(200));
                false
            })
        })
    }

    pub fn pass(&mut self, time: Duration) -> Result<()> {
        let start = Instant::now();
        self.until("time has passed", |_| Ok(start.elapsed() >= time))
    }

    pub fn submit(&mut self, spec: &Spec) -> Result<Job> {
        let progress = spec.new_progress()?;
        let job = Job::new(spec.name.clone(), self.batch.submit(spec)?, progress);
        self.jobs.push(job.clone());
        Ok(job)
    }

    /// Stops the daemon before the job has a cgroup, but as late as possible.
    pub fn submit_unseen(&mut self, spec: &Spec) -> Result<Job> {
        if self.kind != Kind::Condor {
            self.signal_watchdog(Signal::SIGSTOP)?;
            return self.submit(spec);
        }
        let before = monitor::entries(EXECUTE).count();
        let job = self.submit(spec)?;
        self.until("its starter runs", |_| Ok(monitor::entries(EXECUTE).count() > before))?;
        self.signal_watchdog(Signal::SIGSTOP).map(|()| job)
    }

    /// Submits a job, and waits until it is ready.
    pub fn start(&mut self, spec: &Spec) -> Result<Job> {
        let job = self.submit(spec)?;
        self.ready(&job)?;
        Ok(job)
    }

    /// Waits until the job is at a `wait` or at work, and the watchdog knows its requests.
    pub fn ready(&mut self, job: &Job) -> Result<()> {
        self.while_running(job, "is ready", || job.is_ready())?;
        job.remember_its_cgroup();
        if self.watchdog.is_none() && !self.has_service {
            return Ok(());
        }
        self.ask_until("the job's request is known", || {
            let status = watchdog::job_status(&job.id)?;
            // Before its cgroup is matched, HTCondor's job is known by its scratch directory alone.
            Ok(status["disk"]["used"].is_u64() && status["memory"]["requested"].is_u64())
        })
    }

    pub fn while_running(&mut self, job: &Job, what: &str, holds: impl Fn() -> bool) -> Result<()> {
        self.until(&format!("{} {what}", job.name), |stage| match stage.outcome(job) {
            Some(outcome) => bail!("{} ended early: {outcome:?}", job.name),
            None => Ok(holds()),
        })
    }

    pub fn outcome(&self, job: &Job) -> Option<Outcome> {
        self.batch.outcome(job)
    }

    pub fn ends(&mut self, job: &Job, expected: &Outcome) -> Result<()> {
        let has_ended = |stage: &Self| stage.outcome(job).is_some();
        if *expected == Outcome::Preempted {
            self.until_caught(job, "is preempted", has_ended)?;
        } else {
            self.until(&format!("{} ends", job.name), |stage| Ok(has_ended(stage)))?;
        }
        let outcome = self.outcome(job).context("it has started again")?;
        ensure!(outcome == *expected, "{} should have {expected:?}, but {outcome:?}", job.name);
        Ok(())
    }

    /// Waits for the hold, and checks that its reason has each of `phrases`.
    pub fn is_held(&mut self, job: &Job, subcode: u32, phrases: &[&str]) -> Result<String> {
        self.ends(job, &Outcome::Preempted)?;
        let reason = self.batch.reason(job, subcode)?;
        if let Some(missing) = phrases.iter().find(|phrase| !reason.contains(**phrase)) {
            bail!("the reason lacks {missing:?}: {reason}");
        }
        Ok(reason)
    }

    /// Sees that the job is still at work, then lets it end.
    pub fn finishes(&mut self, job: &Job) -> Result<()> {
        let before = job.rounds();
        self.while_running(job, "does more work", || job.rounds() > before)?;
        job.remember_its_cgroup();
        job.progress.should_finish.store(true, Relaxed);
        self.ends(job, &Outcome::Completed)
    }

    pub fn finishes_untouched(&mut self, job: &Job) -> Result<()> {
        self.finishes(job)?;
        if let pauses @ 1.. = job.pauses() {
            let events = Value::from(watchdog::events("pause").unwrap_or_default());
            bail!("{} was paused {pauses} times; the journal has {events}", job.name);
        }
        Ok(())
    }

    pub fn note_lowest_memory(&mut self) {
        self.note(format!("lowest available {} MiB", self.monitor.lowest().memory / MIB));
    }

    pub fn note_lowest_disk(&mut self) {
        self.note(format!("lowest free {} MiB", self.monitor.lowest().disk / MIB));
    }
}
