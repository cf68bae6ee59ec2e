//! A leak is named well ahead, and honest growth is not.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use watchdog_tests::MIB;

use crate::machine::{Machine, sh};
use crate::scenarios::health::{self, scrape};
use crate::scenarios::runaway::Resource::{Disk, Memory};
use crate::scenarios::runaway::canary_is_caught;
use crate::stage::condor::slot_ads;
use crate::stage::{DISK_RESERVE, Job, MEMORY_RESERVE, Spec, Stage, watchdog};

const LEAD: Duration = Duration::from_secs(60);
const TOLERANCE: f64 = 0.25;

/// Returns when the warning came, and how many seconds it forecast.
fn is_named(stage: &mut Stage, leak: &Job) -> Result<(Instant, f64)> {
    leak.go();
    stage.deadline = Duration::from_secs(150);
    // Reading the file costs the emulated guest far less than asking the daemon.
    let journal = format!("{}/events.jsonl", watchdog::STATE);
    stage.while_running(leak, "is named", || {
        std::fs::read_to_string(&journal).is_ok_and(|it| it.contains("\"warning\""))
    })?;
    let (at, warning) = (Instant::now(), watchdog::events("warning")?.remove(0));
    ensure!(warning["job"] == *leak.id, "the warning is {warning}");
    Ok((at, warning["seconds_to_reserve"].as_f64().context("no forecast")?))
}

fn comes_true(stage: &mut Stage, leak: &Job, (at, forecast): (Instant, f64)) -> Result<()> {
    stage.until("the leak is stopped", |stage| {
        Ok(leak.is_frozen() || stage.outcome(leak).is_some())
    })?;
    let lead = at.elapsed().as_secs_f64();
    let figures = format!("named {lead:.0} s ahead, with a forecast of {forecast} s");
    ensure!(at.elapsed() >= LEAD && (forecast / lead - 1.0).abs() <= TOLERANCE, "{figures}");
    stage.note(figures);
    Ok(())
}

pub fn memory_leak(machine: &mut Machine) -> Result<()> {
    let settings = format!("metrics.listen = '{}'", health::ADDRESS);
    let mut stage = Stage::condor_with(machine, "", &settings)?;
    let size = (stage.headroom()?.memory - MEMORY_RESERVE) / MIB - 680;
    let honest = stage.submit(&Spec::new("honest", &format!("hold:{size} work")).memory(size))?;
    let leak = stage.start(&Spec::new("leak", "hold:150 wait slowly:5:4096:hold-small"))?;
    stage.ready(&honest)?;
    let warning = is_named(&mut stage, &leak)?;

    let page = scrape()?;
    let forecast = health::value(&page, r#"time_to_reserve_seconds{path="",resource="memory"}"#);
    let is_close = |it: u64| (it as f64 / warning.1 - 1.0).abs() <= TOLERANCE;
    ensure!(forecast.is_some_and(is_close), "the metric says {forecast:?}, not {}", warning.1);
    stage.ask_until("admission closes", || Ok(slot_ads("WatchdogPressure")?.contains("true")))?;
    let next = stage.submit(&Spec::new("next", "work"))?;
    comes_true(&mut stage, &leak, warning)?;
    ensure!(next.pid() == 0, "a job started on a node that was about to be short");
    Memory.is_held(&mut stage, &leak, &[])?;
    stage.finishes_untouched(&next)?;
    stage.finishes_untouched(&honest)
}

pub fn disk_leak(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.per_core = '1M'")?;
    let head_start = (stage.headroom()?.disk - DISK_RESERVE) / MIB - 300;
    let steps = format!("fallocate:{head_start} wait slowly:3:4096:append");
    let leak = stage.start(&Spec::new("leak", &steps))?;
    let warning = is_named(&mut stage, &leak)?;
    comes_true(&mut stage, &leak, warning)?;
    Disk.is_held(&mut stage, &leak, &[]).map(drop)
}

/// At their pace, the node would be short in under a minute. One more job is over, but level.
pub fn wave(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let member = |name| Spec::new(name, "wait slowly:10:320:hold-small work").memory(384);
    let mut jobs = vec![stage.submit(&Spec::new("level", "wait hold:200 work"))?];
    for name in ["first", "second", "third"] {
        jobs.push(stage.submit(&member(name))?);
    }
    jobs.iter().try_for_each(|job| stage.ready(job))?;
    jobs.iter().for_each(Job::go);
    stage.pass(Duration::from_secs(24))?;
    let rate = watchdog::job_status(&jobs[1].id)?["memory"]["growth_per_second"].as_u64();
    ensure!(rate.is_some_and(|it| it.abs_diff(10 * MIB) < 3 * MIB), "it grows by {rate:?}");
    ensure!(!sh("condor_status -af WatchdogPressure")?.contains("true"), "the node is closed");
    jobs.iter().try_for_each(|job| stage.finishes_untouched(job))?;
    let warnings = watchdog::events("warning")?;
    ensure!(warnings.is_empty(), "{warnings:?}");
    canary_is_caught(&mut stage)
}
