//! Jobs may pass their requests, but only so far and for so long.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use watchdog_tests::MIB;

use super::Reconfigured;
use crate::machine::{Machine, sh};
use crate::scenarios::runaway::Resource::{self, Disk, Memory};
use crate::stage::{Job, Outcome, Spec, Stage, monitor, watchdog};

const CAPS: &str = "memory.job_limit = '3x'
disk.job_limit = '20M'
[[override]]
groups = ['group_big']
memory.job_limit = '5x'
[[override]]
users = ['alice']
disk.job_limit = '100M'";
const OVERSHOOT_MIB: f64 = 4.0;
const TIME_OVER: Duration = Duration::from_secs(20);

/// HTCondor 25 puts the processes in a cgroup below the job's own.
fn hard_limit_mib(job: &Job) -> Result<u64> {
    let limits =
        job.cgroup()?.ancestors().filter_map(|it| monitor::number(&it.join("memory.max"))).min();
    Ok(limits.context("HTCondor has set no limit")? / MIB)
}

pub fn caps(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, "", CAPS)?;
    stage.promises.no_swap_at_all = true;
    let big = Spec::new("big", "hold:500 append:60 work-appending");
    let big = stage.submit(&big.submit("accounting_group = group_big.sub"))?;
    // Beside a busy neighbour, a count can run 3% ahead of the use, from the job's last measurement on.
    let memory = stage.submit(&Spec::new("memory", "hold-small:300 wait hold-small"))?;
    let disk = stage.start(&Spec::new("disk", "wait append"))?;
    [&big, &memory].into_iter().try_for_each(|job| stage.ready(job))?;
    let backstops = [hard_limit_mib(&memory)?, hard_limit_mib(&big)?];
    ensure!(backstops == [435, 704], "HTCondor's limits are {backstops:?} MiB");

    stage.signal_watchdog(Signal::SIGSTOP)?;
    stage.deadline = Duration::from_secs(25);
    let past_limit = [
        (&memory, 384.0, "awk '/RssAnon/ { print $2 * 1024 }' status"),
        (&disk, 100.0, "stat -c %s cwd/output.log"),
    ];
    for (job, limit, measure) in past_limit {
        job.go();
        stage.while_running(job, "is stopped", || job.is_stopped())?;
        let used: f64 = sh(&format!("cd /proc/{}; {measure}", job.pid()))?.parse()?;
        let overshoot = used / MIB as f64 - limit;
        ensure!(overshoot.abs() <= OVERSHOOT_MIB, "{} is {overshoot} MiB past its limit", job.name);
        stage.note(format!("{} stopped {overshoot:.1} MiB past its limit", job.name));
    }
    stage.signal_watchdog(Signal::SIGCONT)?;
    stage.deadline = Duration::from_secs(120);
    stage.is_held(&memory, 102, &["limit of 384 MiB"])?;
    stage.is_held(&disk, 104, &["limit of 100 MiB"])?;
    stage.finishes_untouched(&big)
}

pub fn dead_daemon(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, "", "memory.job_limit = '3x'")?;
    let options = if stage.watchdog.is_some() { "--lenient 3x" } else { "" };
    let _pool = Reconfigured::with_options(&stage, options, "")?;
    if let Some(daemon) = stage.watchdog.take() {
        daemon.crash()?;
    }
    sh("condor-watchdog release")?;
    // The kernel counts the runaway twice: by itself, and with its cgroup.
    (stage.promises.no_swap_at_all, stage.promises.oom_kills) = (true, 2);
    let over = stage.submit(&Spec::new("over", "hold:300 work"))?;
    let runaway = stage.start(&Memory.runaway())?;
    stage.ready(&over)?;
    runaway.go();
    stage.ends(&runaway, &Outcome::Preempted)?;
    let code = format!("condor_q {} -af HoldReasonCode", runaway.id);
    stage.ask_until("HTCondor has held it for its own limit", || Ok(sh(&code)? == "34"))?;
    stage.note_lowest_memory();
    stage.finishes_untouched(&over)
}

pub fn counts_swap(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "memory.job_limit = '3x'\nmemory.job_swap = true")?;
    stage.promises.jobs_may_swap = true;
    stage.deadline = Duration::from_secs(60);
    let job = stage.start(&Spec::new("job", "hold-small:200 wait hold-small:250 work"))?;
    fs::write(job.cgroup()?.join("memory.reclaim"), "120M")?;
    ensure!(job.swapped() > 100 * MIB, "only {} bytes are in swap", job.swapped());
    job.go();
    Memory.is_held(&mut stage, &job, &["limit of 384 MiB"])?;
    let used = watchdog::verdict_on("job")?["used"].as_f64().unwrap_or_default() / MIB as f64;
    let overshoot = used - 384.0;
    ensure!(overshoot <= OVERSHOOT_MIB, "it was stopped {overshoot} MiB past its limit");
    stage.note(format!("{overshoot:.1} MiB past the limit"));
    Ok(())
}

pub fn memory_time_over(machine: &mut Machine) -> Result<()> {
    time_over(Stage::condor_with(machine, "", "max_time_over = '20s'")?, Memory)
}

pub fn disk_time_over(machine: &mut Machine) -> Result<()> {
    time_over(Stage::plain(machine, "max_time_over = '20s'\ndisk.per_core = '1M'")?, Disk)
}

/// The honest job leaves the resource tight, but not short.
fn time_over(mut stage: Stage, resource: Resource) -> Result<()> {
    let step = if resource == Memory { "hold" } else { "fallocate" };
    let over = stage.start(&Spec::new("over", &format!("{step}:300 work")))?;
    let (left, since) = (stage.headroom()?, Instant::now());
    let size = if resource == Memory { left.memory / MIB - 420 } else { left.disk / MIB - 100 };
    let honest = Spec::new("honest", &format!("wait {step}:{size} work"));
    let honest =
        stage.start(&if resource == Memory { honest.memory(size) } else { honest.disk(size) })?;
    stage.pass((TIME_OVER * 5 / 4).saturating_sub(since.elapsed()))?;

    let since = Instant::now();
    honest.go();
    stage.deadline = Duration::from_secs(90);
    stage.until_caught(&over, "is taken off", |stage| {
        over.is_frozen() || stage.outcome(&over).is_some()
    })?;
    ensure!(since.elapsed() >= TIME_OVER, "it went after only {:?}", since.elapsed());
    resource.is_held(&mut stage, &over, &["had been over for 20s"])?;
    stage.finishes_untouched(&honest)
}
