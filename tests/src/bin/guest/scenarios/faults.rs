//! Things go wrong on the node, and the watchdog carries on or lets go.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use watchdog_ebpf::{JobLines, MAX_JOBS};
use watchdog_tests::MIB;

use super::Scenario;
use super::commands::fails;
use super::pausing::waits_at_the_gate;
use super::runaway::Resource::{Disk, Memory};
use super::runaway::canary_is_caught;
use crate::harm::Harm::{MemoryExhausted, PartitionFull};
use crate::harm::NO_HARM;
use crate::machine::{LOGS, Machine, sh};
use crate::stage::watchdog::{self, STATE};
use crate::stage::{PARENT, Spec, Stage};

pub const ALL: &[Scenario] = &[
    ("fault_the_lines_lapse", NO_HARM, lines_lapse),
    ("fault_the_ring_buffer_overflows", &[PartitionFull], ring_overflows),
    ("fault_a_map_is_full", NO_HARM, map_is_full),
    ("fault_cgroups_vanish", &[MemoryExhausted], cgroups_vanish),
    ("fault_the_clock_steps", NO_HARM, clock_steps),
    ("fault_memory_stat_gains_fields", &[MemoryExhausted], stat_gains_fields),
    ("fault_the_journals_partition_is_full", &[PartitionFull], journal_is_full),
];

/// A daemon that hangs with nobody to restart it stops no more jobs.
fn lines_lapse(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.job_limit = '10M'")?;
    let spec = |name| Spec::new(name, "wait append:30 work");
    let (early, late) = (stage.start(&spec("early"))?, stage.start(&spec("late"))?);
    stage.signal_watchdog(Signal::SIGSTOP)?;
    stage.deadline = Duration::from_secs(40);
    early.go();
    stage.while_running(&early, "is stopped", || early.is_stopped())?;
    stage.pass(Duration::from_secs(31))?;
    late.go();
    stage.finishes_untouched(&late)
}

fn ring_overflows(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.per_core = '100M'")?;
    let honest = stage.start(&Disk.large_honest())?;
    let flood = &format!("{PARENT}/flood");
    stage.signal_watchdog(Signal::SIGSTOP)?;
    for _ in 0..1500 {
        fs::create_dir(flood).and_then(|()| fs::remove_dir(flood))?;
    }
    // Its arrival and its stop are both among the lost events.
    let runaway = stage.submit(&Spec::new("runaway", "fallocate:2048"))?;
    stage.while_running(&runaway, "is stopped", || runaway.is_stopped())?;
    stage.signal_watchdog(Signal::SIGCONT)?;
    Disk.is_held(&mut stage, &runaway, &[])?;
    let dropped = watchdog::status()?["dropped_events"].as_u64().unwrap_or(0);
    ensure!(dropped > 0, "no event was dropped");
    stage.note(format!("{dropped} events dropped"));
    stage.finishes_untouched(&honest)
}

fn map_is_full(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.per_core = '100M'")?;
    let honest = stage.start(&Disk.large_honest())?;
    let mut lines = watchdog::job_lines()?;
    let strangers = (0..u64::from(MAX_JOBS)).map(|index| u64::MAX - index);
    strangers.for_each(|key| drop(lines.insert(key, JobLines::NEVER, 0)));

    let runaway = stage.start(&Disk.runaway())?;
    fails("condor-watchdog status", &["job runaway is not guarded", "map of jobs is full"])?;
    runaway.go();
    Disk.is_held(&mut stage, &runaway, &[])?;
    stage.finishes_untouched(&honest)
}

fn cgroups_vanish(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let is_over = AtomicBool::new(false);
    let churn = || {
        let mut rounds = 0;
        while !is_over.load(Relaxed) {
            let cgroup = format!("{PARENT}/brief{}", rounds % 3);
            fs::create_dir(&cgroup)?;
            thread::sleep(Duration::from_millis(rounds % 7 * 10));
            fs::remove_dir(&cgroup)?;
            rounds += 1;
        }
        anyhow::Ok(rounds)
    };
    let (outcome, rounds) = thread::scope(|scope| {
        let churn = scope.spawn(churn);
        let outcome = Memory.catches(&mut stage, &Memory.runaway(), &[]);
        is_over.store(true, Relaxed);
        (outcome, churn.join())
    });
    stage.note(format!("{} cgroups came and went", rounds.ok().context("it panicked")??));
    outcome
}

/// A pause lasts `max_pause`, whatever the clock says.
fn clock_steps(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "max_pause = '12s'")?;
    stage.promises.lowest.disk = 0;
    let paused = waits_at_the_gate(&mut stage)?;
    let start = Instant::now();
    let mut step = |by: &str| {
        sh(&format!("date -s '{by}'"))?;
        stage.pass(Duration::from_secs(2)).map(|()| paused.is_paused())
    };
    let stayed_paused = step("+1 day").and_then(|ahead| Ok(step("-2 days")? && ahead));
    stage.deadline = Duration::from_secs(20);
    let outcome = stage.finishes(&paused).and_then(|()| canary_is_caught(&mut stage));
    sh("date -s '+1 day'")?;
    ensure!(stayed_paused?, "the pause ended early, after {:?}", start.elapsed());
    outcome
}

fn stat_gains_fields(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let honest = stage.start(&Memory.honest())?;
    let (real, newer) = (honest.cgroup()?.join("memory.stat"), format!("{LOGS}/memory.stat"));
    let fields = fs::read_to_string(&real)?;
    fs::write(&newer, format!("anon_new 9000000000\nodd N0=1 N1=2\n\n{fields}last -1\n"))?;
    sh(&format!("mount --bind {newer} {real:?}"))?;
    let mut beside_it = || {
        let runaway = stage.submit(&Spec::new("runaway", "hold"))?;
        Memory.is_held(&mut stage, &runaway, &[])?;
        anyhow::Ok(watchdog::job_status("honest")?["memory"]["used"].as_u64().unwrap_or(0) / MIB)
    };
    let used = beside_it();
    sh(&format!("umount {real:?}"))?;
    ensure!((1000..1020).contains(&used?), "the honest job's use was misread");
    stage.finishes_untouched(&honest)
}

fn journal_is_full(machine: &mut Machine) -> Result<()> {
    sh(&format!("mkdir -p {STATE}; mount -t tmpfs -o size=64k none {STATE}"))?;
    let outcome = with_no_room_to_write(machine);
    sh(&format!("mount -o remount,size=50% /run; rm -f /run/filler; umount -l {STATE}"))?;
    outcome
}

fn with_no_room_to_write(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.per_core = '100M'")?;
    let (honest, runaway) = (stage.start(&Disk.large_honest())?, stage.start(&Disk.runaway())?);
    // The record of frozen jobs cannot be written either.
    sh(&format!(
        "mount -o remount,size=8m /run
         for full in {STATE} /run; do ! cat /dev/zero > $full/filler; done"
    ))?;
    runaway.go();
    Disk.is_held(&mut stage, &runaway, &[])?;
    stage.finishes_untouched(&honest)?;
    let error = || anyhow::Ok(watchdog::status()?["journal_error"].as_str().map(str::to_owned));
    stage.ask_until("status tells of it", || {
        Ok(error()?.is_some_and(|it| it.contains("No space")))
    })?;

    sh(&format!("rm {STATE}/filler /run/filler"))?;
    stage.ask_until("the journal has caught up", || Ok(error()?.is_none()))?;
    stage.watchdog.take().context("no daemon")?.crash()?;
    let journal = format!("{STATE}/events.jsonl");
    ensure!(fs::metadata(&journal)?.mode() & 0o077 == 0, "users can read the journal");
    sh(&format!("printf '{{\"version\":1,\"seque' >> {journal}"))?;
    watchdog::verdict_on("runaway").context("with the daemon dead")?;
    stage.start_watchdog()?;
    canary_is_caught(&mut stage)?;
    stage.restart_watchdog()?;
    let verdicts = watchdog::events("verdict")?;
    let jobs: Vec<_> = verdicts.iter().map(|verdict| verdict["job"].as_str()).collect();
    ensure!(jobs == [Some("runaway"), Some("canary")], "the verdicts are {verdicts:?}");
    ensure!(verdicts[0]["sequence"].as_u64() < verdicts[1]["sequence"].as_u64());
    Ok(())
}
