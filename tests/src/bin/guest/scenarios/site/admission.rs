//! What the machine ad says, when the collector hears of it, and who may start.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use watchdog_tests::MIB;

use super::Reconfigured;
use crate::machine::{Machine, sh};
use crate::scenarios::pausing::leave_free;
use crate::stage::condor::slot_ads;
use crate::stage::{Spec, Stage};

fn at_collector(attributes: &str) -> Result<String> {
    sh(&format!("condor_status -constraint PartitionableSlot -af {attributes}"))
}

fn collector_hears(stage: &mut Stage, state: &str) -> Result<()> {
    stage.ask_until(&format!("the collector has {state}"), || {
        Ok(at_collector("WatchdogHealth WatchdogPressure")? == state)
    })
}

fn has_real_headroom(stage: &mut Stage) -> Result<()> {
    stage.until("the startd has the real headroom", |stage| {
        let ads = slot_ads("WatchdogMemoryHeadroom 'WatchdogDiskHeadroom / 1024'")?;
        let real = stage.headroom()?;
        let is_close = |(shown, real): (&str, u64)| {
            shown.parse::<u64>().is_ok_and(|shown| shown.abs_diff(real / MIB) < 48)
        };
        Ok(ads.split_whitespace().zip([real.memory, real.disk]).all(is_close))
    })
}

pub fn machine_ad(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let _pool = Reconfigured::new(&stage, "UPDATE_INTERVAL = 3600")?;
    stage.deadline = Duration::from_secs(90);
    collector_hears(&mut stage, "guarding false")?;
    // The reconfiguration has updates of its own.
    stage.pass(Duration::from_secs(15))?;
    let updates = at_collector("UpdateSequenceNumber")?;
    leave_free(&stage, 500)?;
    has_real_headroom(&mut stage)?;
    stage.pass(Duration::from_secs(25))?;
    ensure!(at_collector("UpdateSequenceNumber")? == updates, "the collector heard of no news");

    sh("rm /scratch/ballast")?;
    leave_free(&stage, 60)?;
    collector_hears(&mut stage, "guarding true")?;
    stage.signal_watchdog(Signal::SIGSTOP)?;
    collector_hears(&mut stage, "down false")?;
    stage.signal_watchdog(Signal::SIGCONT)?;
    sh("condor-watchdog disarm")?;
    collector_hears(&mut stage, "disarmed false")
}

pub fn requires_headroom(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let _pool = Reconfigured::with_options(&stage, "--lenient --require-headroom", "")?;
    let over = stage.start(&Spec::new("over", "hold:800 work"))?;
    stage.deadline = Duration::from_secs(90);
    has_real_headroom(&mut stage)?;
    let large = stage.submit(&Spec::new("large", "work").memory(1024))?;
    let small = stage.start(&Spec::new("small", "work"))?;
    stage.pass(Duration::from_secs(15))?;
    ensure!(large.pid() == 0, "a job started that is larger than the headroom");

    stage.watchdog.take().context("no daemon")?.crash()?;
    [large, small, over].iter().try_for_each(|job| stage.finishes_untouched(job))
}
