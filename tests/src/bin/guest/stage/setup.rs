//! Sets a stage up on a clean node, and clears it away again.

use std::time::Duration;

use anyhow::Result;

use super::monitor::{Headroom, Monitor};
use super::watchdog::{ACCOUNTS, EXPLANATIONS, STATE};
use super::{Batch, DISK_RESERVE, MEMORY_RESERVE, Promises, Stage, condor, job, plain};
use crate::machine::{AS_ENABLED, DATA, EXECUTE, LOGS, Machine, sh};

const DEADLINE: Duration = Duration::from_secs(240);
/// A job that nobody stops fails as soon as the partition is full. Its files stay for this long,
/// so that the observer does not miss them.
const TIME_TO_SEE_A_HARM: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Plain,
    /// Plain, but it takes over the daemon and the partition if the last scenario was quick too.
    Quick,
    Condor,
}

#[derive(Default)]
pub struct Setup<'a> {
    pub kind: Kind,
    /// The configuration file. Keys of `[scheduler]` must be written `scheduler.key`.
    pub settings: &'a str,
    pub pool_settings: &'a str,
    /// A drop-in that was saved earlier, in place of the one that this build prints.
    pub drop_in: Option<&'a str>,
    pub mkfs_options: &'a str,
    /// How long an ended job's cgroup and files stay, without HTCondor.
    pub lingers_for: Duration,
    /// Uses what is mounted, without formatting it.
    pub keeps_partition: bool,
    /// The scenario starts the daemon itself.
    pub starts_no_daemon: bool,
}

impl<'a> Stage<'a> {
    pub fn plain(machine: &'a mut Machine, settings: &str) -> Result<Self> {
        Self::new(machine, &Setup { settings, ..Setup::default() })
    }

    /// A job's share of the partition is small, so that a runaway is soon over.
    pub fn quick(machine: &'a mut Machine) -> Result<Self> {
        let keeps_partition = machine.spare_watchdog.is_some();
        let (kind, settings) = (Kind::Quick, "disk.per_core = '100M'");
        Self::new(machine, &Setup { kind, settings, keeps_partition, ..Setup::default() })
    }

    /// The watchdog runs with no configuration file.
    pub fn condor(machine: &'a mut Machine) -> Result<Self> {
        Self::condor_with(machine, "", "")
    }

    pub fn condor_with(
        machine: &'a mut Machine,
        pool_settings: &str,
        settings: &str,
    ) -> Result<Self> {
        Self::new(
            machine,
            &Setup { kind: Kind::Condor, settings, pool_settings, ..Setup::default() },
        )
    }

    /// The pool starts with the drop-in that `enable` would write for these settings.
    pub fn as_enabled_with(
        machine: &'a mut Machine,
        pool_settings: &str,
        settings: &str,
    ) -> Result<Self> {
        let file = "/run/settings.toml";
        std::fs::write(file, settings)?;
        let drop_in = sh(&format!("condor-watchdog condor-config {AS_ENABLED} --config {file}"))?;
        let (kind, drop_in) = (Kind::Condor, Some(drop_in.as_str()));
        Self::new(machine, &Setup { kind, settings, pool_settings, drop_in, ..Setup::default() })
    }

    pub fn new(machine: &'a mut Machine, setup: &Setup) -> Result<Self> {
        let spare = machine.spare_watchdog.take().filter(|_| setup.kind == Kind::Quick);
        let (batch, settings): (Box<dyn Batch>, _) = if setup.kind == Kind::Condor {
            machine.start_pool(setup.pool_settings, setup.drop_in)?;
            (Box::new(condor::Condor), setup.settings.into())
        } else {
            if !setup.keeps_partition {
                machine.format_execute(setup.mkfs_options)?;
            }
            let settings = format!("scheduler.kind = 'cgroup'\n{}", setup.settings);
            let at_least = if machine.with_watchdog { Duration::ZERO } else { TIME_TO_SEE_A_HARM };
            (Box::new(plain::Plain::new(setup.lingers_for.max(at_least))?), settings)
        };
        let stale = match spare {
            Some(_) => format!("{LOGS}/*.out {EXECUTE}/*"),
            None => format!("{LOGS}/* {STATE}/* {EXPLANATIONS}/* {ACCOUNTS}"),
        };
        sh(&format!(
            "rm -rf {stale} {DATA}/*; chmod 777 {LOGS}; mkdir -p {}
             sync; echo 3 > /proc/sys/vm/drop_caches; echo 60 > /proc/sys/vm/swappiness",
            job::PROGRESS_DIRECTORY
        ))?;
        let lowest = Headroom { memory: MEMORY_RESERVE / 4, disk: DISK_RESERVE / 4, inodes: 1 };
        let deadline = if machine.with_watchdog { DEADLINE } else { DEADLINE / 2 };
        let mut stage = Self {
            monitor: Monitor::start(machine.filesystem)?,
            machine,
            kind: setup.kind,
            promises: Promises {
                lowest,
                no_swap_at_all: false,
                jobs_may_swap: false,
                oom_kills: 0,
            },
            deadline,
            watchdog: spare,
            has_service: false,
            settings,
            batch,
            jobs: Vec::new(),
        };
        if stage.watchdog.is_some() {
            // The last victim's space counts as on its way for two seconds after it has gone.
            stage.pass(Duration::from_secs(1))?;
        } else if !setup.starts_no_daemon {
            stage.start_watchdog()?;
        }
        Ok(stage)
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        self.machine.spare_watchdog = self.watchdog.take().filter(|_| self.kind == Kind::Quick);
        let clear_up = match self.kind {
            _ if self.machine.has_systemd => format!(
                "journalctl -u 'condor-watchdog*' -u docker > {LOGS}/daemon.log
                 dpkg --purge condor-watchdog; rm -rf /run/systemd/system/condor-watchdog.*"
            ),
            Kind::Quick => "true".into(),
            Kind::Plain | Kind::Condor => "condor-watchdog release".into(),
        };
        if let Err(error) = sh(&clear_up).and(self.batch.end_all()) {
            println!("guest: clearing up: {error:#}");
        }
    }
}
