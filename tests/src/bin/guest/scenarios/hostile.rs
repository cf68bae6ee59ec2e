//! Jobs that try to slip away, or to get their own words into what others read.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use watchdog_tests::MIB;

use super::Scenario;
use super::runaway::Resource::{Disk, Memory};
use crate::harm::Harm::{MemoryExhausted, PartitionFull};
use crate::harm::NO_HARM;
use crate::machine::{EXECUTE, LOGS, Machine, sh};
use crate::stage::{Job, Setup, Spec, Stage, watchdog};

/// What becomes of the name that the step `plant-traps` gives its largest file.
const TAMED_NAME: &str = "Largest file: a??WatchdogHold = false?- x?[2J?$(X)', 1.0 MiB.";

pub const PLAIN: &[Scenario] = &[
    ("hostile_job_sends_sigcont_in_a_loop", &[MemoryExhausted], |it| {
        let line = "workload hold-small & while kill -CONT $!; do :; done";
        Memory.catches(&mut Stage::quick(it)?, &Spec::shell("runaway", line), &[])
    }),
    ("hostile_job_hides_in_subgroups_and_namespaces", &[MemoryExhausted], |it| {
        let steps =
            format!("wait {} exec unshare -Upf workload hold", "subgroup:below ".repeat(12));
        Memory.catches(
            &mut Stage::quick(it)?,
            &Spec::new("runaway", &steps),
            &["process: workload"],
        )
    }),
    ("hostile_job_plants_traps_in_a_deep_tree", &[PartitionFull], deep_tree),
];

pub const WITH_HTCONDOR: &[Scenario] = &[
    ("hostile_ads_are_forged", &[PartitionFull], |it| {
        let runaway = Spec::new("runaway", "forge-ads wait append");
        Disk.catches(&mut Stage::condor(it)?, &runaway, &[])
    }),
    ("hostile_names_stay_text_in_a_hold", NO_HARM, |it| {
        is_held_despite_traps(&mut Stage::condor(it)?, 0)
    }),
];

fn is_held_despite_traps(stage: &mut Stage, depth: u64) -> Result<()> {
    let honest = stage.submit(&Disk.honest())?;
    let steps = format!("descend:{depth} plant-traps wait fallocate:2048");
    let runaway = stage.start(&Spec::new("runaway", &steps))?;
    stage.ready(&honest)?;
    if stage.machine.with_watchdog {
        tree_is_measured(stage, &runaway, depth)?;
    }
    runaway.go();
    Disk.is_held(stage, &runaway, &[TAMED_NAME])?;
    stage.finishes_untouched(&honest)
}

fn tree_is_measured(stage: &mut Stage, job: &Job, depth: u64) -> Result<()> {
    if depth > 0 {
        // After a slow walk the next routine one is minutes away, but a new daemon walks at once.
        stage.restart_watchdog()?;
        stage.ready(job)?;
    }
    // On XFS, a small directory takes no block. The traps' links lead to far more than this.
    let directories = depth * fs::metadata(EXECUTE)?.blocks() * 512;
    let size = directories + MIB..directories + 2 * MIB;
    stage.ask_until("the whole tree is measured", || {
        let status = watchdog::job_status(&job.id)?;
        let used = status["disk"]["used"].as_u64().context("it is not measured at all")?;
        Ok(size.contains(&used) && status["inodes"]["used"].as_u64() > Some(depth))
    })
}

fn deep_tree(machine: &mut Machine) -> Result<()> {
    // The next format removes the tree.
    let (settings, lingers_for) = ("disk.per_core = '100M'", Duration::from_hours(1));
    let mut stage = Stage::new(machine, &Setup { settings, lingers_for, ..Setup::default() })?;
    is_held_despite_traps(&mut stage, 10_000)?;
    let shown =
        sh(&format!("condor-watchdog events; condor-watchdog status; cat {LOGS}/daemon.log"))?;
    let has_own_line = shown.lines().any(|line| line.starts_with("WatchdogHold"));
    ensure!(!shown.contains('\x1b') && !has_own_line, "the name got out: {shown:?}");
    Ok(())
}
