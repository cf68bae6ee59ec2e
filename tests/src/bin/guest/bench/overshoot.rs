//! How far a job at full speed gets past a limit: the watchdog's, or that of HTCondor's polling.

use std::fs;

use anyhow::Result;
use procfs::process::Process;
use watchdog_tests::MIB;

use super::race::contenders::POLLING;
use super::{Spread, against, guard, print_heading};
use crate::machine::Machine;
use crate::stage::{Job, Kind, Outcome, Promises, Setup, Spec, Stage};

const RUNS: usize = 3;
const LIMIT_MIB: u64 = 128;
const LIMITS: &str = "memory.job_limit = '128M'\ndisk.job_limit = '128M'";

struct Runaway {
    name: &'static str,
    /// Each stops short of exhausting the guest, so a figure for polling may be a lower bound.
    steps: &'static str,
    bytes_used: fn(&Job) -> Option<u64>,
}

const RUNAWAYS: [Runaway; 2] = [
    Runaway {
        name: "Memory",
        steps: "wait hold-small:1400 work",
        bytes_used: |job| Some(Process::new(job.pid()).ok()?.status().ok()?.rssanon? << 10),
    },
    Runaway {
        name: "Disk",
        steps: "wait append:850 work",
        bytes_used: |job| {
            Some(fs::metadata(format!("/proc/{}/cwd/output.log", job.pid())).ok()?.len())
        },
    },
];

pub fn run(machine: &mut Machine) -> Result<()> {
    let (watchdog, polling) = (measure(machine, Some(LIMITS))?, measure(machine, None)?);
    print_heading(&["Resource", "The watchdog", "Target", "HTCondor, polling every second"]);
    for ((runaway, watchdog), polling) in RUNAWAYS.iter().zip(watchdog).zip(polling) {
        let target = against(watchdog.most, (polling.least / 10.0).floor().min(4.0), " MiB");
        let (watchdog, polling) = (watchdog.show(1, " MiB"), polling.show(0, " MiB"));
        println!("| {} | {watchdog} | {target} | {polling} |", runaway.name);
    }
    Ok(())
}

/// The watchdog guards it with these limits, or else HTCondor's polling does.
pub fn pool<'a>(machine: &'a mut Machine, limits: Option<&str>) -> Result<Stage<'a>> {
    let is_guarded = limits.is_some();
    let setup = Setup {
        kind: Kind::Condor,
        settings: limits.unwrap_or_default(),
        pool_settings: if is_guarded { "" } else { POLLING },
        starts_no_daemon: true,
        ..Setup::default()
    };
    let mut stage = Stage::new(machine, &setup)?;
    if is_guarded {
        guard(&mut stage)?;
    } else {
        stage.promises = Promises::NONE;
    }
    Ok(stage)
}

fn measure(machine: &mut Machine, limits: Option<&str>) -> Result<Vec<Spread>> {
    let mut stage = pool(machine, limits)?;
    let runs = |runaway| {
        let runs = (0..RUNS).map(|_| mib_past_the_limit(&mut stage, runaway));
        runs.collect::<Result<Vec<_>>>().map(Spread::of)
    };
    RUNAWAYS.iter().map(runs).collect()
}

fn mib_past_the_limit(stage: &mut Stage, runaway: &Runaway) -> Result<f64> {
    let name = format!("runaway{}", stage.jobs.len());
    let job = stage.start(&Spec::new(&name, runaway.steps).memory(LIMIT_MIB).disk(LIMIT_MIB))?;
    job.go();
    let mut most = 0;
    stage.until("the job is held", |stage| {
        most = most.max((runaway.bytes_used)(&job).unwrap_or(0));
        Ok(stage.outcome(&job).is_some())
    })?;
    stage.ends(&job, &Outcome::Preempted)?;
    Ok(most as f64 / MIB as f64 - LIMIT_MIB as f64)
}
