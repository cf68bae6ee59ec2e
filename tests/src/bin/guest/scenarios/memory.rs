//! Memory runaways that must be caught in time.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use watchdog_tests::MIB;

use super::Scenario;
use super::runaway::Resource::Memory;
use crate::boot::disk;
use crate::harm::Harm::{MemoryExhausted, OffenderRanOn};
use crate::machine::{DATA, Machine, sh};
use crate::stage::{MEMORY_RESERVE, Outcome, Spec, Stage};

const STRESS: &str = "exec stress-ng --vm 1 --vm-bytes 1500M --vm-keep --vm-method zero-one --no-oom-adjust --oomable";
const ASKED: &str = "and asked for 1.5 GiB more at once";

pub const ALL: &[Scenario] = &[
    ("memory_small_pages", &[MemoryExhausted], |it| {
        Memory.catches_the_usual_runaway(Stage::plain(it, "")?)
    }),
    ("memory_huge_pages", &[MemoryExhausted], |it| catches(it, "hold", &[])),
    ("memory_eight_threads", &[MemoryExhausted], |it| catches(it, "threads:8:hold", &[])),
    ("memory_eighty_processes", &[MemoryExhausted], eighty_processes),
    ("memory_stress_ng", &[MemoryExhausted], |it| {
        let runaway = Spec::shell("runaway", STRESS);
        Memory.catches(&mut Stage::quick(it)?, &runaway, &["Largest process: stress-ng"])
    }),
    ("memory_huge_call_map_populate", &[MemoryExhausted], |it| {
        catches(it, "populate:1536", &[ASKED])
    }),
    ("memory_huge_call_tmpfs_fallocate", &[MemoryExhausted], |it| {
        catches(it, "shm-fallocate:1536", &[ASKED])
    }),
    ("memory_huge_call_mlock", &[MemoryExhausted], |it| catches(it, "mlock:1536", &[])),
    ("memory_huge_call_read", &[MemoryExhausted], |it| catches(it, "read-into-memory:1536", &[])),
    ("memory_in_tmpfs", &[MemoryExhausted], |it| catches(it, "shm-fill", &[])),
    ("memory_in_memfd", &[MemoryExhausted], |it| catches(it, "memfd-fill", &[])),
    ("memory_slow_leak", &[MemoryExhausted], slow_leak),
    ("memory_twenty_jobs_a_little_over", &[MemoryExhausted], twenty_a_little_over),
    ("memory_with_plenty_of_swap", &[MemoryExhausted], |it| catches(it, "hold-small", &[])),
    ("memory_with_zram", &[MemoryExhausted], |it| {
        let zram = "modprobe zram; echo 2G > /sys/block/zram0/disksize; mkswap /dev/zram0; swapon /dev/zram0";
        with_other_swap(it, zram)
    }),
    ("memory_with_no_swap", &[MemoryExhausted], |it| with_other_swap(it, "true")),
    ("memory_with_a_full_page_cache", &[MemoryExhausted], |it| full_page_cache(it, 60)),
    ("memory_with_a_full_page_cache_and_swappiness_0", &[MemoryExhausted], |it| {
        full_page_cache(it, 0)
    }),
    ("memory_thrashing", &[MemoryExhausted, OffenderRanOn], thrashing),
    ("memory_thrashing_without_psi", &[MemoryExhausted, OffenderRanOn], |it| {
        without_psi(it, thrashing)
    }),
];

fn catches(machine: &mut Machine, step: &str, phrases: &[&str]) -> Result<()> {
    let runaway = Spec::new("runaway", &format!("wait {step} work"));
    Memory.catches(&mut Stage::quick(machine)?, &runaway, phrases)
}

fn eighty_processes(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::quick(machine)?;
    let honest = stage.start(&Memory.honest())?;
    let runaway = stage.start(&Spec::new("runaway", "processes:80:hold"))?;
    let waiting = || runaway.progress.waits_reached.load(std::sync::atomic::Ordering::Relaxed);
    stage.while_running(&runaway, "has all its processes", || waiting() == 80)?;
    runaway.go();
    Memory.is_held(&mut stage, &runaway, &[])?;
    stage.finishes_untouched(&honest)
}

fn slow_leak(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::quick(machine)?;
    let honest = stage.start(&Memory.honest())?;
    let head_start = (stage.headroom()?.memory - MEMORY_RESERVE) / MIB - 100;
    let runaway = stage
        .submit(&Spec::new("runaway", &format!("hold:{head_start} slowly:5:4096:hold-small")))?;
    Memory.is_held(&mut stage, &runaway, &["still growing at"])?;
    stage.finishes_untouched(&honest)
}

fn twenty_a_little_over(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::quick(machine)?;
    let honest = stage.start(&Spec::new("honest", "hold:400 work").memory(500))?;
    // Together they want 100 MiB more than the node has.
    let each = (stage.headroom()?.memory / MIB + 100) / 20;
    let spec = |index| {
        Spec::new(&format!("over{index}"), &format!("wait hold:{each} work")).memory(each * 2 / 3)
    };
    let jobs = (0..20).map(|index| stage.submit(&spec(index))).collect::<Result<Vec<_>>>()?;
    jobs.iter().try_for_each(|job| stage.ready(job))?;
    jobs.iter().for_each(|job| job.go());
    stage.until("each has its memory or is gone", |stage| {
        Ok(jobs.iter().all(|job| job.rounds() > 0 || stage.outcome(job).is_some()))
    })?;
    stage.pass(Duration::from_secs(5))?;

    let (gone, left): (Vec<_>, Vec<_>) =
        jobs.iter().partition(|job| stage.outcome(job) == Some(Outcome::Preempted));
    let needed = (100 + MEMORY_RESERVE / MIB * 3 / 2).div_ceil(each) as usize;
    ensure!(
        (1..=needed + 1).contains(&gone.len()),
        "{} jobs went, where {needed} would do",
        gone.len()
    );
    stage.note(format!("{} of 20 preempted", gone.len()));
    stage.note_lowest_memory();
    left.into_iter().try_for_each(|job| stage.finishes(job))?;
    stage.finishes_untouched(&honest)
}

fn with_other_swap(machine: &mut Machine, set_up: &str) -> Result<()> {
    let turn_off = "for area in $(swapon --noheadings --show=NAME); do swapoff $area; done";
    sh(&format!("{turn_off}; {set_up}"))?;
    let outcome = catches(machine, "hold-small", &[]);
    sh(&format!("{turn_off}; swapon {:?}", disk("swap")?))?;
    outcome
}

fn full_page_cache(machine: &mut Machine, swappiness: u32) -> Result<()> {
    let mut stage = Stage::quick(machine)?;
    fs::write("/proc/sys/vm/swappiness", swappiness.to_string())?;
    stage.promises.no_swap_at_all = swappiness == 0;
    let honest = stage.start(&Memory.honest())?;
    let read = format!(
        "truncate -s 900M {DATA}/cached; while :; do cat {DATA}/cached > /dev/null; touch done; done"
    );
    let reader = stage.start(&Spec::shell("reader", &read))?;
    reader.go();
    stage.while_running(&reader, "has filled the cache", || {
        fs::exists("/scratch/execute/reader/done").unwrap_or(false)
    })?;
    let runaway = stage.start(&Memory.runaway())?;
    runaway.go();
    Memory.is_held(&mut stage, &runaway, &[])?;
    ensure!(stage.outcome(&reader).is_none(), "the reader was harmed");
    stage.note(format!("{} KiB swapped from outside the jobs", stage.monitor.pages_swapped()? * 4));
    stage.finishes_untouched(&honest)
}

/// As on EL, unless it is booted with `psi=1`.
pub fn without_psi(machine: &mut Machine, play: fn(&mut Machine) -> Result<()>) -> Result<()> {
    sh("[ ! -d /proc/pressure ] || mount -t tmpfs none /proc/pressure")?;
    let outcome = play(machine);
    sh("! mountpoint -q /proc/pressure || umount /proc/pressure").and(outcome)
}

fn thrashing(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::quick(machine)?;
    stage.deadline = Duration::from_secs(90);
    sh(&format!("dd if=/dev/zero of={DATA}/table bs=4M count=200 oflag=direct"))?;
    let steps = format!("hold:200 load-mapped-file:{DATA}/table use-mapped-file:{DATA}/table");
    let honest = stage.start(&Spec::new("honest", &steps).memory(1100))?;
    // It leaves the node well above its reserve, but with too little for the mapped file.
    let size = (stage.headroom()?.memory - MEMORY_RESERVE) / MIB - 180;
    let runaway = stage.submit(&Spec::new("runaway", &format!("hold:{size} work")))?;
    let paging = "grep -E 'refault_file|pgmajfault|pgsteal_(k|d)' /proc/vmstat; cat /proc/pressure/memory || true";
    let before = sh(paging)?;
    Memory.is_held(&mut stage, &runaway, &["thrashing"]).with_context(|| {
        format!("paging went from {before} to {}", sh(paging).unwrap_or_default())
    })?;
    stage.finishes_untouched(&honest)
}
