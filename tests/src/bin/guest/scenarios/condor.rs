//! Real HTCondor daemons, with the watchdog in its default configuration.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use watchdog_tests::MIB;

use super::runaway::Resource::{Disk, Memory};
use super::runaway::{self, canary_is_caught};
use super::{Scenario, commands, pausing};
use crate::harm::Harm::{CanaryNotCaught, MemoryExhausted, PartitionFull};
use crate::harm::NO_HARM;
use crate::machine::{DATA, LOGS, Machine, SECOND_EXECUTE, sh};
use crate::stage::{Job, Kind, Outcome, Setup, Spec, Stage, as_owner, watchdog};

/// Longer than the startd's polling interval.
const LONG_ENOUGH_TO_BE_HIT: Duration = Duration::from_secs(12);

pub const ALL: &[Scenario] = &[
    ("condor_starts_after_the_watchdog", &[CanaryNotCaught], starts_later),
    ("condor_memory_runaway", &[MemoryExhausted], |it| {
        Memory.catches_the_usual_runaway(Stage::condor(it)?)
    }),
    ("condor_disk_runaway", &[PartitionFull], |it| {
        Disk.catches_the_usual_runaway(Stage::condor(it)?)
    }),
    ("condor_five_times_over", &[CanaryNotCaught], |it| {
        runaway::leaves_alone_five_times_the_request(Stage::condor(it)?)
    }),
    ("condor_brake_memory_known", &[MemoryExhausted], |it| {
        Memory.kernel_alone_holds_the_line(Stage::condor(it)?, true, 1)
    }),
    ("condor_brake_memory_unknown", &[MemoryExhausted], |it| {
        Memory.kernel_alone_holds_the_line(Stage::condor(it)?, false, 1)
    }),
    ("condor_brake_disk_known", &[PartitionFull], |it| {
        Disk.kernel_alone_holds_the_line(Stage::condor(it)?, true, 1)
    }),
    ("condor_brake_disk_unknown", &[PartitionFull], |it| {
        Disk.kernel_alone_holds_the_line(Stage::condor(it)?, false, 1)
    }),
    ("condor_held_job_runs_again", &[PartitionFull], runs_again),
    ("condor_release_after_a_crash", NO_HARM, |it| {
        pausing::after_a_crash(Stage::condor(it)?, false)
    }),
    ("condor_evicts", &[PartitionFull], evicts),
    ("condor_ignores_a_forged_verdict", &[CanaryNotCaught], forged_verdict),
    ("memory_huge_call_mlock_until_htcondor_acts", &[MemoryExhausted], |it| {
        Memory.catches(&mut Stage::condor(it)?, &Spec::new("runaway", "wait mlock:1536 work"), &[])
    }),
    ("verdict_that_is_late_misses_the_next_job", NO_HARM, late_verdict),
    ("disk_private_tmp", &[PartitionFull], |it| {
        let runaway = Spec::shell("runaway", "exec dd if=/dev/zero of=/tmp/out bs=1M");
        Disk.catches(&mut Stage::condor(it)?, &runaway, &["Largest file: out, "])
    }),
    ("disk_too_much_input", &[PartitionFull], too_much_input),
    ("disk_several_partitions", &[PartitionFull], several_partitions),
];

fn slot_of(job: &Job) -> Result<String> {
    sh(&format!("condor_q {} -af RemoteHost", job.id))
}

fn starts_later(machine: &mut Machine) -> Result<()> {
    let early = machine.with_watchdog.then(|| commands::waits_for_htcondor(machine)).transpose()?;
    let setup = Setup { kind: Kind::Condor, starts_no_daemon: true, ..Setup::default() };
    let mut stage = Stage::new(machine, &setup)?;
    stage.watchdog = early;
    canary_is_caught(&mut stage)?;
    sh("setpriv --reuid condor condor-watchdog status")?;
    ensure!(as_owner("condor-watchdog status").is_err(), "any user can reach the daemon");
    Ok(())
}

fn runs_again(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let job = stage.start(&Spec::new("job", "wait attempt-fallocate:2048 work"))?;
    let slot = slot_of(&job)?;
    job.go();
    Disk.is_held(&mut stage, &job, &[])?;
    let runs_on_that_slot = |stage: &mut Stage, job: &Job| {
        stage.until("the job is running", |stage| {
            Ok(job.is_waiting() && stage.outcome(job).is_none())
        })?;
        job.remember_its_cgroup();
        stage.pass(LONG_ENOUGH_TO_BE_HIT)?;
        ensure!(slot_of(job)? == slot, "{} is not running on {slot}", job.name);
        job.go();
        stage.finishes_untouched(job)
    };

    sh(&format!(
        "timeout 90 sh -c 'while condor_status -af Name | grep -q {slot}; do sleep 1; done'"
    ))?;
    // The first run's pause does not count against the second.
    job.progress.resumptions.store(0, Relaxed);
    let job = Job::new(job.name, job.id, job.progress);
    as_owner(&format!("condor_qedit {} Arguments '\"wait work\"'", job.id))?;
    as_owner(&format!("condor_release {}", job.id))?;
    let next = stage.submit(&Spec::new("next", "wait work").submit("hold = true"))?;
    runs_on_that_slot(&mut stage, &job)?;
    as_owner(&format!("condor_release {}", next.id))?;
    runs_on_that_slot(&mut stage, &next)
}

fn evicts(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, "", "action = 'evict'")?;
    let job = stage.start(&Spec::new("job", "wait fallocate:2048"))?;
    job.go();
    stage.until("the job runs a second time", |_| Ok(job.is_waiting()))?;
    let log = std::fs::read_to_string(format!("{LOGS}/job.log"))?;
    ensure!(
        log.contains("Job was evicted") && !log.contains("Job was held"),
        "the job's log says: {log}"
    );
    Ok(())
}

fn forged_verdict(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let job = stage.start(&Spec::new("job", "work"))?;
    let run = sh(
        "condor_status -direct \"$(head -n 1 /var/log/condor/.startd_address)\" -constraint 'JobId isnt undefined' -af 'strcat(GlobalJobId, \"/\", JobStart)'",
    )?;
    ensure!(run.contains(&job.id), "the slot does not name the job: {run}");
    std::fs::write(
        "/tmp/forged.ad",
        format!("WatchdogJob = \"{run}\"\nWatchdogHold = true\nForged = true\n"),
    )?;
    sh("condor_update_machine_ad /tmp/forged.ad")?;
    stage.pass(LONG_ENOUGH_TO_BE_HIT)?;
    ensure!(
        sh("condor_status -af Forged")?.contains("true"),
        "the forgery never reached the startd"
    );
    stage.finishes_untouched(&job)?;
    canary_is_caught(&mut stage)
}

/// The relay is stopped with the verdict in hand, until the offender's slot has a new job.
fn late_verdict(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let offender = stage.start(&Spec::new("offender", "wait fallocate:2048"))?;
    let slot = slot_of(&offender)?;
    let signal_relay = |signal: &str| sh(&format!("pkill -{signal} -U condor -x condor-watchdog"));
    signal_relay("STOP")?;
    let mut in_between = || {
        offender.go();
        stage.while_running(&offender, "is frozen", || offender.is_frozen())?;
        watchdog::verdict_on(&offender.id)?;
        let next = stage.submit(
            &Spec::new("next", "work").submit(&format!("requirements = Name == \"{slot}\"")),
        )?;
        kill(Pid::from_raw(offender.pid()), Signal::SIGKILL)?;
        stage.ready(&next).map(|()| next)
    };
    let next = in_between();
    signal_relay("CONT")?;
    stage.pass(LONG_ENOUGH_TO_BE_HIT)?;
    ensure!(
        matches!(stage.outcome(&offender), Some(Outcome::Failed(_))),
        "the offender did not end by itself"
    );
    stage.finishes_untouched(&next?)
}

fn too_much_input(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, "", "disk.per_core = '1M'")?;
    // The starter cannot be paused.
    stage.promises.lowest.disk = 0;
    // An emulated transfer is slow, so leave it little to fill.
    stage.deadline *= 2;
    let size = stage.headroom()?.disk / MIB - 110;
    let honest = stage
        .start(&Spec::new("honest", &format!("fallocate:{size} work-appending")).disk(size))?;
    sh(&format!("truncate -s 2G {DATA}/input"))?;
    let job = stage.submit(
        &Spec::new("job", "work").disk(20).submit(&format!("transfer_input_files = {DATA}/input")),
    )?;
    stage.is_held(&job, 104, &["of disk (requested 2", "Largest file: input, "])?;
    stage.note_lowest_disk();
    stage.finishes(&honest)
}

fn several_partitions(machine: &mut Machine) -> Result<()> {
    let two_slots = format!(
        "SLOT_TYPE_1 = cpus=2, memory=50%\nSLOT_TYPE_1_PARTITIONABLE = true\nNUM_SLOTS_TYPE_1 = 2\n\
         SLOT2_EXECUTE = {SECOND_EXECUTE}"
    );
    let mut stage = Stage::condor_with(machine, &two_slots, "disk.per_core = '1M'")?;
    let on = |slot: u32, spec: Spec| spec.submit(&format!("requirements = SlotID == {slot}"));
    // Far over its request, but on a partition with room.
    let elsewhere = stage.submit(&on(2, Spec::new("elsewhere", "append:300 work-appending")))?;
    let (honest, runaway) =
        (stage.submit(&on(1, Disk.honest()))?, stage.submit(&on(1, Disk.runaway()))?);
    [&elsewhere, &honest, &runaway].into_iter().try_for_each(|job| stage.ready(job))?;
    runaway.go();
    Disk.is_held(&mut stage, &runaway, &[])?;
    stage.finishes_untouched(&honest)?;
    stage.finishes_untouched(&elsewhere)
}
