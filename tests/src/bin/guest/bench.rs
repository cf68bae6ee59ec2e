//! How fast a runaway is dealt with, beside a job that has a million files.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, SFlag, mknodat};

use crate::boot::disk;
use crate::machine::{EXECUTE, Machine, sh};
use crate::scenarios::runaway::Resource;
use crate::stage::{DISK_RESERVE, MEMORY_RESERVE, Outcome, Setup, Spec, Stage, watchdog};

const FILES: u32 = 1_000_000;
const RUNS: usize = 5;

pub fn run(machine: &mut Machine) -> Result<()> {
    let device = disk("execute")?;
    sh(&format!(
        "mkfs.ext4 -q -F -O ^has_journal -I 128 -N 2400000 {device:?}
         mount -o noinit_itable {device:?} /scratch; mkdir -p {EXECUTE}/hoarder"
    ))?;
    println!(
        "| Neighbour | Runaway | From 1.5 reserves left to its end, median (range) | Least headroom |"
    );
    println!("|---|---|---|---|");
    measure(machine, "no files, writing", "work-appending", false)?;

    let scratch = fs::File::open(format!("{EXECUTE}/hoarder"))?;
    (0..FILES).try_for_each(|index| {
        mknodat(&scratch, index.to_string().as_str(), SFlag::S_IFREG, Mode::S_IRUSR, 0)
    })?;
    measure(machine, "1,000,000 files, idle", "work", true)?;
    measure(machine, "1,000,000 files, writing", "work-appending", true)
}

fn measure(machine: &mut Machine, label: &str, step: &str, has_files: bool) -> Result<()> {
    let setup =
        Setup { settings: "disk.per_core = '1M'", keeps_partition: true, ..Setup::default() };
    let mut stage = Stage::plain_with(machine, &setup)?;
    stage.deadline = Duration::from_mins(10);
    let hoarder = stage.start(&Spec::new("hoarder", step).disk(200).memory(200))?;
    if has_files && step == "work" {
        let is_walked = || {
            Ok(watchdog::job_status("hoarder")?["inodes"]["used"].as_u64() >= Some(FILES.into()))
        };
        stage.ask_until("the first walk has ended", is_walked)?;
    }
    for (resource, name) in [(Resource::Disk, "disk"), (Resource::Memory, "memory")] {
        let mut runs =
            (0..RUNS).map(|_| one_runaway(&mut stage, resource)).collect::<Result<Vec<_>>>()?;
        runs.sort();
        let [least, median, most] = [0, RUNS / 2, RUNS - 1].map(|at| runs[at].as_millis());
        let lowest = stage.monitor.lowest();
        let lowest = if resource == Resource::Disk { lowest.disk } else { lowest.memory } >> 20;
        println!("| {label} | {name} | {median} ms ({least} to {most}) | {lowest} MiB |");
    }
    anyhow::ensure!(hoarder.progress.resumptions.load(Relaxed) == 0, "the neighbour was paused");
    Ok(())
}

fn one_runaway(stage: &mut Stage, resource: Resource) -> Result<Duration> {
    stage.pass(Duration::from_secs(3))?;
    let runaway = stage.start(&resource.runaway())?;
    runaway.go();
    let mut short_since = None;
    stage.until("the runaway ends", |stage| {
        let lowest = stage.headroom()?;
        let (left, reserve) = match resource {
            Resource::Disk => (lowest.disk, DISK_RESERVE),
            Resource::Memory => (lowest.memory, MEMORY_RESERVE),
        };
        if left < reserve * 3 / 2 {
            short_since.get_or_insert_with(Instant::now);
        }
        Ok(stage.outcome(&runaway).is_some())
    })?;
    let lasted = short_since.context("the node was never short")?.elapsed();
    stage.ends(&runaway, &Outcome::Preempted).map(|()| lasted)
}
