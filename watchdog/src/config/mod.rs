//! The configuration file, and what its settings come to on a given node.

mod values;

use std::fs::File;
use std::io::Read;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::measure::cgroup;
use crate::model::{Action, Bytes, Claim, Reserve, Terms};
pub use values::Size;
use values::{Limit, Period, SizeOrShare, keyword};

pub const DEFAULT_PATH: &str = "/etc/condor-watchdog/config.toml";
pub const DEFAULT_RESERVE_PERCENT: f64 = 5.0;
pub const DEFAULT_MEMORY_RESERVE: (Bytes, Bytes) = (Bytes::mib(256), Bytes::gib(8));
pub const DEFAULT_DISK_RESERVE: (Bytes, Bytes) = (Bytes::mib(64), Bytes::gib(20));
const LARGEST_FILE: Bytes = Bytes::mib(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "keyword")]
    pub mode: Mode,
    #[serde(deserialize_with = "keyword")]
    pub action: Action,
    pub max_pause: Period,
    pub memory: Memory,
    pub disk: Disk,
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
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Disk {
    pub reserve: Option<SizeOrShare>,
    pub job_limit: Option<Limit>,
    pub per_core: Option<Size>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scheduler {
    #[serde(deserialize_with = "keyword")]
    pub kind: SchedulerKind,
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
            max_pause: Period(Duration::from_secs(60)),
            memory: Memory::default(),
            disk: Disk::default(),
            scheduler: Scheduler::default(),
        }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let mut config: Self = read_toml(path)?;
        config.scheduler.complete().with_context(|| path.display().to_string())?;
        Ok(config)
    }
}

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let shown = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE.0 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {shown}"))?;
    ensure!(
        bytes.len() as u64 <= LARGEST_FILE.0,
        "{shown} is over {LARGEST_FILE}, the limit for a configuration file: is it the right file?"
    );
    let text = String::from_utf8(bytes).with_context(|| format!("save {shown} as UTF-8"))?;
    toml::from_str(&text).map_err(|error| {
        let before = text.as_bytes().iter().take(error.span().map_or(0, |span| span.start));
        let line = before.filter(|&&byte| byte == b'\n').count();
        let source = text.lines().nth(line).unwrap_or_default().trim();
        let spelled_out = |c: char| match c.is_whitespace() && !c.is_ascii() {
            true => format!("<U+{:04X}, not a plain space>", u32::from(c)),
            false => c.into(),
        };
        let source: String = source.chars().take(80).map(spelled_out).collect();
        let message = format!("{shown}, line {}: {}, in `{source}`", line + 1, error.message());
        anyhow!(message.replace(char::is_control, " "))
    })
}

impl Scheduler {
    /// Checks the keys against the kind, and fills in that kind's defaults.
    fn complete(&mut self) -> Result<()> {
        if self.kind == SchedulerKind::Htcondor {
            ensure!(
                *self == Self::default(),
                "with HTCondor, [scheduler] takes no other key: remove them, or set kind = \"cgroup\""
            );
            return Ok(());
        }
        let parent = self.parent.get_or_insert_with(|| "/sys/fs/cgroup/jobs".into());
        cgroup::Base::at(parent).context("scheduler.parent")?;
        let execute = self.execute.get_or_insert_with(|| "/scratch/execute".into());
        ensure!(execute.is_absolute(), "scheduler.execute must be an absolute path");
        self.request_memory.get_or_insert(Size(Bytes::mib(512)));
        self.request_disk.get_or_insert(Size(Bytes::mib(512)));
        Ok(())
    }
}

impl Memory {
    pub fn reserve_of(&self, total: Bytes) -> Result<Reserve> {
        reserve("memory", self.reserve, total, DEFAULT_MEMORY_RESERVE)
    }

    pub fn terms(&self, claim: &Claim) -> Terms {
        let per_core = self.per_core.map_or(0, |Size(size)| size.0);
        terms(claim, claim.memory.0, per_core, self.job_limit)
    }
}

impl Disk {
    pub fn reserve_of(&self, total: Bytes) -> Result<Reserve> {
        reserve("disk", self.reserve, total, DEFAULT_DISK_RESERVE)
    }

    pub fn terms(&self, claim: &Claim, fair_share_per_core: u64) -> Terms {
        let per_core = self.per_core.map_or(fair_share_per_core, |Size(size)| size.0);
        terms(claim, claim.disk.0, per_core, self.job_limit)
    }

    pub fn inode_terms(claim: &Claim, fair_share_per_core: u64) -> Terms {
        terms(claim, 0, fair_share_per_core, None)
    }
}

fn reserve(
    section: &str,
    setting: Option<SizeOrShare>,
    total: Bytes,
    (least, most): (Bytes, Bytes),
) -> Result<Reserve> {
    let share = |percent: f64| Bytes((total.0 as f64 * percent / 100.0) as u64);
    let reserve = match setting {
        Some(SizeOrShare::Size(Size(size))) => size,
        Some(SizeOrShare::Percent(percent)) => share(percent),
        None => share(DEFAULT_RESERVE_PERCENT).clamp(least, most),
    };
    ensure!(
        reserve.0 <= total.0 / 2,
        "a reserve of {reserve} is more than half of the {total} that there is: \
         set a smaller {section}.reserve"
    );
    Ok(Reserve(reserve.0))
}

fn terms(claim: &Claim, requested: u64, per_core: u64, limit: Option<Limit>) -> Terms {
    let granted = requested.max(per_core.saturating_mul(claim.cores.into()));
    Terms {
        requested,
        allowance: granted.saturating_add(granted / 10),
        limit: limit.map(|limit| match limit {
            Limit::Size(Size(size)) => size.0,
            Limit::Multiple(times) => (requested as f64 * times) as u64,
        }),
        cores: claim.cores,
        run_time: claim.started.elapsed().unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests;
