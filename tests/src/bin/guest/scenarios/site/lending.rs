//! A node that lends the memory which its jobs request and do not use.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use watchdog_tests::MIB;

use crate::machine::{Machine, sh};
use crate::stage::condor::{event_log, slot_ads};
use crate::stage::{Job, Outcome, Spec, Stage, watchdog};

/// The rest is for the system, the pool's daemons and the reserve.
const REAL_MIB: u64 = 1280;
const REQUEST_MIB: u64 = 256;
/// How many of the padded jobs fit by their requests.
pub const FIT: usize = (REAL_MIB / REQUEST_MIB) as usize;

pub fn node() -> String {
    format!("NUM_CPUS = 16\nRESERVED_MEMORY = $(DETECTED_MEMORY) - {REAL_MIB}")
}

fn lending<'a>(machine: &'a mut Machine, settings: &str) -> Result<Stage<'a>> {
    let mut stage = Stage::as_enabled_with(machine, &node(), settings)?;
    sh("echo 0 > /proc/sys/vm/swappiness")?;
    stage.promises.no_swap_at_all = true;
    stage.deadline = Duration::from_secs(400);
    Ok(stage)
}

/// It uses 40% of its request until it is let past its `wait`.
fn padded(name: &str) -> Spec {
    Spec::new(name, "hold-small:102 wait slowly:3:150:hold-small work").memory(REQUEST_MIB).disk(10)
}

pub fn padded_jobs(stage: &mut Stage, indices: Range<usize>) -> Result<Vec<Job>> {
    indices.map(|index| stage.submit(&padded(&format!("job{index}")))).collect()
}

fn count(job: &Job, event: &str) -> usize {
    event_log(job).matches(event).count()
}

fn all_complete(stage: &mut Stage, jobs: &[Job]) -> Result<()> {
    stage.until("all have completed", |stage| {
        Ok(jobs.iter().all(|job| stage.outcome(job) == Some(Outcome::Completed)))
    })
}

/// All six would fit into what the slots offer, and for a while into the headroom.
pub fn to_no_burst(machine: &mut Machine) -> Result<()> {
    let mut stage = lending(machine, "require_headroom = true\nmemory.overcommit = 2.5")?;
    let spec = |index| Spec::new(&format!("job{index}"), "rest:8 hold:480 rest:5").memory(512);
    let jobs = (0..6).map(|index| stage.submit(&spec(index))).collect::<Result<Vec<_>>>()?;
    all_complete(&mut stage, &jobs)?;
    let starts: Vec<_> = jobs.iter().map(|job| count(job, "Job executing")).collect();
    ensure!(starts == [1; 6], "they started {starts:?} times");
    stage.note_lowest_memory();
    Ok(())
}

pub fn and_evicts_only_borrowers(machine: &mut Machine) -> Result<()> {
    let mut stage = lending(machine, "memory.overcommit = 'auto'")?;
    let lessons = |index| Spec::new(&format!("lesson{index}"), "hold-small:102 rest:10");
    let lessons = (0..3).map(|index| stage.submit(&lessons(index).memory(REQUEST_MIB)));
    let lessons = lessons.collect::<Result<Vec<_>>>()?;
    all_complete(&mut stage, &lessons)?;
    stage.pass(Duration::from_secs(12))?;
    stage.restart_watchdog()?;
    stage.until_guarding()?;

    sh("condor-watchdog disarm")?;
    stage.ask_until("the startd knows", || Ok(slot_ads("WatchdogHealth")?.contains("disarmed")))?;
    let jobs = padded_jobs(&mut stage, 0..2 * FIT - 1)?;
    let running = || jobs.iter().filter(|job| job.pid() != 0);
    stage.until("the real memory is claimed", |_| Ok(running().count() >= FIT))?;
    let unwilling = stage.submit(&padded("unwilling").submit("+WatchdogMayBorrow = false"))?;
    stage.pass(Duration::from_secs(20))?;
    let guaranteed: BTreeSet<_> = running().map(|job| job.id.clone()).collect();
    ensure!(guaranteed.len() == FIT, "{guaranteed:?} started on an unguarded node");

    sh("condor-watchdog arm")?;
    jobs.iter().try_for_each(|job| stage.ready(job))?;
    ensure!(unwilling.pid() == 0, "a job borrows against its will");
    sh(&format!("condor_rm {}", unwilling.id))?;
    the_loans_show(&mut stage, &jobs, &guaranteed)?;
    all_grow(&mut stage, &jobs, &guaranteed)
}

fn the_loans_show(stage: &mut Stage, jobs: &[Job], guaranteed: &BTreeSet<String>) -> Result<()> {
    for job in jobs {
        let status = watchdog::job_status(&job.id)?;
        ensure!(status["borrower"] == !guaranteed.contains(&job.id), "{status}");
    }
    let lent = (jobs.len() - FIT) as u64 * REQUEST_MIB;
    ensure!(watchdog::status()?["lending"]["lent"] == lent * MIB, "{}", watchdog::status()?);
    ensure!(sh("condor-watchdog status")?.contains("borrows"), "status names no borrower");
    stage.ask_until("the machine ad says what is lent", || {
        Ok(slot_ads("WatchdogMemoryLent")?.lines().all(|line| line == lent.to_string()))
    })
}

fn all_grow(stage: &mut Stage, jobs: &[Job], guaranteed: &BTreeSet<String>) -> Result<()> {
    let (kept, borrowers): (Vec<_>, Vec<_>) =
        jobs.iter().partition(|job| guaranteed.contains(&job.id));
    jobs.iter().for_each(|job| job.progress.waits_allowed.store(u64::MAX, Relaxed));
    stage.until("each has grown or gone", |stage| {
        Ok(jobs.iter().all(|job| job.rounds() > 0 || stage.outcome(job).is_some()))
    })?;
    ensure!(kept.iter().all(|job| job.pauses() == 0), "a guaranteed job has waited");
    stage.note_lowest_memory();
    jobs.iter().for_each(|job| job.progress.should_finish.store(true, Relaxed));
    all_complete(stage, jobs)?;

    let evictions = |jobs: &[&Job]| Vec::from_iter(jobs.iter().map(|it| count(it, "was evicted")));
    let (of_the_kept, of_borrowers) = (evictions(&kept), evictions(&borrowers));
    ensure!(
        of_the_kept == [0; FIT] && of_borrowers.iter().max() == Some(&1),
        "guaranteed jobs were evicted {of_the_kept:?} times, and borrowers {of_borrowers:?}"
    );
    ensure!(jobs.iter().all(|job| count(job, "Job was held") == 0), "a job was held");
    let evicted: usize = of_borrowers.iter().sum();
    stage.note(format!("{} jobs at once, against {FIT}; {evicted} evicted", jobs.len()));
    Ok(())
}
