//! A cgroup, and the description of those under which jobs appear.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use watchdog_ebpf::{BASE_NAME_BYTES, MAX_JOB_LEVEL};

pub const CGROUP_ROOT: &str = "/sys/fs/cgroup";

/// Names are reused from job to job; ids are not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CgroupId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cgroup {
    pub id: CgroupId,
    pub path: PathBuf,
}

impl Cgroup {
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// How far below the root it lies.
    pub fn level(&self) -> u32 {
        level(&self.path)
    }
}

/// Describes the cgroups whose children are jobs. They need not exist yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Base {
    pub name: String,
    /// If `None`, every cgroup of that name that root made, outside any job.
    path: Option<PathBuf>,
}

impl Base {
    pub fn named(name: &str) -> Result<Self> {
        ensure!(
            name.len() < BASE_NAME_BYTES,
            "the cgroup name {name:?} is too long: the most is {} bytes",
            BASE_NAME_BYTES - 1
        );
        Ok(Self { name: name.to_owned(), path: None })
    }

    pub fn at(path: &Path) -> Result<Self> {
        let is_plain = !path.components().any(|part| part == Component::ParentDir);
        ensure!(
            is_plain && (1..MAX_JOB_LEVEL).contains(&level(path)),
            "{} must be 1 to {} levels below {CGROUP_ROOT}",
            path.display(),
            MAX_JOB_LEVEL - 1
        );
        let name = path.file_name().and_then(|name| name.to_str()).context("it is not UTF-8")?;
        Ok(Self { path: Some(path.to_owned()), ..Self::named(name)? })
    }

    /// 0 if it may be at any level.
    pub fn level(&self) -> u32 {
        self.path.as_deref().map_or(0, level)
    }

    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }
}

fn level(path: &Path) -> u32 {
    path.strip_prefix(CGROUP_ROOT).map_or(0, |below| below.components().count() as u32)
}
