//! A job as a scenario describes it, and as it then watches it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use procfs::process::Process;
use watchdog_tests::Progress;

pub const PROGRESS_DIRECTORY: &str = "/run/progress";

/// Requests are in MiB.
#[derive(Clone)]
pub struct Spec {
    pub name: String,
    pub arguments: Vec<String>,
    pub memory: u64,
    pub disk: u64,
    pub cores: u32,
    /// How many HTCondor queues, which then share one log.
    pub copies: usize,
    /// Further lines for the submit file, or without HTCondor for the file of requests.
    pub submit: String,
}

impl Spec {
    /// `steps` are the workload's, between spaces.
    pub fn new(name: &str, steps: &str) -> Self {
        let arguments = steps.split_whitespace().map(str::to_owned).collect();
        Self {
            name: name.into(),
            arguments,
            memory: 128,
            disk: 50,
            cores: 1,
            copies: 1,
            submit: String::new(),
        }
    }

    /// Waits once, then hands over to the shell.
    pub fn shell(name: &str, line: &str) -> Self {
        let mut spec = Self::new(name, "wait exec /bin/sh -ec");
        spec.arguments.push(line.into());
        spec
    }

    pub fn memory(self, memory: u64) -> Self {
        Self { memory, ..self }
    }

    pub fn disk(self, disk: u64) -> Self {
        Self { disk, ..self }
    }

    pub fn cores(self, cores: u32) -> Self {
        Self { cores, ..self }
    }

    pub fn copies(self, copies: usize) -> Self {
        Self { copies, ..self }
    }

    pub fn submit(self, lines: &str) -> Self {
        Self { submit: lines.into(), ..self }
    }

    pub fn progress_file(&self) -> PathBuf {
        PathBuf::from(PROGRESS_DIRECTORY).join(&self.name)
    }

    pub fn new_progress(&self) -> Result<&'static Progress> {
        let path = self.progress_file();
        let _ = fs::remove_file(&path);
        File::create(&path)?.set_len(4096)?;
        fs::set_permissions(&path, Permissions::from_mode(0o666))?;
        Ok(Progress::map(&path)?)
    }
}

#[derive(Clone)]
pub struct Job {
    pub name: String,
    /// The scheduler's name for it.
    pub id: String,
    pub progress: &'static Progress,
    /// The ids of its cgroup and of those above it, kept for when it has ended.
    lineage: Arc<OnceLock<Vec<u64>>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Completed,
    Preempted,
    Failed(String),
}

impl Job {
    pub fn new(name: String, id: String, progress: &'static Progress) -> Self {
        Self { name, id, progress, lineage: Arc::default() }
    }

    /// Does nothing unless the job has a process.
    pub fn remember_its_cgroup(&self) {
        if self.lineage.get().is_none()
            && let Ok(cgroup) = self.cgroup()
        {
            let directories = cgroup.ancestors().take_while(|it| *it != Path::new("/sys/fs"));
            self.lineage
                .get_or_init(|| directories.flat_map(fs::metadata).map(|it| it.ino()).collect());
        }
    }

    pub fn pid(&self) -> i32 {
        self.progress.pid.load(Relaxed)
    }

    pub fn is_waiting(&self) -> bool {
        self.progress.waits_reached.load(Relaxed) > self.progress.waits_allowed.load(Relaxed)
    }

    /// Whether it is at a `wait` or at work, as opposed to starting or taking what it needs.
    pub fn is_ready(&self) -> bool {
        self.is_waiting() || self.rounds() > 0
    }

    /// Lets it past every `wait` that it has reached, or else past its next.
    pub fn go(&self) {
        let next = self.progress.waits_allowed.load(Relaxed) + 1;
        self.progress
            .waits_allowed
            .store(next.max(self.progress.waits_reached.load(Relaxed)), Relaxed);
    }

    pub fn rounds(&self) -> u64 {
        self.progress.rounds.load(Relaxed)
    }

    /// How often it has been sent SIGCONT.
    pub fn resumptions(&self) -> u64 {
        self.progress.resumptions.load(Relaxed)
    }

    /// It may be stopped and slowed in one pause or in two, so this is a lower bound.
    pub fn pauses(&self) -> u64 {
        self.remember_its_cgroup();
        let is_own = |id: &&u64| self.lineage.get().is_some_and(|own| own.contains(id));
        let paused = super::monitor::paused_cgroups().expect("the kernel's trace can be read");
        self.resumptions().max(paused.iter().filter(is_own).count() as u64)
    }

    pub fn cgroup(&self) -> Result<PathBuf> {
        let cgroups = Process::new(self.pid())?.cgroups()?;
        let own = cgroups.0.first().context("no cgroup")?;
        Ok(PathBuf::from(format!("/sys/fs/cgroup{}", own.pathname)))
    }

    /// Whether a signal, or a tracer that has been handed one, has stopped any of its processes.
    pub fn is_stopped(&self) -> bool {
        let pids = self.cgroup().and_then(|it| Ok(fs::read_to_string(it.join("cgroup.procs"))?));
        let is_stopped = |pid: &str| {
            Some(
                Process::new(pid.parse().ok()?).ok()?.stat().ok()?.state.eq_ignore_ascii_case(&'T'),
            )
        };
        pids.is_ok_and(|pids| pids.lines().any(|pid| is_stopped(pid) == Some(true)))
    }

    /// HTCondor 25 keeps a job's processes one cgroup further down.
    pub fn is_slowed(&self) -> bool {
        self.cgroup().is_ok_and(|own| own.ancestors().any(super::slowings::is_slowed))
    }

    pub fn is_paused(&self) -> bool {
        self.is_slowed() || self.is_frozen()
    }

    pub fn is_frozen(&self) -> bool {
        let events = self.cgroup().and_then(|it| Ok(fs::read_to_string(it.join("cgroup.events"))?));
        events.is_ok_and(|events| events.contains("frozen 1"))
    }

    pub fn swapped(&self) -> u64 {
        self.cgroup()
            .ok()
            .and_then(|it| super::monitor::number(&it.join("memory.swap.current")))
            .unwrap_or(0)
    }
}
