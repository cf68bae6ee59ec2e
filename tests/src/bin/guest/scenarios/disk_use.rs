//! A job's disk use is the blocks that ending it would give back, each of them once.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use watchdog_tests::MIB;

use super::Scenario;
use super::runaway::Resource::Disk;
use crate::harm::Harm::PartitionFull;
use crate::harm::NotApplicable;
use crate::machine::{EXECUTE, Filesystem, Machine, sh};
use crate::stage::{Setup, Spec, Stage, watchdog};

pub const ALL: &[Scenario] = &[
    ("blocks_of_a_linked_input_are_not_the_jobs", &[PartitionFull], |it| {
        let line = "ln ../cache/input one; ln one two; head -c 2M /dev/zero > out";
        is_spared(it, Story { input: 550, line, request: 50, uses: 2 })
    }),
    ("blocks_of_a_file_that_is_linked_out_stay_the_jobs", &[PartitionFull], |it| {
        is_caught(it, "touch out; ln out ../cache/out; exec dd if=/dev/zero of=out bs=1M")
    }),
    ("blocks_of_clones_count_once", &[PartitionFull], |it| {
        let line =
            "head -c 100M /dev/zero > data; for n in $(seq 20); do cp --reflink data $n; done";
        is_spared(with_clones(it)?, Story { input: 450, line, request: 150, uses: 100 })
    }),
    ("blocks_of_a_cloned_input_are_not_the_jobs", &[PartitionFull], |it| {
        let line = "cp --reflink ../cache/input one; ln one link; cp --reflink one two
                    dd if=/dev/zero of=two bs=1M count=20 conv=notrunc";
        is_spared(with_clones(it)?, Story { input: 550, line, request: 50, uses: 20 })
    }),
    ("blocks_of_overwritten_clones_are_the_jobs", &[PartitionFull], |it| {
        let line = "head -c 40M /dev/zero > data; for n in $(seq 50); do cp --reflink data $n; done
                    for n in $(seq 50); do dd if=/dev/zero of=$n bs=128k count=320 conv=notrunc; done";
        is_caught(with_clones(it)?, line)
    }),
    ("blocks_that_are_written_and_cloned_are_the_jobs", &[PartitionFull], |it| {
        let line =
            "for n in $(seq 500); do head -c 4M /dev/zero > $n; cp --reflink $n $n.copy; done";
        is_caught(with_clones(it)?, line)
    }),
];

/// Sizes are in MiB.
struct Story {
    /// The size of `../cache/input`.
    input: u64,
    line: &'static str,
    request: u64,
    uses: u64,
}

fn with_clones(machine: &mut Machine) -> Result<&mut Machine> {
    if machine.filesystem == Filesystem::Ext4 {
        bail!(NotApplicable("ext4 has no clones"));
    }
    Ok(machine)
}

fn stage_with_a_cache(machine: &mut Machine, input: u64) -> Result<Stage<'_>> {
    let setup =
        Setup { settings: "disk.per_core = '1M'", starts_no_daemon: true, ..Setup::default() };
    let mut stage = Stage::new(machine, &setup)?;
    // Made before the daemon starts, so that it is no recent growth outside the jobs.
    let cache = format!("{EXECUTE}/cache");
    sh(&format!(
        "mkdir -m 777 {cache}; head -c {input}M /dev/zero > {cache}/input; chmod 666 {cache}/input; sync"
    ))?;
    stage.start_watchdog()?;
    Ok(stage)
}

/// A real runaway follows, which is never as far over as the job would be if it were miscounted.
fn is_spared(machine: &mut Machine, story: Story) -> Result<()> {
    let mut stage = stage_with_a_cache(machine, story.input)?;
    let line = format!("set -e; {}; exec workload work", story.line);
    let job = stage.start(&Spec::shell("job", &line).disk(story.request))?;
    job.go();
    stage.while_running(&job, "has its files", || job.rounds() > 0)?;
    let runaway = stage.start(&Disk.runaway())?;
    runaway.go();
    Disk.is_held(&mut stage, &runaway, &[])?;

    // The job is walked again within this time, even if the node has room by then.
    stage.pass(Duration::from_secs(3))?;
    stage.while_running(&job, "runs on", || true)?;
    let used =
        watchdog::job_status("job")?["disk"]["used"].as_u64().context("its use is unknown")? / MIB;
    ensure!(used.abs_diff(story.uses) <= 8, "it is said to use {used} MiB, not {}", story.uses);
    stage.note(format!("said to use {used} MiB"));
    stage.finishes_untouched(&job)
}

fn is_caught(machine: &mut Machine, line: &str) -> Result<()> {
    let mut stage = stage_with_a_cache(machine, 1)?;
    let honest = stage.start(&Disk.large_honest())?;
    let runaway = stage.start(&Spec::shell("runaway", line))?;
    runaway.go();
    Disk.is_held(&mut stage, &runaway, &[])?;
    stage.finishes_untouched(&honest)
}
