//! Compares a job's reported use with what the node gets back when the job is ended.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use watchdog_tests::MIB;

use super::programs::{Program, Size};
use crate::machine::sh;
use crate::stage::condor::Stalled;
use crate::stage::monitor::{entries, figure};
use crate::stage::{Job, Stage, watchdog};

/// By then the watchdog's figures for an idle job are current, and so are HTCondor's.
const FIGURES_SETTLE: Duration = Duration::from_secs(10);
const TOLERANCE: u64 = 8 * MIB;

struct Frozen<'a> {
    job: &'a Job,
    cgroup: PathBuf,
    scratch: PathBuf,
}

/// In bytes.
#[derive(Clone, Copy)]
struct Use {
    memory: u64,
    disk: u64,
}

pub fn is_what_was_reported(stage: &mut Stage, programs: &[Program], jobs: &[Job]) -> Result<()> {
    let freeze = |(program, job): (&Program, _)| freeze_when_busy(stage, job, program.busy);
    let frozen = programs.iter().zip(jobs).map(freeze).collect::<Result<Vec<_>>>()?;
    stage.pass(FIGURES_SETTLE)?;
    let figures = |job| Ok((reported_by_the_watchdog(job)?, reported_by_htcondor(job)?));
    let figures = jobs.iter().map(figures).collect::<Result<Vec<_>>>()?;

    // HTCondor would end processes of its own along with the job's, and the daemon would run tools.
    stage.signal_watchdog(Signal::SIGSTOP)?;
    let pool = Stalled::new("^condor_")?;
    let mut wrong = Vec::new();
    for (frozen, (ours, theirs)) in frozen.iter().zip(figures) {
        let back = end(stage, frozen)?;
        let memory = ("memory", [ours, back, theirs].map(|figure| figure.memory));
        let disk = ("disk", [ours, back, theirs].map(|figure| figure.disk));
        for (resource, figures @ [reported, given_back, _]) in [memory, disk] {
            let [ours, back, theirs] = figures.map(|bytes| bytes as f64 / MIB as f64);
            let name = &frozen.job.name;
            let row =
                format!("{name} {resource} {ours:.1}, back {back:.1}, HTCondor {theirs:.0} MiB");
            if reported.abs_diff(given_back) > TOLERANCE.max(given_back / 20) {
                wrong.push(row.clone());
            }
            stage.note(row);
        }
    }
    drop(pool);
    stage.signal_watchdog(Signal::SIGCONT)?;
    // A starter whose job is removed just as it reports the job's end waits for a reconnection.
    stage.until("the jobs have ended", |stage| {
        Ok(jobs.iter().all(|job| stage.outcome(job).is_some()))
    })?;
    ensure!(wrong.is_empty(), "the use is not what came back: {wrong:?}");
    Ok(())
}

fn freeze_when_busy<'a>(stage: &mut Stage, job: &'a Job, busy: Size) -> Result<Frozen<'a>> {
    let (cgroup, scratch) = (job.cgroup()?, fs::read_link(format!("/proc/{}/cwd", job.pid()))?);
    let is_busy = || {
        let files = entries(&scratch).flat_map(fs::metadata);
        figure(cgroup.join("memory.stat"), "anon ") >= Some(busy.memory * MIB)
            && files.map(|file| file.len().min(file.blocks() * 512)).sum::<u64>() >= busy.disk * MIB
    };
    stage.while_running(job, "is busy", is_busy)?;
    fs::write(cgroup.join("cgroup.freeze"), "1")?;
    Ok(Frozen { job, cgroup, scratch })
}

fn reported_by_the_watchdog(job: &Job) -> Result<Use> {
    let status = watchdog::job_status(&job.id)?;
    let used = |resource: &str| status[resource]["used"].as_u64().context("its use is unknown");
    Ok(Use { memory: used("memory")?, disk: used("disk")? })
}

fn reported_by_htcondor(job: &Job) -> Result<Use> {
    let figures = sh(&format!("condor_q {} -af MemoryUsage DiskUsage", job.id))?;
    let (mib, kib) = figures.split_once(' ').context("the job has left the queue")?;
    Ok(Use { memory: mib.parse::<u64>()? * MIB, disk: kib.parse::<u64>()? << 10 })
}

/// Returns what that gave back.
fn end(stage: &mut Stage, frozen: &Frozen) -> Result<Use> {
    let before = room(stage)?;
    let processes = frozen.cgroup.join("cgroup.procs");
    sh(&format!("kill -KILL $(cat {processes:?})"))?;
    stage.until("its processes are gone", |_| Ok(fs::read_to_string(&processes)?.is_empty()))?;
    fs::write(frozen.cgroup.join("cgroup.freeze"), "0")?;
    // `MemAvailable` may count cached pages by half, so deleting the files would add to it.
    let memory = room(stage)?.memory.saturating_sub(before.memory);
    // The starter needs its own files to report the job's end.
    sh(&format!(
        "cd {:?}; find . -type f ! -name '_condor*' ! -name '.*' -delete",
        frozen.scratch
    ))?;
    Ok(Use { memory, disk: room(stage)?.disk.saturating_sub(before.disk) })
}

fn room(stage: &mut Stage) -> Result<Use> {
    // XFS and btrfs free blocks in the background, and the kernel some memory.
    for _ in 0..2 {
        nix::unistd::sync();
        stage.pass(Duration::from_millis(400))?;
    }
    let headroom = stage.headroom()?;
    Ok(Use { memory: headroom.memory, disk: headroom.disk })
}
