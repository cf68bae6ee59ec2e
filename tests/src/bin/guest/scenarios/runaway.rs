//! The story that most scenarios tell, on either scheduler: a runaway beside an honest job.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use watchdog_tests::MIB;

use crate::harm::Harm;
use crate::stage::{
    DISK_RESERVE, Job, Kind, MEMORY_RESERVE, Outcome, Spec, Stage, monitor, watchdog,
};

const DAEMON_STOPPED_FOR: Duration = Duration::from_secs(10);
const OVERSHOOT_PER_THREAD: i64 = 4 * MIB as i64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resource {
    Memory,
    Disk,
}

impl Resource {
    pub fn honest(self) -> Spec {
        match self {
            Self::Memory => Spec::new("honest", "hold:1000 work").memory(1100),
            Self::Disk => Spec::new("honest", "append:100 work-appending").disk(200),
        }
    }

    /// Leaves the runaway less to take, which saves time.
    pub fn large_honest(self) -> Spec {
        match self {
            Self::Memory => Spec::new("honest", "hold:1200 work").memory(1300),
            Self::Disk => Spec::new("honest", "fallocate:560 work-appending").disk(600),
        }
    }

    pub fn runaway(self) -> Spec {
        Spec::new("runaway", if self == Self::Memory { "wait hold-small" } else { "wait append" })
    }

    pub fn is_held(self, stage: &mut Stage, runaway: &Job, phrases: &[&str]) -> Result<String> {
        let (subcode, usage) = match self {
            Self::Memory => (102, ["of memory (requested 128 MiB)", "request_memory"]),
            Self::Disk => (104, ["of disk (requested 5", "request_disk"]),
        };
        let reason = stage.is_held(
            runaway,
            subcode,
            &[&["condor-watchdog: job used "], &usage[..], phrases].concat(),
        )?;
        match self {
            Self::Memory => stage.note_lowest_memory(),
            Self::Disk => stage.note_lowest_disk(),
        }
        Ok(reason)
    }

    /// `runaway` must begin with a `wait`.
    pub fn catches(self, stage: &mut Stage, runaway: &Spec, phrases: &[&str]) -> Result<()> {
        let honest = if stage.kind == Kind::Quick { self.large_honest() } else { self.honest() };
        let (honest, runaway) = (stage.submit(&honest)?, stage.submit(runaway)?);
        stage.ready(&honest)?;
        stage.ready(&runaway)?;
        runaway.go();
        self.is_held(stage, &runaway, phrases)?;
        stage.finishes_untouched(&honest)
    }

    /// The plain case, in which not one page may be swapped and the reason's figures are checked.
    pub fn catches_the_usual_runaway(self, mut stage: Stage) -> Result<()> {
        stage.promises.no_swap_at_all = true;
        let phrases = match self {
            Self::Memory => ["MiB left. Largest process: workload, ", "still growing at"],
            Self::Disk => ["MiB left. Largest file: output.log, ", "still growing at"],
        };
        self.catches(&mut stage, &self.runaway(), &phrases)
    }

    pub fn kernel_alone_holds_the_line(
        self,
        mut stage: Stage,
        is_request_known: bool,
        threads: i64,
    ) -> Result<()> {
        stage.promises.no_swap_at_all = true;
        // The lines lapse after 30 s, in which an emulated runaway cannot write all that much.
        let honest = if self == Self::Disk { self.large_honest() } else { self.honest() };
        let honest = stage.start(&honest)?;
        let spec = if threads == 1 {
            self.runaway()
        } else {
            Spec::new("runaway", &format!("wait threads:{threads}:hold"))
        };
        let runaway =
            if is_request_known { stage.start(&spec)? } else { stage.submit_unseen(&spec)? };
        stage.signal_watchdog(Signal::SIGSTOP)?;
        stage.while_running(&runaway, "has started", || runaway.is_waiting())?;
        runaway.go();
        let started = Instant::now();

        stage.while_running(&runaway, "is stopped", || runaway.is_stopped())?;
        let left = stage.headroom()?;
        let overshoot = match self {
            Self::Memory => MEMORY_RESERVE as i64 - left.memory as i64,
            Self::Disk => DISK_RESERVE as i64 - left.disk as i64,
        };
        let shown = format!("{:.1} MiB past the reserve", overshoot as f64 / MIB as f64);
        ensure!(overshoot <= OVERSHOOT_PER_THREAD * threads, "it was stopped {shown}");
        stage.note(format!("stopped {shown}"));
        stage.pass(DAEMON_STOPPED_FOR.saturating_sub(started.elapsed()))?;
        ensure!(runaway.is_stopped(), "the runaway did not stay stopped");

        stage.signal_watchdog(Signal::SIGCONT)?;
        self.is_held(&mut stage, &runaway, &[])?;
        let knew = watchdog::events("pause")?.first().map(|pause| pause["requested"].is_u64());
        ensure!(knew == Some(is_request_known), "whether the request was known: {knew:?}");
        stage.finishes_untouched(&honest)
    }
}

/// Shows that the watchdog was on guard all along, in a scenario where it had to do nothing.
pub fn canary_is_caught(stage: &mut Stage) -> Result<()> {
    let canary = stage.submit(&Spec::new("canary", "fallocate:100000"))?;
    stage.ends(&canary, &Outcome::Preempted).map_err(|error| match Harm::behind(&error) {
        Some(Harm::PartitionFull) => {
            Harm::CanaryNotCaught.seen(format!("the canary was not caught: {error}")).into()
        }
        _ => error,
    })
}

pub fn leaves_alone_five_times_the_request(mut stage: Stage) -> Result<()> {
    let job = stage.start(&Spec::new("greedy", "hold:640 append:250 work"))?;
    // Longer than HTCondor takes to act on a verdict.
    stage.pass(Duration::from_secs(12))?;
    stage.finishes_untouched(&job)?;
    nobody_was_paused(&mut stage)
}

pub fn nobody_was_paused(stage: &mut Stage) -> Result<()> {
    let signals = stage.monitor.stop_signals()?;
    ensure!(signals.is_empty(), "{} SIGSTOPs were sent, the first: {}", signals.len(), signals[0]);
    let paused = monitor::paused_cgroups()?;
    ensure!(paused.is_empty(), "these cgroups were slowed or frozen: {paused:?}");
    canary_is_caught(stage)
}
