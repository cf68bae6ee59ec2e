//! Proves each probe, the brake, the gate and the freezer on the running kernel.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use watchdog_ebpf::Counts;

use super::Findings;
use super::rig::Rig;
use super::workload::{SIZE, Workload};
use crate::model::{Bytes, Capability, Filesystem, Finding, Missing, Resource, TimedOut};
use crate::process;
use crate::state::RUN_DIRECTORY;

const WHOLE: u64 = SIZE as u64;
const OTHER_KERNEL: &str = "Do not enforce on this kernel. Boot a tested one (docs/install.md).";
const OTHER_FILESYSTEM: &str = "Do not enforce here. Use ext4, XFS or btrfs on a tested kernel.";

pub async fn try_out(
    partitions: &[Filesystem],
    wants_gate: bool,
    findings: &mut Findings,
) -> Result<()> {
    process::require_cgroup_v2()?;
    process::raise_limits()?;
    process::make_run_directory()?;
    let mut rig = Rig::new(partitions, wants_gate)?;
    let missing = rig.attachment.missing.clone();
    if missing.is_empty() {
        findings
            .add(Finding::ok("The kernel has BTF and cgroup v2, and takes every probe.".into()));
    }
    for Missing { capability, what, fix } in missing.iter().cloned() {
        findings
            .add(if capability.is_a_brake() { Finding::error } else { Finding::advice }(what, fix));
    }
    if !wants_gate {
        findings.add(Finding::advice(
            "The gate is switched off, so one huge call can fill a partition or the memory.".into(),
            "Unless jobs' small reads and writes matter more, remove gate = false and restart."
                .into(),
        ));
    } else if rig.attachment.gate_is_live() {
        let cost = if rig.attachment.holds_system_calls {
            "It holds the system calls themselves, so reads pass no hook."
        } else {
            "Without error injection in the kernel, every read passes it too."
        };
        findings.add(Finding::ok(format!("The gate is attached. {cost}")));
    }
    if missing.iter().any(|missing| missing.capability.is_a_brake()) {
        return Ok(());
    }
    let gate = if rig.attachment.gate_is_live() { "gate, " } else { "" };
    let mut conclude = |place: &str, outcome: Result<()>, fix: &str| {
        findings.add(match outcome {
            Ok(()) => Finding::ok(format!(
                "{place}: the probes count, and brake, {gate}freeze and resume work."
            )),
            Err(error) if error.is::<TimedOut>() => {
                Finding::failure(&error.context(place.to_owned()))
            }
            Err(error) => Finding::error(format!("{place}: {error:#}"), fix.into()),
        });
    };
    conclude("Memory", memory(&mut rig).await, OTHER_KERNEL);
    for (index, partition) in partitions.iter().enumerate() {
        let outcome = disk(&mut rig, &partition.path, Resource::Disk(index)).await;
        conclude(&partition.path.display().to_string(), outcome, OTHER_FILESYSTEM);
    }
    Ok(())
}

async fn memory(rig: &mut Rig) -> Result<()> {
    let directory = Path::new(RUN_DIRECTORY);
    let counts = braked(rig, Workload::TouchMemory, directory, Resource::Memory).await?;
    ensure!(counts.minor_faults > 0, "page faults are not counted");
    gated(rig, Workload::Populate, directory, Resource::Memory).await
}

async fn disk(rig: &mut Rig, directory: &Path, on: Resource) -> Result<()> {
    if rig.has(Capability::NewFiles) {
        ensure!(
            counted(rig, Workload::CreateFile, directory).await?.files > 0,
            "no file is counted"
        );
    }
    braked(rig, Workload::SmallWrites, directory, on).await?;
    for workload in [Workload::Fallocate, Workload::Write, Workload::Writev] {
        gated(rig, workload, directory, on).await?;
    }
    // There, a mapped page is memory, and is never read from a disk.
    if statfs(directory)?.filesystem_type() != TMPFS_MAGIC {
        let written = counted(rig, Workload::WriteMapped, directory).await?.written;
        let is_counted = written >= WHOLE / 2 || !rig.has(Capability::MappedWrites);
        ensure!(is_counted, "writes through a mapping are not counted");
        let faults = counted(rig, Workload::ReadMapped, directory).await?.major_faults;
        ensure!(faults > 0 || !rig.has(Capability::MajorFaults), "major faults are not counted");
    }
    // Where root may not use io_uring, no job may.
    if rig.has(Capability::IoUring) && io_uring::IoUring::new(1).is_ok() {
        let trial = rig.start(Workload::UringWrite, directory).await?;
        let thread = trial.pid();
        rig.enforcer.calls().plant_mark(thread)?;
        rig.finish(trial).await.context("io_uring")?;
        let is_left = rig.enforcer.calls().list().iter().any(|(it, _)| *it == thread);
        ensure!(!is_left, "writes through io_uring are not seen");
    }
    Ok(())
}

async fn counted(rig: &mut Rig, workload: Workload, directory: &Path) -> Result<Counts> {
    let trial = rig.start(workload, directory).await?;
    rig.finish(trial).await.with_context(|| format!("the trial {workload:?}"))
}

async fn braked(
    rig: &mut Rig,
    workload: Workload,
    directory: &Path,
    on: Resource,
) -> Result<Counts> {
    let trial = async {
        let mut trial = rig.start(workload, directory).await?;
        let used = rig.stop_and_resume(&mut trial, on).await?.used;
        ensure!(used < WHOLE * 3 / 4, "the job was stopped only after {}", Bytes(used));
        rig.finish(trial).await
    };
    trial.await.context("the trial of the brake")
}

async fn gated(rig: &mut Rig, workload: Workload, directory: &Path, on: Resource) -> Result<()> {
    let needed = match workload {
        Workload::Fallocate => Capability::Allocations,
        Workload::Writev => Capability::GateForWritev,
        Workload::Populate => Capability::GateForMappings,
        _ => Capability::GateForFiles,
    };
    if !rig.attachment.gate_is_live() || !rig.has(needed) {
        return Ok(());
    }
    let trial = async {
        let mut trial = rig.start(workload, directory).await?;
        let stopped = rig.stop_and_resume(&mut trial, on).await?;
        ensure!(stopped.asked >= WHOLE && stopped.used < WHOLE / 4, "the call was not held");
        rig.finish(trial).await.map(drop)
    };
    trial.await.with_context(|| format!("the trial of the gate for {workload:?}"))
}
