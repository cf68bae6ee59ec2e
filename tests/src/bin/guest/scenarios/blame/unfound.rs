//! Disk that a job takes where no walk finds it, and the innocent jobs that look as if they did.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use watchdog_tests::{MIB, PROGRESS_VARIABLE};

use crate::harm::NotApplicable;
use crate::machine::{EXECUTE, Filesystem, Machine, sh};
use crate::scenarios::runaway::Resource::Disk;
use crate::scenarios::runaway::canary_is_caught;
use crate::stage::{DISK_RESERVE, Job, Outcome, Setup, Spec, Stage, watchdog};

const SETTINGS: &str = "disk.per_core = '1M'";
const SPOOL: &str = "/scratch/spool";
const MOUNTED: &str = "/run/image";
const UNFOUND: &str = "could not be found in its files";

/// An honest job that keeps writing, and leaves this many MiB free.
fn leave_free(stage: &mut Stage, free: u64) -> Result<Job> {
    let size = stage.headroom()?.disk / MIB - free;
    let steps = format!("fallocate:{size} work-appending");
    stage.start(&Spec::new("honest", &steps).disk(size + 50))
}

fn start_appending_to_the_spool(stage: &mut Stage) -> Result<Job> {
    sh(&format!("install -o alice /dev/null {SPOOL}"))?;
    let line = format!("exec dd if=/dev/zero bs=128k >> {SPOOL}");
    let runaway = stage.start(&Spec::shell("runaway", &line))?;
    runaway.go();
    Ok(runaway)
}

pub fn spool(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, SETTINGS)?;
    let over = stage.start(&Spec::new("over", "append:60 work"))?;
    let honest = leave_free(&mut stage, 300)?;
    let runaway = start_appending_to_the_spool(&mut stage)?;
    Disk.is_held(&mut stage, &runaway, &[UNFOUND, &format!("wrote last: {SPOOL}.")])?;
    ensure!(watchdog::verdict_on("runaway")?["action"] == "hold");
    ensure!(!watchdog::has_event("alarm", "outside the jobs")?, "the outside was blamed");
    stage.pass(Duration::from_secs(4))?;
    stage.finishes_untouched(&over)?;
    stage.finishes_untouched(&honest)
}

pub fn past_its_limit(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, &format!("{SETTINGS}\ndisk.job_limit = '100M'"))?;
    let runaway = start_appending_to_the_spool(&mut stage)?;
    Disk.is_held(&mut stage, &runaway, &[UNFOUND, "past this node's limit of 100 MiB"])?;
    let used = watchdog::verdict_on("runaway")?["used"].as_u64().context("no figure")? / MIB;
    ensure!(used <= 150, "it was held at {used} MiB");
    stage.note(format!("held at {used} MiB"));
    Ok(())
}

/// The neighbour writes and deletes so much that the counts prove nothing until it waits.
pub fn beside_a_busy_neighbour(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, SETTINGS)?;
    // Each of the two may be tried below the floor.
    stage.promises.lowest.disk = MIB;
    let honest = leave_free(&mut stage, 250)?;
    let busy = stage.start(&Spec::new("busy", "keep-rewriting:2"))?;
    stage.pass(Duration::from_secs(4))?;
    let runaway = start_appending_to_the_spool(&mut stage)?;
    stage.is_held(&runaway, 104, &[UNFOUND])?;
    stage.note_lowest_disk();
    sh(&format!("rm {SPOOL}"))?;
    stage.finishes(&busy)?;
    stage.finishes(&honest)
}

pub fn metadata(machine: &mut Machine) -> Result<()> {
    let (mkfs_options, attribute_size, reserve, free) = match machine.filesystem {
        Filesystem::Ext4 => ("-O ea_inode", 60_000, 64, 90),
        Filesystem::Xfs => ("", 60_000, 64, 90),
        // It takes up to 220 MiB for metadata at once, which on so small a partition is far past 5%.
        Filesystem::Btrfs => ("", 15_000, 256, 340),
    };
    let settings = format!("{SETTINGS}\ndisk.reserve = '{reserve}M'");
    let setup = Setup { settings: &settings, mkfs_options, ..Setup::default() };
    let attributes = format!("set-attributes:{attribute_size}");
    // Each gets a new partition, as btrfs may keep the room that it has set aside for metadata.
    for (name, step) in [("attributes", attributes.as_str()), ("links", "link-long-names")] {
        let mut stage = Stage::new(machine, &setup)?;
        let honest = leave_free(&mut stage, free)?;
        let runaway = stage.start(&Spec::new(name, &format!("wait {step}")).disk(5))?;
        runaway.go();
        stage.is_held(&runaway, 104, &["of disk"]).context(name)?;
        stage.note_lowest_disk();
        stage.finishes(&honest)?;
    }
    Ok(())
}

pub fn subvolume(machine: &mut Machine) -> Result<()> {
    if machine.filesystem != Filesystem::Btrfs {
        bail!(NotApplicable("only btrfs has subvolumes"));
    }
    let mut stage = Stage::plain(machine, SETTINGS)?;
    sh("btrfs subvolume create /scratch/other; chmod 777 /scratch/other")?;
    let honest = leave_free(&mut stage, 300)?;
    let line = "exec dd if=/dev/zero of=/scratch/other/out bs=128k";
    let runaway = stage.start(&Spec::shell("runaway", line))?;
    runaway.go();
    Disk.is_held(&mut stage, &runaway, &[UNFOUND, "wrote last: /scratch/other/out."])?;
    stage.finishes_untouched(&honest)
}

/// The partition loses the space only as the kernel writes the image back.
pub fn image(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, SETTINGS)?;
    let honest = leave_free(&mut stage, 300)?;
    let line = format!("cd {MOUNTED}; exec workload append");
    let runaway = stage.start(&Spec::shell("runaway", &line))?;
    sh(&format!(
        "modprobe loop; mkdir -p {MOUNTED}; cd {EXECUTE}/runaway; truncate -s 4G image
         mkfs.ext4 -q -T largefile4 -O ^has_journal image; mount -o loop image {MOUNTED}
         chown alice {MOUNTED}"
    ))?;
    runaway.go();
    let outcome = Disk.is_held(&mut stage, &runaway, &[]).and_then(|_| {
        sh("sync")?;
        stage.pass(Duration::from_secs(2))
    });
    stage.note_lowest_disk();
    sh(&format!("umount -l {MOUNTED}")).and(outcome)?;
    stage.finishes(&honest)
}

/// Root fills the cached holes of a sparse file, which no probe counts, while a job writes and deletes.
pub fn outsider(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, SETTINGS)?;
    let honest = leave_free(&mut stage, 300)?;
    let busy = stage.start(&Spec::new("busy", "keep-rewriting:2").disk(20))?;
    let root = Spec::new("root", "");
    root.new_progress()?;
    sh("truncate -s 240M /scratch/sparse")?;
    let mut outsider = Command::new("workload");
    outsider.env(PROGRESS_VARIABLE, root.progress_file());
    let mut outsider = outsider.arg("fill-cached-holes-of:/scratch/sparse").spawn()?;
    stage.until("root has written", |_| Ok(outsider.try_wait()?.is_some()))?;
    ensure!(stage.headroom()?.disk < DISK_RESERVE, "the partition is not short");
    stage.pass(Duration::from_secs(12))?;
    stage.finishes(&busy)?;
    stage.finishes(&honest)?;
    sh("rm /scratch/sparse")?;
    canary_is_caught(&mut stage)
}

/// Each write is larger than what is free, and takes nothing.
pub fn preallocated(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, SETTINGS)?;
    if stage.machine.filesystem == Filesystem::Btrfs {
        // It sets space aside for such a write until writeback, or until another write needs it.
        // The observer takes that for use, so here the neighbour's writes show that none is lacking.
        stage.promises.lowest.disk = 0;
    }
    let over = stage.start(&Spec::new("over", "append:60 work-appending"))?;
    let size = (stage.headroom()?.disk / MIB - 150) / 3;
    let line = format!(
        "fallocate -l {}M data; dd if=/dev/zero of=data bs={size}M count=3 conv=notrunc",
        3 * size
    );
    let job = stage.start(&Spec::shell("job", &line).memory(400).disk(3 * size + 10))?;
    job.go();
    stage.deadline = Duration::from_secs(50);
    stage.ends(&job, &Outcome::Completed)?;
    stage.finishes(&over)?;
    canary_is_caught(&mut stage)
}
