//! A private copy of the probes, which sees as jobs only the cgroups that are made here.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use procfs::process::Process;
use watchdog_ebpf::{Counts, JobLines, Lines, NodeLines};

use super::Workload;
use crate::enforce::Enforcer;
use crate::guard;
use crate::measure::cgroup::CgroupFiles;
use crate::measure::job_memory;
use crate::model::{
    Base, CGROUP_ROOT, Capability, Cgroup, Filesystem, Resource, Restraint, Text, TimedOut, lacks,
};
use crate::probes::{Attachment, Counters, Events, Kernel, Notes, Probes};

const NAME: &str = "condor-watchdog-check";
const PATIENCE: Duration = Duration::from_secs(10);
const LIMIT: i64 = 1 << 20;

pub struct Rig {
    pub attachment: Attachment,
    counters: Counters,
    events: Events,
    pub enforcer: Enforcer,
    lines: NodeLines,
    base: Base,
    home: Home,
}

/// The trial jobs' parent cgroup, locked against another check.
struct Home {
    cgroup: Cgroup,
    _lock: File,
}

pub struct Trial {
    cgroup: Cgroup,
    child: Child,
    file: File,
}

/// A job as it was when the kernel had stopped it.
pub struct AtTheLine {
    pub used: u64,
    pub asked: u64,
}

impl Home {
    fn make() -> Result<Self> {
        let path = Path::new(CGROUP_ROOT).join(NAME);
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        let lock = File::open(&path)?;
        ensure!(lock.try_lock().is_ok(), "another check is running: wait for it to end");
        let home = Self { cgroup: Cgroup::at(&path)?, _lock: lock };
        home.empty();
        home.cgroup
            .write("cgroup.subtree_control", "+memory")
            .with_context(|| format!("write +memory to {}/cgroup.subtree_control", CGROUP_ROOT))?;
        Ok(home)
    }

    /// A check that was killed has left a cgroup, but no process.
    fn empty(&self) {
        for child in self.cgroup.children().unwrap_or_default() {
            let _ = fs::remove_dir(child.path);
        }
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        self.empty();
        let _ = fs::remove_dir(&self.cgroup.path);
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn timed_out(failure: &str) -> TimedOut {
    TimedOut(format!("{failure} within {} s", PATIENCE.as_secs()))
}

async fn soon(failure: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !holds()? {
        ensure!(start.elapsed() < PATIENCE, timed_out(failure));
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

impl Rig {
    pub fn new(partitions: &[Filesystem], wants_gate: bool) -> Result<Self> {
        let Probes { attachment, counters, events, pause_maps, .. } =
            Probes::load(Kernel::inspect()?, Notes::Private, wants_gate)?;
        let home = Home::make().context("cannot make a cgroup for the trials")?;
        Ok(Self {
            lines: guard::counting_only(partitions.iter(), attachment.gate_is_live()),
            enforcer: Enforcer::new(pause_maps)?,
            base: Base::at(&home.cgroup.path)?,
            attachment,
            counters,
            events,
            home,
        })
    }

    pub fn has(&self, capability: Capability) -> bool {
        !lacks(&self.attachment.missing, capability)
    }

    /// The job waits in its cgroup until it is let go.
    pub async fn start(&mut self, workload: Workload, directory: &Path) -> Result<Trial> {
        self.home.empty();
        self.counters.draw_node(self.lines, &self.base, true)?;
        let path = self.home.cgroup.path.join("job");
        fs::create_dir(&path)?;
        let cgroup = Cgroup::at(&path)?;
        if self.has(Capability::JobCgroups) {
            ensure!(self.counters.job(cgroup.id).is_some(), "a new cgroup was not enrolled");
            let event = tokio::time::timeout(PATIENCE, self.events.drain()).await;
            event.map_err(|_| timed_out("no event came through the ring buffer"))??;
        } else {
            self.counters.enrol(cgroup.id)?;
        }
        self.counters.draw_job(cgroup.id, JobLines::NEVER)?;

        let file = tempfile::tempfile_in(directory)?;
        let name = workload.to_possible_value().context("a workload has no name")?;
        let mut command = Command::new("/proc/self/exe");
        command.args(["trial-job", name.get_name()]).current_dir(directory);
        command.stdin(Stdio::piped()).stdout(file.try_clone()?).stderr(Stdio::piped());
        // SAFETY: the closure only makes a system call. It sees that no stopped job is left behind.
        let child = unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) }.spawn()?;
        let trial = Trial { cgroup, child, file };
        trial.cgroup.write("cgroup.procs", &trial.pid().to_string())?;
        Ok(trial)
    }

    /// Lets the job run into a limit, then freezes and resumes it as the daemon would.
    pub async fn stop_and_resume(&mut self, trial: &mut Trial, on: Resource) -> Result<AtTheLine> {
        let (id, limit) = (trial.cgroup.id, Lines { hard: LIMIT, ..Lines::NEVER });
        let passed = Lines { hard: i64::MIN, ..Lines::NEVER };
        let lines = match on {
            // The job's own start-up is charged too.
            Resource::Memory => JobLines {
                charged: Lines { hard: 3 * LIMIT, ..limit },
                level_on_node: passed,
                ..JobLines::NEVER
            },
            _ => JobLines { written: limit, ..JobLines::NEVER },
        };
        self.counters.draw_job(id, lines)?;
        trial.child.stdin = None;
        let process = Process::new(trial.pid() as i32)?;
        soon("the job neither stopped nor ended", || Ok("TZ".contains(process.stat()?.state)))
            .await?;
        if process.stat()?.state == 'Z' {
            trial.check_exit()?;
            bail!("the job ran past its limit");
        }
        let stopped = self.enforcer.collect(self.counters.node()?.notes_made);
        ensure!(
            stopped.processes.contains(&(id, on)),
            "the job was stopped with no note to resume it by"
        );
        let asked = stopped.calls.iter().map(|(_, call)| call.growth.at_most).sum();
        let used = match on {
            Resource::Memory => job_memory::used(&trial.cgroup)?.context("no memory.stat")?.at_most,
            _ => {
                let file = trial.file.metadata()?;
                file.len().min(file.blocks() * 512)
            }
        };

        self.enforcer.restrain(&trial.cgroup, Restraint { freezes: true, ..Restraint::default() });
        let is_frozen = || Ok(trial.cgroup.read("cgroup.events")?.contains("frozen 1"));
        let frozen = soon("the job did not freeze", is_frozen).await;
        self.counters.draw_job(id, JobLines::NEVER)?;
        self.enforcer.resume(id).map_err(|unresumed| anyhow!(unresumed.error))?;
        frozen.map(|()| AtTheLine { used, asked })
    }

    pub async fn finish(&mut self, mut trial: Trial) -> Result<Counts> {
        trial.child.stdin = None;
        soon("the job did not finish", || Ok(trial.child.try_wait()?.is_some())).await?;
        trial.check_exit()?;
        let counts = self.counters.job(trial.cgroup.id).context("the job's counts are gone")?;
        fs::remove_dir(&trial.cgroup.path)?;
        let is_dismissed = self.counters.job(trial.cgroup.id).is_none();
        ensure!(
            is_dismissed || !self.has(Capability::JobCgroups),
            "a removed cgroup stayed enrolled"
        );
        Ok(counts)
    }
}

impl Trial {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    fn check_exit(&mut self) -> Result<()> {
        let status = self.child.wait()?;
        let message = self.child.stderr.take().map(std::io::read_to_string).transpose()?;
        ensure!(
            status.success(),
            "the job failed: {}",
            Text::new(message.unwrap_or_default().trim())
        );
        Ok(())
    }
}
