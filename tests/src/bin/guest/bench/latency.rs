//! How soon a job that passes its request is gone: by `job_limit`, or by HTCondor's polling.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::overshoot::pool;
use super::{Spread, against, print_heading};
use crate::machine::Machine;
use crate::stage::{Outcome, Spec, Stage};

const RUNS: u32 = 9;
const LIMITS: &str = "memory.job_limit = '1x'\ndisk.job_limit = '1x'";
/// Each waits just below its request of 128 MiB, and then takes little more, so that freeing it all
/// takes as long under either guard.
const RUNAWAYS: [(&str, &str); 2] = [
    ("Memory", "hold-small:120 wait hold-small:32 work"),
    ("Disk", "append:116 wait append:36 work"),
];

pub fn run(machine: &mut Machine) -> Result<()> {
    let (watchdog, polling) = (measure(machine, Some(LIMITS))?, measure(machine, None)?);
    print_heading(&[
        "Resource",
        "The watchdog",
        "HTCondor, polling every second",
        "Later by",
        "Target",
    ]);
    for (((name, _), watchdog), polling) in RUNAWAYS.iter().zip(watchdog).zip(polling) {
        let later = watchdog.median - polling.median;
        let (watchdog, polling) = (watchdog.show(2, " s"), polling.show(2, " s"));
        println!(
            "| {name} | {watchdog} | {polling} | {later:.2} s | {} |",
            against(later, 0.5, " s")
        );
    }
    Ok(())
}

fn measure(machine: &mut Machine, limits: Option<&str>) -> Result<Vec<Spread>> {
    let mut stage = pool(machine, limits)?;
    let runs = |(_, steps): &(_, &str)| {
        let runs = (0..RUNS).map(|run| seconds_until_empty(&mut stage, steps, run));
        runs.collect::<Result<Vec<_>>>().map(Spread::of)
    };
    RUNAWAYS.iter().map(runs).collect()
}

fn seconds_until_empty(stage: &mut Stage, steps: &str, run: u32) -> Result<f64> {
    let name = format!("runaway{}", stage.jobs.len());
    let job = stage.start(&Spec::new(&name, steps).memory(128).disk(128))?;
    let events = job.cgroup()?.join("cgroup.events");
    // The runs meet the polls at every point of their second.
    stage.pass(Duration::from_secs(2) + Duration::from_secs(1) * run / RUNS)?;
    ensure!(stage.outcome(&job).is_none() && events.exists(), "it was ended within its request");
    let start = Instant::now();
    job.go();
    stage.until("its cgroup is empty", |_| {
        Ok(!fs::read_to_string(&events).is_ok_and(|it| it.contains("populated 1")))
    })?;
    let seconds = start.elapsed().as_secs_f64();
    stage.ends(&job, &Outcome::Preempted).map(|()| seconds)
}
