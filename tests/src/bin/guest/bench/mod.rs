//! The benchmarks. Each prints its section of docs/performance.md.

mod busy;
mod churn;
mod cost;
mod crowd;
mod files;
mod latency;
mod lending;
mod near_limit;
mod overshoot;
mod pauses;
mod race;
mod scale;
mod stand_in;
mod startd;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use nix::time::clock_getcpuclockid;
use procfs::process::Process;

use crate::machine::Machine;
use crate::stage::watchdog::Watchdog;
use crate::stage::{Setup, Stage};

#[derive(Clone, Copy, ValueEnum)]
pub enum Benchmark {
    Cost,
    CostElLike,
    Scale,
    Busy,
    Churn,
    Startd,
    Pauses,
    NearLimit,
    Overshoot,
    Latency,
    Files,
    Race,
    Lending,
}

pub fn run(machine: &mut Machine, benchmark: Benchmark) -> Result<()> {
    match benchmark {
        Benchmark::Cost => cost::run(machine, false),
        Benchmark::CostElLike => cost::run(machine, true),
        Benchmark::Busy => busy::run(machine),
        Benchmark::Latency => latency::run(machine),
        Benchmark::Scale => scale::run(machine),
        Benchmark::Churn => churn::run(machine),
        Benchmark::Startd => startd::run(machine),
        Benchmark::Pauses => pauses::run(machine),
        Benchmark::NearLimit => near_limit::run(machine),
        Benchmark::Overshoot => overshoot::run(machine),
        Benchmark::Files => files::run(machine),
        Benchmark::Race => race::run(machine),
        Benchmark::Lending => lending::run(machine),
    }
}

fn unguarded<'a>(machine: &'a mut Machine, settings: &str) -> Result<Stage<'a>> {
    Stage::new(machine, &Setup { settings, starts_no_daemon: true, ..Setup::default() })
}

/// Without the debug log that the scenarios keep, which costs time.
fn guard(stage: &mut Stage) -> Result<()> {
    stage.watchdog = Some(Watchdog::start_with(&stage.settings, &[])?);
    stage.until_guarding()
}

fn resident_mib(stage: &Stage) -> Result<f64> {
    let daemon = stage.watchdog.as_ref().context("there is no daemon")?;
    let kib = Process::new(daemon.pid().as_raw())?.status()?.vmrss;
    Ok(kib.context("no resident size")? as f64 / 1024.0)
}

/// Of all its threads, ended ones too. Zero if there is no daemon.
fn daemon_time(stage: &Stage) -> Result<Duration> {
    let Some(daemon) = &stage.watchdog else { return Ok(Duration::ZERO) };
    Ok(clock_getcpuclockid(daemon.pid())?.now()?.into())
}

struct Spread {
    least: f64,
    median: f64,
    most: f64,
}

impl Spread {
    fn of(runs: impl IntoIterator<Item = f64>) -> Self {
        let mut runs: Vec<_> = runs.into_iter().collect();
        runs.sort_by(f64::total_cmp);
        Self { least: runs[0], median: runs[runs.len() / 2], most: runs[runs.len() - 1] }
    }

    fn show(&self, decimals: usize, unit: &str) -> String {
        let Self { least, median, most } = self;
        format!("{median:.decimals$}{unit} ({least:.decimals$} to {most:.decimals$})")
    }
}

fn print_heading(columns: &[&str]) {
    println!("| {} |\n{}|", columns.join(" | "), "|---".repeat(columns.len()));
}

fn against(figure: f64, target: f64, unit: &str) -> String {
    format!("{target}{unit}: {}", if figure <= target { "met" } else { "**missed**" })
}
