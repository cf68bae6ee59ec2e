//! What one scenario plays on: a clean node, a scheduler, the watchdog, and an observer.

mod condor;
mod job;
pub mod monitor;
mod plain;
pub mod watchdog;

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use watchdog_tests::MIB;

use crate::machine::{DATA, EXECUTE, LOGS, Machine, sh};
pub use condor::as_owner;
pub use job::{Job, Outcome, Spec};
use monitor::{Headroom, Monitor};
pub use plain::{PARENT, remove_cgroup};
use watchdog::Watchdog;

/// The default reserves on this guest, and their floors.
pub const MEMORY_RESERVE: u64 = 256 * MIB;
pub const DISK_RESERVE: u64 = 64 * MIB;
const QUICK: &str = "disk.per_core = '100M'";
const DEADLINE: Duration = Duration::from_secs(240);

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

/// The headroom below which a scenario fails at once.
pub struct Promises {
    pub lowest: Headroom,
    pub no_swap_at_all: bool,
}

pub struct Stage<'a> {
    pub machine: &'a mut Machine,
    pub promises: Promises,
    pub monitor: Monitor,
    pub deadline: Duration,
    /// `None` in a run without it.
    pub watchdog: Option<Watchdog>,
    settings: String,
    batch: Box<dyn Batch>,
    jobs: Vec<Job>,
}

/// The less usual choices for a stage without HTCondor.
#[derive(Default)]
pub struct Setup<'a> {
    /// The configuration file. Keys of `[scheduler]` must be written `scheduler.key`.
    pub settings: &'a str,
    pub mkfs_options: &'a str,
    pub lingers_for: Duration,
    /// Uses what is mounted, without formatting it.
    pub keeps_partition: bool,
}

impl<'a> Stage<'a> {
    pub fn plain(machine: &'a mut Machine, settings: &str) -> Result<Self> {
        Self::plain_with(machine, &Setup { settings, ..Setup::default() })
    }

    pub fn plain_with(machine: &'a mut Machine, setup: &Setup) -> Result<Self> {
        if !setup.keeps_partition {
            machine.format_execute(setup.mkfs_options)?;
        }
        let settings = format!("scheduler.kind = 'cgroup'\n{}", setup.settings);
        Self::new(machine, Box::new(plain::Plain::new(setup.lingers_for)?), settings)
    }

    /// Takes over the daemon and the partition of the last such scenario, if that was the last one.
    /// A job's share of the partition is small, so that a runaway is soon over.
    pub fn quick(machine: &'a mut Machine) -> Result<Self> {
        let keeps_partition = machine.spare_watchdog.is_some();
        Self::plain_with(machine, &Setup { settings: QUICK, keeps_partition, ..Setup::default() })
    }

    pub fn is_quick(&self) -> bool {
        self.settings.ends_with(QUICK)
    }

    /// The watchdog runs with no configuration file.
    pub fn condor(machine: &'a mut Machine) -> Result<Self> {
        Self::condor_with(machine, "", "")
    }

    pub fn condor_with(
        machine: &'a mut Machine,
        pool_settings: &str,
        settings: &str,
    ) -> Result<Self> {
        machine.start_pool(pool_settings)?;
        Self::new(machine, Box::new(condor::Condor), settings.into())
    }

    fn new(machine: &'a mut Machine, batch: Box<dyn Batch>, settings: String) -> Result<Self> {
        let spare = machine.spare_watchdog.take().filter(|_| settings.ends_with(QUICK));
        let stale =
            if spare.is_some() { format!("{LOGS}/*.out {EXECUTE}/*") } else { format!("{LOGS}/*") };
        sh(&format!(
            "rm -rf {stale} {DATA}/*; chmod 777 {LOGS}; mkdir -p {}
             sync; echo 3 > /proc/sys/vm/drop_caches; echo 60 > /proc/sys/vm/swappiness",
            job::PROGRESS_DIRECTORY
        ))?;
        let lowest = Headroom { memory: MEMORY_RESERVE / 4, disk: DISK_RESERVE / 4, inodes: 1 };
        let mut stage = Self {
            monitor: Monitor::start(machine.filesystem)?,
            machine,
            promises: Promises { lowest, no_swap_at_all: false },
            deadline: DEADLINE,
            watchdog: spare,
            settings,
            batch,
            jobs: Vec::new(),
        };
        if stage.watchdog.is_some() {
            // The last victim's space counts as on its way for two seconds after it has gone.
            stage.pass(Duration::from_secs(1))?;
        } else {
            stage.start_watchdog()?;
        }
        Ok(stage)
    }

    pub fn start_watchdog(&mut self) -> Result<()> {
        if self.machine.with_watchdog {
            self.watchdog = Some(Watchdog::start(&self.settings)?);
            self.ask_until("the watchdog guards", || Ok(watchdog::status()?["guarding"] == true))?;
        }
        Ok(())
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
        ensure!(self.monitor.oom_kills()? == 0, "the OOM killer ran");
        ensure!(
            lowest.memory >= promised.memory,
            "available memory fell to {} MiB",
            lowest.memory / MIB
        );
        ensure!(lowest.disk >= promised.disk, "free space fell to {} MiB", lowest.disk / MIB);
        ensure!(lowest.inodes >= promised.inodes, "free inodes fell to {}", lowest.inodes);
        let swapped = self.monitor.pages_swapped()?;
        ensure!(swapped == 0 || !self.promises.no_swap_at_all, "{swapped} pages were swapped");
        if let Some(job) = self.jobs.iter().find(|job| swapped > 0 && job.swapped() > 0) {
            bail!("pages of {} were swapped", job.name);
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
            ensure!(start.elapsed() < self.deadline, "gave up waiting until {what}");
            thread::sleep(Duration::from_millis(40));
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
        let job = Job { name: spec.name.clone(), id: self.batch.submit(spec)?, progress };
        self.jobs.push(job.clone());
        Ok(job)
    }

    /// Stops the daemon before the job has a cgroup, but as late as possible.
    pub fn submit_unseen(&mut self, spec: &Spec) -> Result<Job> {
        if self.settings.contains("scheduler.kind") {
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
        self.while_running(job, "is ready", || job.is_waiting() || job.rounds() > 0)?;
        if self.watchdog.is_none() {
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
        self.until(&format!("{} ends", job.name), |stage| Ok(stage.outcome(job).is_some()))?;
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
        job.progress.should_finish.store(true, Relaxed);
        self.ends(job, &Outcome::Completed)
    }

    pub fn finishes_untouched(&mut self, job: &Job) -> Result<()> {
        self.finishes(job)?;
        ensure!(job.pauses() == 0, "{} was paused {} times", job.name, job.pauses());
        Ok(())
    }

    pub fn note_lowest_memory(&mut self) {
        self.note(format!("lowest available {} MiB", self.monitor.lowest().memory / MIB));
    }

    pub fn note_lowest_disk(&mut self) {
        self.note(format!("lowest free {} MiB", self.monitor.lowest().disk / MIB));
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        self.machine.spare_watchdog = self.watchdog.take().filter(|_| self.is_quick());
        let release = if self.is_quick() { "true" } else { "condor-watchdog release" };
        if let Err(error) = sh(release).and_then(|_| self.batch.end_all()) {
            println!("guest: clearing up: {error:#}");
        }
    }
}
