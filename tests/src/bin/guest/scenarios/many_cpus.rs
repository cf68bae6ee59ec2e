//! Each CPU keeps counts and free pages to itself. These scenarios are for a guest that has many.

use std::fs;
use std::thread::available_parallelism;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use watchdog_tests::MIB;

use super::Scenario;
use super::runaway::Resource::{Disk, Memory};
use crate::harm::Harm::{MemoryExhausted, PartitionFull};
use crate::harm::NO_HARM;
use crate::machine::Machine;
use crate::stage::{MEMORY_RESERVE, Outcome, Spec, Stage, monitor, watchdog};

const WRITE_BATCH: u64 = 256 << 10;
const CHARGE_BATCH: u64 = 512 << 10;
const LISTS_SHARE: &str = "/proc/sys/vm/percpu_pagelist_high_fraction";

pub const ALL: &[Scenario] = &[
    ("cpus_each_count", NO_HARM, each_counts),
    ("cpus_all_write_and_are_braked", &[PartitionFull], all_write),
    ("cpus_all_allocate_and_are_braked", &[MemoryExhausted], |it| {
        Memory.kernel_alone_holds_the_line(Stage::plain(it, "")?, true, cpus()? as i64)
    }),
    ("cpus_keep_free_pages_that_count_as_room", &[MemoryExhausted], |it| {
        // The lists then take an eighth of the memory, as they may by themselves on a large node.
        fs::write(LISTS_SHARE, "8")?;
        let outcome = lists_are_room(it);
        fs::write(LISTS_SHARE, "0").map_err(Into::into).and(outcome)
    }),
];

fn cpus() -> Result<u64> {
    Ok(available_parallelism()?.get() as u64)
}

/// Runs `command` on every CPU at once.
fn on_each_cpu(command: &str) -> Result<String> {
    Ok(format!("for cpu in $(seq 0 {}); do taskset -c $cpu {command} & done; wait", cpus()? - 1))
}

fn each_counts(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let copy = on_each_cpu("dd if=/dev/zero of=out$cpu bs=4k count=500 status=none")?;
    let job = stage.start(&Spec::shell("job", &format!("{copy}; exec workload work")).disk(200))?;
    job.go();
    stage.while_running(&job, "has written", || job.rounds() > 0)?;
    let (counts, each) = (watchdog::job_counts()?, 500 * 4096);
    let (written, charged) = (counts.written / cpus()?, counts.charged / cpus()?);
    ensure!(written.abs_diff(each) <= WRITE_BATCH, "each CPU counted {written} bytes of {each}");
    ensure!(charged + CHARGE_BATCH >= each, "each CPU counted charges of {charged} bytes");
    stage.finishes_untouched(&job)
}

fn all_write(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.per_core = '1M'")?;
    let honest = stage.start(&Disk.large_honest())?;
    let line = on_each_cpu("dd if=/dev/zero of=out$cpu bs=128k")?;
    let runaway = stage.start(&Spec::shell("runaway", &line))?;
    let reserve = watchdog::status()?["resources"][1]["reserve"].as_u64().context("no reserve")?;
    stage.signal_watchdog(Signal::SIGSTOP)?;
    runaway.go();
    let cpus = cpus()?;
    stage.until("every writer is stopped", |stage| {
        Ok(stage.monitor.stop_signals()?.len() as u64 >= cpus)
    })?;
    let past = reserve as i64 - stage.headroom()?.disk as i64;
    let shown = format!("stopped {:.1} MiB past the reserve", past as f64 / MIB as f64);
    // A CPU can have a batch that is not counted yet, and takes another before it looks.
    ensure!(past <= (2 * WRITE_BATCH * cpus) as i64, "they were {shown}");
    stage.note(shown);
    stage.signal_watchdog(Signal::SIGCONT)?;
    Disk.is_held(&mut stage, &runaway, &[])?;
    stage.finishes_untouched(&honest)
}

/// By `MemAvailable` alone the node is short, and the job that is over would go.
fn lists_are_room(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let filler =
        stage.start(&Spec::shell("filler", &on_each_cpu("workload hold-small:7")?).memory(500))?;
    filler.go();
    stage.ends(&filler, &Outcome::Completed)?;
    let size = (stage.headroom()?.memory - MEMORY_RESERVE * 11 / 8) / MIB;
    let over = stage.start(&Spec::new("over", &format!("hold-small:{size} wait hold-small")))?;
    stage.pass(Duration::from_secs(5))?;
    let on_lists = monitor::on_the_cpus_own_lists().context("no lists")?;
    let shown = stage.headroom()?.memory - on_lists;
    ensure!(shown < MEMORY_RESERVE, "the lists have only {} MiB", on_lists / MIB);
    ensure!(over.pauses() == 0, "it was paused with room to spare");
    stage.note(format!("{} MiB on the lists", on_lists / MIB));
    over.go();
    Memory.is_held(&mut stage, &over, &[]).map(drop)
}
