//! A held call counts against its job only for what it would really add.

use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;
use watchdog_tests::MIB;

use super::Scenario;
use super::runaway::canary_is_caught;
use crate::harm::Harm::{CanaryNotCaught, PartitionFull};
use crate::machine::{EXECUTE, Machine, sh};
use crate::stage::{Outcome, Spec, Stage};

const RANKS: usize = 4;
/// XFS refuses this unless it has that much free, even if the file has it all.
const ALLOCATE: &str = "fallocate -l 300M shared";
const SETTINGS: &str = "max_pause = '5s'\ndisk.job_limit = '1.2x'";

pub const ALL: &[Scenario] = &[
    ("gate_counts_a_shared_range_once", &[PartitionFull], |it| {
        ranks_complete(it, ALLOCATE, "true")
    }),
    ("gate_counts_a_range_that_is_filled_meanwhile_once", &[PartitionFull], |it| {
        ranks_complete(it, ALLOCATE, ALLOCATE)
    }),
    ("gate_counts_writes_to_one_range_once", &[PartitionFull], |it| {
        ranks_complete(it, "workload pwrite-at-once:300", "true")
    }),
    ("gate_counts_nothing_that_the_file_has", &[CanaryNotCaught], reuses_its_space),
];

/// The daemon is stopped until every rank is held, and there is room for the file. `meanwhile`
/// stands for a rank that got through.
fn ranks_complete(machine: &mut Machine, call: &str, meanwhile: &str) -> Result<()> {
    let mut stage = Stage::plain(machine, SETTINGS)?;
    sh(&format!("fallocate -l {} /scratch/ballast", stage.headroom()?.disk - 200 * MIB))?;
    // The deleted file leaves the counts too high to clear the job, so that a walk decides.
    let line = format!(
        "fallocate -l 100M deleted; rm deleted; seq {RANKS} | xargs -P {RANKS} -I RANK {call}"
    );
    let job = stage.start(&Spec::shell("job", &line).disk(320))?;
    stage.pass(Duration::from_secs(2))?;
    stage.signal_watchdog(Signal::SIGSTOP)?;
    job.go();
    let program = format!("comm={}", call.split(' ').next().unwrap_or_default());
    stage.until("every rank is held", |stage| {
        let signals = stage.monitor.stop_signals()?;
        Ok(signals.iter().filter(|signal| signal.contains(&program)).count() == RANKS)
    })?;
    sh(&format!("rm /scratch/ballast; sync; sleep 1; cd {EXECUTE}/job; {meanwhile}"))?;
    stage.signal_watchdog(Signal::SIGCONT)?;
    stage.ends(&job, &Outcome::Completed)
}

/// On XFS the probes cannot see what a file has, so there the gate holds each call but the first.
fn reuses_its_space(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, SETTINGS)?;
    let line = "fallocate -l 300M grown; fallocate -l 320M grown";
    let grows = stage.start(&Spec::shell("grows", line).disk(320))?;
    grows.go();
    stage.ends(&grows, &Outcome::Completed)?;
    let line = "fallocate -l 90M at-once; workload overwrite-at-once";
    let fills = stage.start(&Spec::shell("fills", line).disk(90))?;
    fills.go();
    stage.ends(&fills, &Outcome::Completed)?;
    canary_is_caught(&mut stage)
}
