//! The guest's disks, users and pool, which outlast a scenario.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use nix::sys::mman::{MlockAllFlags, mlockall};
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};

use crate::boot::disk;
use crate::stage::slowings;
use crate::stage::watchdog::Watchdog;

pub const EXECUTE: &str = "/scratch/execute";
pub const SECOND_EXECUTE: &str = "/scratch2/execute";
/// Another filesystem, which is not guarded.
pub const DATA: &str = "/data";
/// The present scenario's logs.
pub const LOGS: &str = "/var/log/scenario";
pub const DROP_IN: &str = "/etc/condor/config.d/99-watchdog.conf";
/// With this, `condor-config` prints the drop-in that `enable` would write, which needs systemd.
pub const AS_ENABLED: &str = "--lenient";
pub const NO_MEMORY_LIMIT: &str = "CGROUP_MEMORY_LIMIT_POLICY = none";
pub const USER: u32 = 1000;

const POOL_SETTINGS: &str = "
EXECUTE = /scratch/execute
NUM_CPUS = 4
RUNBENCHMARKS = false
# A site that lets jobs retire for an hour, which a verdict has to override.
MAXJOBRETIREMENTTIME = 3600
# The rest only saves time under emulation.
ENABLE_URL_TRANSFERS = false
DOCKER =
SEC_DEFAULT_ENCRYPTION = optional
SEC_DEFAULT_INTEGRITY = optional
NEGOTIATOR_INTERVAL = 5
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_MIN_INTERVAL = 1
";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Filesystem {
    Ext4,
    Xfs,
    Btrfs,
}

pub struct Machine {
    pub filesystem: Filesystem,
    pub has_systemd: bool,
    pub with_watchdog: bool,
    /// Figures that the present scenario has measured.
    pub notes: Vec<String>,
    /// Left running by one scenario for the next, since a start is slow under emulation.
    pub spare_watchdog: Option<Watchdog>,
    /// The extra settings of the pool and its saved drop-in, while it runs.
    pool: Option<(String, Option<String>)>,
}

/// Runs a command line, and returns its output.
pub fn sh(line: &str) -> Result<String> {
    let output = Command::new("sh").args(["-ec", line]).stdin(Stdio::inherit()).output()?;
    ensure!(
        output.status.success(),
        "`{line}` failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}

impl Machine {
    pub fn new(filesystem: Filesystem, has_systemd: bool) -> Result<Self> {
        // The observer must neither be swapped out nor stall. Its jobs may lock memory too.
        setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY)?;
        mlockall(MlockAllFlags::MCL_CURRENT)?;
        if has_systemd {
            sh("timeout 120 sh -c 'until systemctl is-active basic.target; do sleep 1; done'")?;
        }
        let (data, swap) = (disk("data")?, disk("swap")?);
        sh(&format!(
            "ip link set lo up
             mkdir -p {DATA} /scratch /scratch2 /run/condor /run/lock/condor {LOGS}
             chown condor: /run/condor /run/lock/condor
             useradd --create-home --uid {USER} alice
             mkfs.ext4 -q -O ^has_journal {data:?}; mount -o noinit_itable {data:?} {DATA}; chmod 1777 {DATA}
             mkswap {swap:?}; swapon {swap:?}
             sysctl --quiet --ignore kernel.io_uring_disabled=0
             echo +memory +cpu > /sys/fs/cgroup/cgroup.subtree_control"
        ))?;
        // The kernel patches its scheduler for the first quota and the last. Under load, QEMU's
        // emulation then now and again runs a stale breakpoint, and the guest dies.
        sh("cd /sys/fs/cgroup; mkdir patched-once; echo 100000 > patched-once/cpu.max")?;
        slowings::follow()?;
        Ok(Self {
            filesystem,
            has_systemd,
            with_watchdog: true,
            notes: Vec::new(),
            spare_watchdog: None,
            pool: None,
        })
    }

    /// `options` go to mkfs.
    pub fn format_execute(&mut self, options: &str) -> Result<()> {
        self.spare_watchdog = None;
        self.stop_pool()?;
        self.format("execute", "/scratch", options)
    }

    /// On an image that takes room only for the filesystem's own records.
    pub fn format_execute_as_sparse(&mut self, gib: u64) -> Result<()> {
        self.spare_watchdog = None;
        self.stop_pool()?;
        let image = Path::new("/var/tmp/sparse.img");
        sh(&format!(
            "modprobe loop; ! mountpoint -q /scratch || umount /scratch
             rm -f {image:?}; truncate -s {gib}G {image:?}"
        ))?;
        let options = match self.filesystem {
            Filesystem::Ext4 => "-T largefile4 -J size=64",
            Filesystem::Xfs => "-l size=64m",
            Filesystem::Btrfs => "",
        };
        self.format_device(image, "/scratch", options)
    }

    pub fn format(&self, serial: &str, at: &str, options: &str) -> Result<()> {
        self.format_device(&disk(serial)?, at, options)
    }

    fn format_device(&self, device: &Path, at: &str, options: &str) -> Result<()> {
        let (kind, flags) = match self.filesystem {
            Filesystem::Ext4 => ("ext4", "-F"),
            Filesystem::Xfs => ("xfs", "-f"),
            Filesystem::Btrfs => ("btrfs", "-f"),
        };
        // Today's are experimental in most of the kernels, or unknown to them. XFS gets EL9's.
        let features = match self.filesystem {
            Filesystem::Ext4 => "",
            Filesystem::Xfs => "-c options=/usr/share/xfsprogs/mkfs/lts_5.15.conf",
            Filesystem::Btrfs => "-O ^block-group-tree",
        };
        sh(&format!(
            "if mountpoint -q {at}; then umount {at}; fi
             modprobe {kind}
             mkfs.{kind} -q {flags} {features} {options} {device:?}
             mount -t {kind} {device:?} {at}
             install -d -o condor {at}/execute {at}/second"
        ))
        .map(drop)
    }

    /// The guest has no udev to make a volume's device.
    pub fn prepare_for_volumes(&self) -> Result<()> {
        let settings = "activation { udev_sync = 0 udev_rules = 0 }";
        sh(&format!("modprobe loop; modprobe dm_mod; echo '{settings}' > /etc/lvm/lvmlocal.conf"))
            .map(drop)
    }

    pub fn configure_pool(&self, extra: &str) -> Result<()> {
        // A harm to the node shows only if HTCondor lets a job pass its request.
        let limit = if self.with_watchdog { "" } else { NO_MEMORY_LIMIT };
        fs::write(
            "/etc/condor/config.d/50-site.conf",
            format!("{POOL_SETTINGS}{limit}\n{extra}\n"),
        )?;
        // Under systemd, a package brings the binary later, and `enable` writes the drop-in.
        if self.has_systemd {
            return sh(&format!("rm -f {DROP_IN}")).map(drop);
        }
        sh(&format!("condor-watchdog condor-config {AS_ENABLED} > {DROP_IN}")).map(drop)
    }

    /// Leaves a pool alone that already runs with these settings.
    pub fn start_pool(&mut self, extra: &str, saved_drop_in: Option<&str>) -> Result<()> {
        let wanted = Some((extra.into(), saved_drop_in.map(str::to_owned)));
        if self.pool == wanted {
            return Ok(());
        }
        self.format_execute("")?;
        self.format("execute2", "/scratch2", "")?;
        self.configure_pool(extra)?;
        if let Some(text) = saved_drop_in {
            fs::write(DROP_IN, text)?;
        }
        self.pool = wanted;
        // Without systemd, HTCondor still gets a cgroup of its own.
        let by_hand = "cd /sys/fs/cgroup
            mkdir -p system.slice/condor.service
            echo '+memory +cpu +pids +io' | tee cgroup.subtree_control system.slice/cgroup.subtree_control
            echo $$ > system.slice/condor.service/cgroup.procs
            cd /; condor_master < /dev/null > /dev/null 2>&1";
        sh(if self.has_systemd { "systemctl start condor" } else { by_hand })?;
        sh("timeout 240 sh -c 'until condor_status -af Name | grep -q slot && condor_q; do sleep 2; done'")
            .map(drop)
    }

    pub fn stop_pool(&mut self) -> Result<()> {
        if self.pool.take().is_some() {
            sh("pkill -KILL '^condor_' || true")?;
            if self.has_systemd {
                sh("systemctl stop condor")?;
            } else {
                crate::stage::remove_cgroup("/sys/fs/cgroup/system.slice".as_ref())?;
            }
            sh("rm -rf /var/spool/condor/* /var/lib/condor/spool/* /var/log/condor/.*address*")?;
        }
        Ok(())
    }

    /// xtask unpacks the archive from the disk.
    pub fn keep_logs(&self, scenario: &str) -> Result<()> {
        let (kept, archive) = (format!("/var/log/kept/{scenario}"), disk("logs")?);
        let pool_logs = if self.pool.is_some() { "/var/log/condor/*Log*" } else { "" };
        sh(&format!(
            "mkdir -p {kept}; cp -r {LOGS}/. {pool_logs} {kept}; dmesg > {kept}/dmesg
             tar -C /var/log/kept -cf {archive:?} .; sync {archive:?}"
        ))
        .map(drop)
    }
}
