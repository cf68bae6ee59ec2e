//! Disk runaways that must be caught in time.

use std::fs;
use std::time::Duration;

use anyhow::{Result, bail};
use watchdog_tests::MIB;

use super::Scenario;
use super::runaway::Resource::Disk;
use crate::harm::Harm::{InodesGone, PartitionFull};
use crate::harm::NotApplicable;
use crate::machine::{DATA, EXECUTE, Filesystem, Machine, sh};
use crate::stage::{Setup, Spec, Stage, watchdog};

pub const ALL: &[Scenario] = &[
    ("disk_write", &[PartitionFull], |it| Disk.catches_the_usual_runaway(Stage::plain(it, "")?)),
    ("disk_one_huge_write", &[PartitionFull], |it| {
        catches(it, "write-at-once:1536", &["and asked for 1.5 GiB more at once"])
    }),
    ("disk_writev", &[PartitionFull], |it| {
        catches_fio(it, "--ioengine=vsync --iodepth=32 --iodepth_batch=32")
    }),
    ("disk_o_direct", &[PartitionFull], |it| {
        catches_tool(it, "dd if=/dev/zero of=out bs=1M oflag=direct")
    }),
    ("disk_io_uring", &[PartitionFull], |it| catches_fio(it, "--ioengine=io_uring --iodepth=8")),
    ("disk_aio", &[PartitionFull], |it| {
        catches_fio(it, "--ioengine=libaio --iodepth=8 --direct=1")
    }),
    ("disk_splice", &[PartitionFull], |it| catches_fio(it, "--ioengine=splice")),
    ("disk_copy_file_range", &[PartitionFull], |it| {
        catches(it, "copy-range", &["Largest file: copy, "])
    }),
    ("disk_shared_mapping", &[PartitionFull], |it| {
        catches(it, "write-mapped", &["Largest file: mapped, "])
    }),
    ("disk_cp", &[PartitionFull], |it| {
        catches_tool(it, &format!("truncate -s 2G {DATA}/in; cp --sparse=never {DATA}/in out"))
    }),
    ("disk_tar", &[PartitionFull], |it| {
        catches_tool(it, &format!("truncate -s 2G {DATA}/out; tar -C {DATA} -c out | tar -x"))
    }),
    ("disk_fallocate_at_once", &[PartitionFull], |it| {
        catches(it, "fallocate:2048", &["and asked for 2.0 GiB more at once"])
    }),
    ("disk_fallocate_through_io_uring", &[PartitionFull], uring_fallocate),
    ("disk_deleted_file", &[PartitionFull], |it| {
        catches(it, "write-deleted", &["Largest file: hidden (deleted), "])
    }),
    ("disk_neighbours_wait_at_the_floor", &[PartitionFull], neighbours_wait),
    ("disk_shared_with_the_system", &[PartitionFull], beside_the_system),
    ("disk_inodes_by_empty_files", &[InodesGone], |it| exhausts_inodes(it, "create-files:1000000")),
    ("disk_inodes_by_directories", &[InodesGone], |it| {
        exhausts_inodes(it, "create-directories:1000000")
    }),
];

fn catches(machine: &mut Machine, step: &str, phrases: &[&str]) -> Result<()> {
    let runaway = Spec::new("runaway", &format!("wait {step} work"));
    Disk.catches(&mut Stage::quick(machine)?, &runaway, phrases)
}

fn catches_tool(machine: &mut Machine, line: &str) -> Result<()> {
    Disk.catches(
        &mut Stage::quick(machine)?,
        &Spec::shell("runaway", line),
        &["Largest file: out, "],
    )
}

fn catches_fio(machine: &mut Machine, options: &str) -> Result<()> {
    let common = "--name=job --filename=out --rw=write --bs=128k --size=4g --fallocate=none --create_on_open=1";
    catches_tool(machine, &format!("exec fio {common} {options}"))
}

/// The partition also holds files that are no job's, and a service that keeps adding to them.
fn beside_the_system(machine: &mut Machine) -> Result<()> {
    machine.format_execute("")?;
    sh("mkdir /scratch/var; dd if=/dev/zero of=/scratch/var/packages bs=1M count=150")?;
    let mut stage = Stage::new(machine, &Setup { keeps_partition: true, ..Setup::default() })?;
    let log = "while dd if=/dev/zero of=/scratch/var/log bs=256k count=1 oflag=append conv=notrunc status=none; do sleep 0.3; done";
    let mut service = std::process::Command::new("sh").args(["-c", log]).spawn()?;
    let outcome = Disk.catches(&mut stage, &Disk.runaway(), &[]);
    let has_failed = service.try_wait()?.is_some();
    service.kill()?;
    service.wait()?;
    outcome?;
    anyhow::ensure!(
        !has_failed && fs::metadata("/scratch/var/log")?.len() > MIB,
        "the service could not write"
    );
    Ok(())
}

/// The gate cannot stop this call, so the partition may fill. The neighbour has to wait it out.
fn uring_fallocate(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::quick(machine)?;
    stage.promises.lowest.disk = 0;
    let honest = stage.start(&Disk.honest())?;
    // Not the true headroom: XFS refuses the whole call rather than take back what it has lent.
    let figures = nix::sys::statvfs::statvfs(EXECUTE)?;
    let free = stage.headroom()?.disk.min(figures.blocks_available() * figures.fragment_size());
    let steps = format!("wait attempt-uring-fallocate:{} append", free / MIB - 8);
    let runaway = stage.start(&Spec::new("runaway", &steps))?;
    runaway.go();
    Disk.is_held(&mut stage, &runaway, &["Largest file: allocated, "])?;
    stage.finishes(&honest)
}

/// A writer outside the jobs, as the starter is, takes the very last block.
fn neighbours_wait(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    stage.promises.lowest.disk = 0;
    let honest = stage.start(&Disk.honest())?;
    let most = stage.headroom()?.disk / MIB - 100;
    sh(&format!("fallocate -l {most}M /scratch/input; ! dd if=/dev/zero of=/scratch/more bs=64k"))?;
    stage.while_running(&honest, "is paused", || honest.is_paused())?;
    stage.pass(Duration::from_secs(4))?;
    sh("rm /scratch/input /scratch/more")?;
    stage.finishes(&honest)
}

fn exhausts_inodes(machine: &mut Machine, step: &str) -> Result<()> {
    // Few inodes, or this would take minutes under emulation.
    let mkfs_options = match machine.filesystem {
        Filesystem::Ext4 => "-N 4096",
        Filesystem::Xfs => "-i maxpct=1",
        Filesystem::Btrfs => bail!(NotApplicable("btrfs has no limit on inodes to run out of")),
    };
    let mut stage = Stage::new(machine, &Setup { mkfs_options, ..Setup::default() })?;
    // A quarter of the reserve, which is a little over 6% here.
    stage.promises.lowest.inodes = stage.headroom()?.inodes / 64;
    let honest = stage
        .start(&Spec::new("honest", "create-files:500 fallocate:100 work-appending").disk(200))?;
    let runaway = stage.submit(&Spec::new("runaway", step))?;
    stage.is_held(&runaway, 104, &["files and directories", "inodes left"])?;
    anyhow::ensure!(watchdog::verdict_on("runaway")?["resource"] == "inodes");
    stage.note(format!("lowest free inodes {}", stage.monitor.lowest().inodes));
    stage.finishes_untouched(&honest)
}
