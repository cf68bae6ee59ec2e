//! Runs the daemon, and asks it things the way an admin would.

use std::fs::{self, File};
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use aya::maps::{HashMap, Map, MapData, MapInfo, loaded_maps};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use watchdog_ebpf::{Counts, JobLines};

use crate::machine::{LOGS, sh};

pub const STATE: &str = "/var/lib/condor-watchdog";
/// These last until a reboot, and the scenarios give their jobs the same names.
pub const EXPLANATIONS: &str = "/run/condor-watchdog/explanations";
pub const ACCOUNTS: &str = "/run/condor-watchdog/accounts.json";

pub const WITHOUT: &str = "CONDOR_WATCHDOG_WITHOUT";

pub struct Watchdog(Child);

impl Watchdog {
    pub fn start(settings: &str) -> Result<Self> {
        Self::start_with(settings, &["--verbose"])
    }

    /// As on a kernel that lacks these capabilities or functions, given between commas.
    pub fn start_without(settings: &str, names: &str) -> Result<Self> {
        Self::spawn(Command::new("condor-watchdog").env(WITHOUT, names).arg("run"), settings)
    }

    pub fn start_with(settings: &str, flags: &[&str]) -> Result<Self> {
        Self::spawn(Command::new("condor-watchdog").arg("run").args(flags), settings)
    }

    /// With no settings, it runs with no configuration file at all.
    fn spawn(command: &mut Command, settings: &str) -> Result<Self> {
        if !settings.is_empty() {
            let file = format!("{LOGS}/config.toml");
            fs::write(&file, settings)?;
            command.args(["--config", &file]);
        }
        let log = File::options().create(true).append(true).open(format!("{LOGS}/daemon.log"))?;
        Ok(Self(command.stderr(log).spawn()?))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.pid(), signal)?)
    }

    pub fn has_exited(&mut self) -> Result<bool> {
        Ok(self.0.try_wait()?.is_some())
    }

    pub fn crash(self) -> Result<()> {
        self.end_with(Signal::SIGKILL)
    }

    pub fn end_with(mut self, signal: Signal) -> Result<()> {
        self.signal(signal)?;
        Ok(self.0.wait().map(drop)?)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if self.has_exited().is_ok_and(|has_exited| !has_exited) {
            let _ = self.signal(Signal::SIGCONT);
            let both = format!("condor-watchdog status --json > {LOGS}/status.json || true");
            let _ = (sh(&both), self.signal(Signal::SIGTERM), self.0.wait());
        }
    }
}

/// `null` if the daemon does not answer.
pub fn status() -> Result<Value> {
    let output = Command::new("condor-watchdog").args(["status", "--json"]).output()?;
    Ok(serde_json::from_slice(&output.stdout).unwrap_or_default())
}

pub fn job_status(job: &str) -> Result<Value> {
    let status = status()?;
    let jobs = status["jobs"].as_array().into_iter().flatten();
    // The slot that stages a job's common input has that job's id too.
    let is_staging = |it: &&Value| it["slot"].as_str().is_some_and(|slot| slot.starts_with("data"));
    Ok(jobs.filter(|it| !is_staging(it)).find(|it| it["job"] == job).cloned().unwrap_or_default())
}

pub fn events(kind: &str) -> Result<Vec<Value>> {
    let lines = sh("condor-watchdog events --json")?;
    let events = lines.lines().map(serde_json::from_str::<Value>).collect::<Result<Vec<_>, _>>()?;
    Ok(events.into_iter().filter(|event| event["kind"] == kind).collect())
}

pub fn has_event(kind: &str, phrase: &str) -> Result<bool> {
    Ok(events(kind)?
        .iter()
        .any(|event| event["message"].as_str().is_some_and(|it| it.contains(phrase))))
}

/// Whether `status` fails, and for this cause.
pub fn has_problem(phrase: &str) -> Result<bool> {
    let output = Command::new("condor-watchdog").arg("status").output()?;
    let message = String::from_utf8_lossy(&output.stderr);
    ensure!(!message.contains("is not running: start"), "{message}");
    Ok(!output.status.success() && message.contains(phrase))
}

pub fn verdict_on(job: &str) -> Result<Value> {
    let verdict = events("verdict")?.into_iter().rfind(|verdict| verdict["job"] == job);
    verdict.with_context(|| format!("{job} was killed, but not by a verdict"))
}

/// The running daemon's map in the kernel.
pub fn job_lines() -> Result<HashMap<MapData, u64, JobLines>> {
    by_job("JOB_LINES")
}

/// What its probes have counted of all the jobs' charges and writes.
pub fn job_counts() -> Result<Counts> {
    let mut sum = Counts::ZERO;
    for (_, counts) in by_job::<Counts>("JOB_COUNTS")?.iter().flatten() {
        sum.charged += counts.charged;
        sum.written += counts.written;
    }
    Ok(sum)
}

fn by_job<V: aya::Pod>(name: &str) -> Result<HashMap<MapData, u64, V>> {
    let is_it = |map: &MapInfo| map.name_as_str() == Some(name);
    let id = loaded_maps().flatten().filter(is_it).last().context("the map is not loaded")?.id();
    Ok(Map::HashMap(MapData::from_id(id)?).try_into()?)
}
