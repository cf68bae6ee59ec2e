//! The guard follows the limit that binds, and sizes that change under it.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use watchdog_tests::MIB;

use crate::boot::disk;
use crate::machine::{DATA, EXECUTE, Filesystem, Machine, sh};
use crate::scenarios::runaway::Resource::{Disk, Memory};
use crate::scenarios::runaway::canary_is_caught;
use crate::stage::{PARENT, Setup, Spec, Stage, watchdog};

const SECOND_CPU: &str = "/sys/devices/system/cpu/cpu1/online";

pub fn memory_max(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    fs::write(format!("{PARENT}/memory.max"), "1300M")?;
    let honest = stage.start(&Spec::new("honest", "hold:600 work").memory(700))?;
    let runaway = stage.start(&Memory.runaway())?;
    runaway.go();
    Memory.is_held(&mut stage, &runaway, &[])?;
    let used = watchdog::verdict_on("runaway")?["used"].as_u64().context("no figure")? / MIB;
    ensure!((380..=450).contains(&used), "it was held at {used} MiB, and 444 leave the reserve");
    ensure!(watchdog::status()?["resources"][0]["limited_by"] == PARENT, "status names no limit");
    ensure!(sh("condor-watchdog status")?.contains(&format!("memory.max of {PARENT}")));
    stage.finishes_untouched(&honest)
}

/// Another filesystem is mounted on the execute directory, and is then grown.
pub fn partition_changes(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.reserve = '20%'\ndisk.per_core = '1M'")?;
    let device = disk("execute2")?;
    let (make, grow) = match stage.machine.filesystem {
        Filesystem::Ext4 => {
            (format!("mkfs.ext4 -qF -b 4096 {device:?} 400M"), format!("resize2fs {device:?}"))
        }
        Filesystem::Xfs => {
            (format!("mkfs.xfs -qf -d size=400m {device:?}"), format!("xfs_growfs {EXECUTE}"))
        }
        Filesystem::Btrfs => (
            format!("mkfs.btrfs -qf -b 400M {device:?}"),
            format!("btrfs filesystem resize max {EXECUTE}"),
        ),
    };
    sh(&format!(
        "! mountpoint -q /scratch2 || umount /scratch2; {make}; mount {device:?} {EXECUTE}"
    ))?;
    let outcome = (|| {
        let reserve = || {
            anyhow::Ok(watchdog::status()?["resources"][1]["reserve"].as_u64().unwrap_or(0) / MIB)
        };
        stage.ask_until("the new mount is guarded", || Ok((50..=80).contains(&reserve()?)))?;
        canary_is_caught(&mut stage)?;
        sh(&grow)?;
        stage.ask_until("the reserve has grown", || Ok(reserve()? > 170))?;
        let runaway = stage.start(&Spec::new("runaway", "wait fallocate:600 append"))?;
        runaway.go();
        Disk.is_held(&mut stage, &runaway, &[])?;
        let left = watchdog::verdict_on("runaway")?["headroom"].as_u64().unwrap_or(0) / MIB;
        ensure!(left > 165, "it was held with {left} MiB left");
        Ok(())
    })();
    sh(&format!("umount -l {EXECUTE}")).and(outcome)
}

pub fn cpu_comes_online(machine: &mut Machine) -> Result<()> {
    fs::write(SECOND_CPU, "0")?;
    let stage = Stage::new(machine, &Setup::default());
    fs::write(SECOND_CPU, "1")?;
    let mut stage = stage?;
    stage.pass(Duration::from_secs(12))?;
    sh(&format!("head -c 64M /dev/zero > {DATA}/file; sync; echo 1 > /proc/sys/vm/drop_caches"))?;
    let line = format!("exec taskset -c 1 workload load-mapped-file:{DATA}/file work");
    let job = stage.start(&Spec::shell("job", &line))?;
    let major_faults =
        || anyhow::Ok(watchdog::job_status("job")?["counts"]["major_faults"].as_u64());
    sh(&format!("taskset -p -c 1 {}", job.pid()))?;
    let before = major_faults()?;
    job.go();
    stage.while_running(&job, "has read its file", || job.rounds() > 0)?;
    stage.deadline = Duration::from_secs(5);
    stage.ask_until("its major faults are counted", || Ok(major_faults()? > before))?;
    stage.finishes_untouched(&job)
}
