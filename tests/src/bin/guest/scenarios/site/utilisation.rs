//! What keeps a node from being full, and filling it safely.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use watchdog_tests::MIB;

use super::Reconfigured;
use crate::machine::{LOGS, Machine, sh};
use crate::stage::condor::{event_log, slot_ads};
use crate::stage::{Job, MEMORY_RESERVE, Outcome, Spec, Stage};

/// The rest is for the system, the pool's daemons and the reserve.
const FOR_JOBS_MIB: u64 = 1280;
const REQUEST_MIB: u64 = 256;

fn advice() -> Result<Value> {
    Ok(serde_json::from_str(&sh("condor-watchdog advise --json")?)?)
}

pub fn lacks_cores(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let spec = |index| Spec::new(&format!("job{index}"), "hold:50 work");
    let jobs = (0..4).map(|index| stage.submit(&spec(index))).collect::<Result<Vec<_>>>()?;
    stage.submit(&Spec::new("idle", "work").copies(30))?;
    jobs.iter().try_for_each(|job| stage.ready(job))?;
    stage.ask_until("the collector knows that four have started", || {
        Ok(sh("condor_status -schedd -af TotalIdleJobs")? == "30")
    })?;

    let (advice, text) = (advice()?, sh("condor-watchdog advise")?);
    std::fs::write(format!("{LOGS}/advice.txt"), &text)?;
    let unclaimed = sh("condor_status -constraint PartitionableSlot -af Memory")?.parse::<u64>()?;
    let owner = &advice["owners"][0];
    ensure!(
        advice["limited_by"] == "cores"
            && advice["waiting_jobs"] == 30
            && advice["stranded"]["memory"] == unclaimed * MIB
            && owner["jobs"] == 4
            && owner["requested"]["memory"] == 512 * MIB
            && owner["used"]["memory"].as_u64().is_some_and(|it| it.abs_diff(200 * MIB) < 16 * MIB)
            && advice["setting"].as_str().is_some_and(|it| it.starts_with("NUM_CPUS = ")),
        "{advice}"
    );
    ensure!(text.contains("for lack of cores") && text.contains("alice@"), "{text}");
    Ok(())
}

/// Each uses 40% of its request until it is let past its `wait`.
fn padded_jobs(stage: &mut Stage, indices: std::ops::Range<u64>) -> Result<Vec<Job>> {
    let spec = |index| {
        let steps = "hold-small:102 wait slowly:3:150:hold-small work";
        Spec::new(&format!("job{index}"), steps).memory(REQUEST_MIB).disk(10)
    };
    indices.map(|index| stage.submit(&spec(index))).collect()
}

/// Waits until the slots have no memory left, and returns how many jobs then run.
fn fills_up(stage: &mut Stage, jobs: &[Job]) -> Result<usize> {
    let running = || jobs.iter().filter(|job| job.is_waiting()).count();
    let most = offered_mib()? / REQUEST_MIB;
    let full = stage.until("the node is full", |_| Ok(running() as u64 == most));
    full.with_context(|| format!("{} jobs run", running())).map(|()| running())
}

fn offered_mib() -> Result<u64> {
    Ok(slot_ads("TotalMemory")?.lines().next().context("no slot")?.parse()?)
}

pub fn overcommits(machine: &mut Machine) -> Result<()> {
    let node = format!("NUM_CPUS = 16\nRESERVED_MEMORY = $(DETECTED_MEMORY) - {FOR_JOBS_MIB}");
    let mut stage = Stage::condor_with(machine, &node, "memory.job_limit = '3x'")?;
    sh("echo 0 > /proc/sys/vm/swappiness")?;
    stage.promises.no_swap_at_all = true;
    stage.deadline = Duration::from_secs(400);
    let jobs = padded_jobs(&mut stage, 0..6)?;
    let stock = fills_up(&mut stage, &jobs)?;
    jobs.iter().filter(|job| job.is_waiting()).try_for_each(|job| stage.ready(job))?;
    let advice = advice()?;
    let setting = advice["setting"].as_str().unwrap_or_default();
    ensure!(
        advice["limited_by"] == "memory" && setting.starts_with("memory.overcommit = "),
        "{advice}"
    );

    sh("condor_rm -all")?;
    let _pool = Reconfigured::with_options(&stage, "--lenient 3x --overcommit 2", "")?;
    sh("condor_restart -fast -startd")?;
    stage.ask_until("the startd is back", || Ok(offered_mib().ok() == Some(2 * FOR_JOBS_MIB)))?;
    sh("condor-watchdog disarm")?;
    stage.ask_until("the startd knows", || Ok(slot_ads("WatchdogHealth")?.contains("disarmed")))?;
    let jobs = padded_jobs(&mut stage, 10..20)?;
    let running = || jobs.iter().filter(|job| job.pid() != 0).count();
    stage.until("the real memory is claimed", |_| Ok(running() >= stock))?;
    stage.pass(Duration::from_secs(20))?;
    ensure!(running() == stock, "{} jobs started on an unguarded node", running());
    sh("condor-watchdog arm")?;
    let at_once = fills_up(&mut stage, &jobs)?;
    ensure!(at_once * 10 >= stock * 18, "{at_once} jobs run, against {stock}");
    stage.note(format!("{at_once} jobs at once, against {stock}"));
    all_grow(&mut stage, &jobs)
}

fn all_grow(stage: &mut Stage, jobs: &[Job]) -> Result<()> {
    jobs.iter().try_for_each(|job| stage.ready(job))?;
    let starts = slot_ads("JobId JobStart")?;
    let start_of = |job: &&Job| {
        starts.lines().find_map(|it| it.strip_prefix(&format!("{} ", job.id))?.parse::<u64>().ok())
    };
    let room = stage.headroom()?.memory / MIB + 102 * jobs.len() as u64;
    // Slowed jobs creep to their last line, at half the floor, if HTCondor is slow to evict. The brake
    // there holds within 4 MiB.
    stage.promises.lowest.memory = MEMORY_RESERVE / 8 - 4 * MIB;
    jobs.iter().for_each(|job| job.progress.waits_allowed.store(u64::MAX, Relaxed));
    stage.until("each has grown or gone", |stage| {
        Ok(jobs.iter().all(|job| job.rounds() > 0 || stage.outcome(job).is_some()))
    })?;
    let was_evicted = |job: &&Job| event_log(job).contains("Job was evicted");
    let (evicted, kept): (Vec<_>, Vec<_>) = jobs.iter().partition(was_evicted);
    // A shortage ends only at 1.5 times the reserve.
    let fit = (room - MEMORY_RESERVE * 3 / 2 / MIB) / REQUEST_MIB;
    ensure!(
        !evicted.is_empty() && kept.len() as u64 >= fit,
        "{} stayed, where {fit} fit",
        kept.len()
    );
    ensure!(
        kept.iter().map(start_of).max() <= evicted.iter().map(start_of).min(),
        "{:?} were evicted, and the starts were {starts}",
        evicted.iter().map(|job| &job.id).collect::<Vec<_>>()
    );

    jobs.iter().for_each(|job| job.progress.should_finish.store(true, Relaxed));
    stage.until("all have completed", |stage| {
        Ok(jobs.iter().all(|job| stage.outcome(job) == Some(Outcome::Completed)))
    })?;
    ensure!(!jobs.iter().any(|job| event_log(job).contains("Job was held")), "a job was held");
    let evictions: usize =
        jobs.iter().map(|job| event_log(job).matches("Job was evicted").count()).sum();
    stage.note(format!("{} evicted, {evictions} times in all", evicted.len()));
    stage.note_lowest_memory();
    Ok(())
}
