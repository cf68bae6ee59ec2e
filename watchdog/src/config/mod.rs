//! The configuration file, and what its settings come to on a given node.

mod file;
mod layers;
mod overrides;
mod pilots;
mod reserves;
mod selection;
mod site_choices;
mod source;
mod terms;
mod values;

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use crate::model::{Action, Base, Bytes, Rules};
use file::Origin;
pub use file::TomlFile;
use layers::Layers;
use overrides::Override;
use pilots::Pilots;
pub use reserves::{
    DEFAULT_DISK_RESERVE, DEFAULT_MEMORY_RESERVE, DEFAULT_RESERVE_PERCENT, DefaultReserve,
};
pub use selection::{Name, Selection};
pub use site_choices::{Lenience, Overcommit};
pub use source::{DEFAULT_PATH, Source};
pub use terms::Capacity;
use values::{Count, action, address, keyword};
pub use values::{Grace, Limit, Period, Size, SizeOrShare};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "keyword")]
    pub mode: Mode,
    #[serde(deserialize_with = "action")]
    pub action: Action,
    pub hold_after: Option<Count>,
    pub max_time_over: Option<Period>,
    pub grace: Grace,
    pub warn_ahead: Period,
    pub max_pause: Period,
    pub max_verdicts_per_minute: Count,
    pub gate: bool,
    pub require_headroom: bool,
    pub access_point: bool,
    pub memory: Memory,
    pub disk: Disk,
    #[serde(rename = "override", skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<Override>,
    pub exempt: Selection,
    pub pilots: Pilots,
    pub metrics: Metrics,
    pub scheduler: Scheduler,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Enforce,
    Observe,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Memory {
    pub reserve: Option<SizeOrShare>,
    pub job_limit: Option<Limit>,
    pub per_core: Option<Size>,
    pub job_swap: bool,
    pub lenient: Option<Lenience>,
    pub overcommit: Option<Overcommit>,
    #[serde(skip)]
    reserve_origin: Origin,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Disk {
    pub reserve: Option<SizeOrShare>,
    pub job_limit: Option<Limit>,
    pub per_core: Option<Size>,
    #[serde(skip)]
    reserve_origin: Origin,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    #[serde(deserialize_with = "address")]
    pub listen: Option<SocketAddr>,
    pub textfile: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scheduler {
    #[serde(deserialize_with = "keyword")]
    pub kind: SchedulerKind,
    /// The `CONDOR_CONFIG` of each further `condor_master` on the node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub further_configs: Vec<PathBuf>,
    pub parent: Option<PathBuf>,
    pub execute: Option<PathBuf>,
    pub request_memory: Option<Size>,
    pub request_disk: Option<Size>,
    pub cores: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SchedulerKind {
    #[default]
    Htcondor,
    Cgroup,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            mode: Mode::Enforce,
            action: Action::Hold,
            hold_after: None,
            max_time_over: None,
            grace: Grace(Some(Period(Duration::from_mins(2)))),
            warn_ahead: Period(Duration::from_mins(5)),
            max_pause: Period(Duration::from_secs(60)),
            max_verdicts_per_minute: Count(60),
            gate: true,
            require_headroom: false,
            access_point: false,
            memory: Memory::default(),
            disk: Disk::default(),
            overrides: Vec::new(),
            exempt: Selection::default(),
            pilots: Pilots::default(),
            metrics: Metrics::default(),
            scheduler: Scheduler::default(),
        }
    }
}

impl Config {
    /// With the files in its `conf.d`.
    pub fn load(path: &Path) -> Result<Self> {
        Source::new(Some(path.into()), false).load()
    }

    fn of_files(paths: &[PathBuf]) -> Result<Self> {
        let files = Layers::read(paths)?;
        let mut config = files.parse()?;
        let completed = config.scheduler.complete();
        completed.map_err(|error| anyhow!("{}{error:#}", files.origin_of("scheduler")))?;
        config.memory.reserve_origin = files.origin_of("memory.reserve");
        config.disk.reserve_origin = files.origin_of("disk.reserve");
        let is_fit =
            |path: &PathBuf| path.is_absolute() && path.extension() == Some("prom".as_ref());
        ensure!(
            config.metrics.textfile.as_ref().is_none_or(is_fit),
            "{}metrics.textfile must be an absolute path that ends in .prom",
            files.origin_of("metrics.textfile")
        );
        let retries =
            config.action == Action::Evict && config.scheduler.kind == SchedulerKind::Htcondor;
        ensure!(
            config.hold_after.is_none() || retries,
            "{}hold_after counts the starts of a job that HTCondor retries, so it needs \
             action = \"evict\"",
            files.origin_of("hold_after")
        );
        Ok(config)
    }

    pub fn rules(&self) -> Rules {
        Rules {
            action: self.action,
            max_pause: self.max_pause.0,
            verdicts_per_minute: self.max_verdicts_per_minute.0,
            hold_after: self.hold_after.map(|count| count.0),
            max_time_over: self.max_time_over.map(|period| period.0),
            warn_ahead: self.warn_ahead.0,
        }
    }
}

impl Scheduler {
    /// Checks the keys against the kind, and fills in that kind's defaults.
    fn complete(&mut self) -> Result<()> {
        if self.kind == SchedulerKind::Htcondor {
            ensure!(
                *self == Self { further_configs: self.further_configs.clone(), ..Self::default() },
                "with HTCondor, [scheduler] takes only further_configs: remove the other keys, or \
                 set kind = \"cgroup\""
            );
            ensure!(
                self.further_configs.iter().all(|path| path.is_absolute()),
                "scheduler.further_configs must be absolute paths"
            );
            return Ok(());
        }
        ensure!(
            self.further_configs.is_empty(),
            "scheduler.further_configs is for HTCondor: remove it, or kind = \"cgroup\""
        );
        let parent = self.parent.get_or_insert_with(|| "/sys/fs/cgroup/jobs".into());
        Base::at(parent).context("scheduler.parent")?;
        let execute = self.execute.get_or_insert_with(|| "/scratch/execute".into());
        ensure!(execute.is_absolute(), "scheduler.execute must be an absolute path");
        self.request_memory.get_or_insert(Size(Bytes::mib(512)));
        self.request_disk.get_or_insert(Size(Bytes::mib(512)));
        Ok(())
    }
}

#[cfg(test)]
mod tests;
