//! The right job goes, once.

use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use watchdog_tests::MIB;

use super::Scenario;
use super::runaway::Resource::{self, Disk, Memory};
use super::runaway::canary_is_caught;
use crate::harm::Harm::{MemoryExhausted, OffenderRanOn, PartitionFull};
use crate::harm::NO_HARM;
use crate::machine::Machine;
use crate::stage::{Job, Outcome, Setup, Spec, Stage, watchdog};

pub const ALL: &[Scenario] = &[
    ("verdict_spares_the_largest_job_within_its_request", &[PartitionFull], largest_is_honest),
    ("verdict_finds_an_offender_that_has_stopped_growing", &[OffenderRanOn], offender_has_stopped),
    ("verdict_waits_for_a_victim_to_free_its_disk", &[PartitionFull], |it| slow_victim(it, Disk)),
    ("verdict_waits_for_a_victim_to_free_its_memory", &[MemoryExhausted], |it| {
        slow_victim(it, Memory)
    }),
    ("verdict_spares_a_new_job_in_the_offenders_place", NO_HARM, new_job_in_its_place),
    ("verdict_takes_the_small_job_before_the_pilot", &[OffenderRanOn], small_before_pilot),
    ("limit_on_memory", &[MemoryExhausted], |it| job_limit(it, Memory)),
    ("limit_on_disk", &[PartitionFull], |it| job_limit(it, Disk)),
    ("overcommit_evicts_the_youngest", &[MemoryExhausted], overcommit),
];

/// An honest job that takes the node to its reserve.
fn squeeze(stage: &mut Stage) -> Result<Job> {
    let size = stage.headroom()?.memory / MIB - 200;
    let job = stage.start(&Spec::new("growing", &format!("wait hold:{size} work")).memory(size))?;
    job.go();
    Ok(job)
}

fn largest_is_honest(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.per_core = '1M'")?;
    let size = stage.headroom()?.disk / MIB - 220;
    let honest =
        stage.start(&Spec::new("honest", &format!("append:{size} work-appending")).disk(size))?;
    let runaway = stage.submit(&Spec::new("runaway", "append"))?;
    Disk.is_held(&mut stage, &runaway, &[])?;
    stage.finishes_untouched(&honest)
}

fn offender_has_stopped(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let offender = stage.start(&Spec::new("offender", "hold:600 work"))?;
    let honest = squeeze(&mut stage)?;
    stage.deadline = Duration::from_secs(40);
    Memory.is_held(&mut stage, &offender, &["job used 60"])?;
    stage.finishes_untouched(&honest)
}

/// The victim's files outlast it by 15 s, while a second job is a little over.
fn slow_victim(machine: &mut Machine, resource: Resource) -> Result<()> {
    let lingers_for = Duration::from_secs(15);
    let mut stage = Stage::new(
        machine,
        &Setup { settings: "disk.per_core = '1M'", lingers_for, ..Setup::default() },
    )?;
    let honest = stage.start(&resource.honest())?;
    let second = stage.start(&Spec::new("second", "hold:150 append:60 work"))?;
    let runaway = stage
        .submit(&Spec::new("runaway", if resource == Disk { "append" } else { "shm-fill" }))?;
    resource.is_held(&mut stage, &runaway, &[])?;
    stage.pass(lingers_for + Duration::from_secs(5))?;
    stage.finishes(&second)?;
    stage.finishes_untouched(&honest)
}

fn new_job_in_its_place(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let honest = stage.start(&Memory.honest())?;
    let offender = stage.start(&Spec::new("slot1", "wait hold"))?;
    stage.signal_watchdog(Signal::SIGSTOP)?;
    offender.go();
    stage.while_running(&offender, "is stopped", || offender.is_stopped())?;
    kill(Pid::from_raw(offender.pid()), Signal::SIGKILL)?;
    stage.ends(&offender, &Outcome::Preempted)?;

    let successor = stage.submit(&Spec::new("slot1", "hold:300 work").memory(400))?;
    stage.while_running(&successor, "is at work", || successor.rounds() > 0)?;
    stage.signal_watchdog(Signal::SIGCONT)?;
    stage.pass(Duration::from_secs(5))?;
    stage.finishes_untouched(&successor)?;
    stage.finishes_untouched(&honest)?;
    canary_is_caught(&mut stage)
}

fn small_before_pilot(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    // 810 MiB is 15% past the allowance for 640, and 170 MiB past the request.
    let steps = "subgroup:a hold:400 subgroup:b hold:410 work";
    let pilot = stage.start(&Spec::new("pilot", steps).memory(640).cores(64))?;
    let small = stage.start(&Spec::new("small", "hold:512 work"))?;
    let honest = squeeze(&mut stage)?;
    stage.deadline = Duration::from_secs(40);
    Memory.is_held(&mut stage, &small, &[])?;
    stage.pass(Duration::from_secs(4))?;
    let counted = watchdog::job_status("pilot")?["memory"]["used"].as_u64();
    ensure!(counted > Some(810 * MIB), "the pilot's sub-cgroups were not all counted: {counted:?}");
    stage.finishes(&pilot)?;
    stage.finishes_untouched(&honest)
}

fn job_limit(machine: &mut Machine, resource: Resource) -> Result<()> {
    let mut stage = Stage::plain(machine, "memory.job_limit = '3x'\ndisk.job_limit = '384M'")?;
    stage.promises.lowest.memory = 1000 * MIB;
    stage.promises.lowest.disk = 200 * MIB;
    let honest = stage
        .start(&Spec::new("honest", "hold:200 append:100 work-appending").memory(200).disk(200))?;
    let runaway = stage.start(&resource.runaway())?;
    runaway.go();
    resource.is_held(&mut stage, &runaway, &["past this node's limit of 384 MiB"])?;
    let used = watchdog::verdict_on("runaway")?["used"].as_f64().unwrap_or_default() / MIB as f64;
    stage.note(format!("{:.1} MiB past the limit", used - 384.0));
    stage.finishes_untouched(&honest)
}

fn overcommit(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    stage.promises.lowest.memory = 32 * MIB;
    let older = stage.start(&Memory.honest())?;
    stage.pass(Duration::from_secs(2))?;
    let younger = stage.start(&Spec::new("younger", "wait hold:1100 work").memory(1100))?;
    younger.go();
    stage.is_held(&younger, 102, &["did nothing wrong"])?;
    ensure!(watchdog::verdict_on("younger")?["action"] == "evict", "an honest job was held");
    stage.note_lowest_memory();
    stage.finishes(&older)
}
