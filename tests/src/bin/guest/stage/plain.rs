//! A batch host without HTCondor: it makes each job a cgroup and a scratch directory, and clears
//! them away when the job has ended.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Gid, Pid, Uid, setgid, setuid};
use watchdog_tests::PROGRESS_VARIABLE;

use super::Batch;
use super::job::{Job, Outcome, Spec};
use super::monitor::entries;
use crate::machine::{EXECUTE, LOGS, USER, sh};

pub const PARENT: &str = "/sys/fs/cgroup/jobs";

#[derive(Default)]
pub struct Plain {
    running: BTreeMap<String, Child>,
    ended: BTreeMap<String, Outcome>,
    to_clear: Vec<(String, Instant)>,
    /// How long an ended job's cgroup and files stay.
    pub lingers_for: Duration,
}

impl Plain {
    pub fn new(lingers_for: Duration) -> Result<Self> {
        fs::create_dir(PARENT)?;
        fs::write(format!("{PARENT}/cgroup.subtree_control"), "+memory +cpu")?;
        Ok(Self { lingers_for, ..Self::default() })
    }
}

impl Batch for Plain {
    fn submit(&mut self, spec: &Spec) -> Result<String> {
        let Spec { name, memory, disk, cores, submit, .. } = spec;
        let (scratch, cgroup) = (format!("{EXECUTE}/{name}"), format!("{PARENT}/{name}"));
        let requests = format!(
            "request_memory = '{memory}M'\nrequest_disk = '{disk}M'\nrequest_cpus = {cores}\n{submit}"
        );
        fs::write(format!("{scratch}.toml"), requests)?;
        fs::create_dir_all(&scratch)?;
        fs::create_dir(&cgroup)?;
        let processes = format!("{cgroup}/cgroup.procs");
        for owned in [&scratch, &cgroup, &processes, &format!("{cgroup}/cgroup.subtree_control")] {
            std::os::unix::fs::chown(owned, Some(USER), Some(USER))?;
        }
        let processes = File::options().write(true).open(processes)?;
        let become_the_job = move || {
            (&processes).write_all(b"0")?;
            setgid(Gid::from_raw(USER))?;
            Ok(setuid(Uid::from_raw(USER))?)
        };
        let output = File::create(format!("{LOGS}/{name}.out"))?;
        let mut command = Command::new("/usr/local/bin/workload");
        command
            .args(&spec.arguments)
            .env(PROGRESS_VARIABLE, spec.progress_file())
            .current_dir(scratch);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        self.ended.remove(name);
        // SAFETY: the closure only makes system calls.
        self.running.insert(name.clone(), unsafe { command.pre_exec(become_the_job) }.spawn()?);
        Ok(name.clone())
    }

    fn outcome(&self, job: &Job) -> Option<Outcome> {
        self.ended.get(&job.name).cloned()
    }

    fn reason(&self, job: &Job, _: u32) -> Result<String> {
        Ok(super::watchdog::verdict_on(&job.id)?["message"].as_str().unwrap_or_default().into())
    }

    fn tend(&mut self) -> Result<()> {
        for (name, child) in &mut self.running {
            let Some(status) = child.try_wait()? else { continue };
            let outcome = match (status.code(), status.signal()) {
                (Some(0), _) => Outcome::Completed,
                (_, Some(9)) => Outcome::Preempted,
                _ => Outcome::Failed(format!("{status}: {}", super::output_of(name))),
            };
            self.ended.insert(name.clone(), outcome);
            self.to_clear.push((name.clone(), Instant::now() + self.lingers_for));
        }
        self.running.retain(|name, _| !self.ended.contains_key(name));
        for (name, _) in self.to_clear.extract_if(.., |(_, due)| *due <= Instant::now()) {
            let _ = fs::remove_file(format!("/dev/shm/{name}"));
            remove_cgroup(&Path::new(PARENT).join(&name))?;
            fs::remove_dir_all(format!("{EXECUTE}/{name}"))?;
        }
        Ok(())
    }

    fn end_all(&mut self) -> Result<()> {
        remove_cgroup(PARENT.as_ref())?;
        self.running.values_mut().try_for_each(|child| child.wait().map(drop))?;
        sh("rm -rf /dev/shm/*").map(drop)
    }
}

/// Kills whatever is in it.
pub fn remove_cgroup(cgroup: &Path) -> Result<()> {
    for _ in 0..3000 {
        entries(cgroup).filter(|it| it.is_dir()).try_for_each(|child| remove_cgroup(&child))?;
        let Ok(pids) = fs::read_to_string(cgroup.join("cgroup.procs")) else { return Ok(()) };
        for pid in pids.lines() {
            let _ = kill(Pid::from_raw(pid.parse()?), Signal::SIGKILL);
        }
        if fs::remove_dir(cgroup).is_ok() {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(20));
    }
    anyhow::bail!("cannot remove {}", cgroup.display())
}
