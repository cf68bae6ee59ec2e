//! How fast a runaway is dealt with, beside a job that has a million files.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, SFlag, mknodat};

use super::{Spread, print_heading};
use crate::boot::disk;
use crate::machine::{EXECUTE, Machine, sh};
use crate::stage::{Outcome, Setup, Spec, Stage, watchdog};

const FILES: u32 = 1_000_000;
const RUNS: usize = 5;
/// A victim's space counts as on its way for two seconds after it has gone.
const BETWEEN_RUNS: Duration = Duration::from_millis(2500);

pub fn run(machine: &mut Machine) -> Result<()> {
    let device = disk("execute")?;
    sh(&format!(
        "mkfs.ext4 -q -F -O ^has_journal -I 128 -N 2400000 {device:?}
         mount -o noinit_itable {device:?} /scratch; mkdir -p {EXECUTE}/hoarder"
    ))?;
    print_heading(&[
        "Neighbour",
        "Huge `fallocate`",
        "Huge `MAP_POPULATE`",
        "Free when a writer is caught",
    ]);
    let setup =
        Setup { settings: "disk.per_core = '1M'", keeps_partition: true, ..Setup::default() };
    let hoarder = Spec::new("hoarder", "wait work-appending").disk(200).memory(200);
    {
        let mut stage = Stage::new(machine, &setup)?;
        stage.start(&hoarder)?.go();
        measure(&mut stage, "One file, writing")?;
    }

    let scratch = fs::File::open(format!("{EXECUTE}/hoarder"))?;
    (0..FILES).try_for_each(|index| {
        mknodat(&scratch, index.to_string().as_str(), SFlag::S_IFREG, Mode::S_IRUSR, 0)
    })?;
    let mut stage = Stage::new(machine, &setup)?;
    stage.deadline = Duration::from_mins(15);
    let hoarder = stage.start(&hoarder)?;
    measure(&mut stage, "1,000,000 files, in their first walk")?;
    let is_walked = || {
        std::thread::sleep(Duration::from_secs(2));
        Ok(watchdog::job_status("hoarder")?["inodes"]["used"].as_u64() >= Some(FILES.into()))
    };
    stage.ask_until("the first walk has ended", is_walked)?;
    measure(&mut stage, "1,000,000 files, idle")?;
    hoarder.go();
    measure(&mut stage, "1,000,000 files, writing")?;
    anyhow::ensure!(hoarder.pauses() == 0, "the neighbour was paused");
    Ok(())
}

fn measure(stage: &mut Stage, neighbour: &str) -> Result<()> {
    let mut timed = |step| {
        let runs = (0..RUNS).map(|_| time_to_end(stage, step)).collect::<Result<Vec<_>>>()?;
        anyhow::Ok(Spread::of(runs.iter().map(|run| run.as_millis() as f64)).show(0, " ms"))
    };
    let (disk, memory) = (timed("fallocate:4096")?, timed("populate:4096")?);
    time_to_end(stage, "append")?;
    let free = watchdog::verdict_on("runaway")?["headroom"].as_u64().context("no headroom")?;
    println!("| {neighbour} | {disk} | {memory} | {} MiB |", free >> 20);
    Ok(())
}

fn time_to_end(stage: &mut Stage, step: &str) -> Result<Duration> {
    stage.pass(BETWEEN_RUNS)?;
    let runaway = stage.start(&Spec::new("runaway", &format!("wait {step}")))?;
    let start = Instant::now();
    runaway.go();
    stage.ends(&runaway, &Outcome::Preempted).map(|()| start.elapsed())
}
