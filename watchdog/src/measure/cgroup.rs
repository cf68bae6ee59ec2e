//! Finds cgroups, and reaches their files without mistaking one for a later one of the same name.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use watchdog_ebpf::{BASE_NAME_BYTES, MAX_JOB_LEVEL};

use crate::model::CgroupId;

pub const ROOT: &str = "/sys/fs/cgroup";
/// A job may make sub-cgroups without end; a listing of its processes stops here.
const MOST_SUBGROUPS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cgroup {
    pub id: CgroupId,
    pub path: PathBuf,
}

impl Cgroup {
    pub fn at(path: &Path) -> io::Result<Self> {
        Ok(Self { id: CgroupId(fs::metadata(path)?.ino()), path: path.to_owned() })
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn open(&self, file: &str, flags: OFlags) -> io::Result<File> {
        let directory = File::open(&self.path)?;
        if directory.metadata()?.ino() != self.id.0 {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(rustix::fs::openat(directory, file, flags | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    pub fn read(&self, file: &str) -> io::Result<String> {
        Ok(io::read_to_string(self.open(file, OFlags::RDONLY)?)?.trim_end().to_owned())
    }

    /// Without `NONBLOCK`, a new memory limit keeps the writer reclaiming. Linux 6.16 honours it.
    pub fn write(&self, file: &str, value: &str) -> io::Result<()> {
        self.open(file, OFlags::WRONLY | OFlags::NONBLOCK)?.write_all(value.as_bytes())
    }

    pub fn is_populated(&self) -> io::Result<bool> {
        Ok(self.read("cgroup.events")?.lines().any(|line| line == "populated 1"))
    }

    pub fn children(&self) -> io::Result<Vec<Self>> {
        let entries = fs::read_dir(&self.path)?.flatten();
        let directories = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
        Ok(directories
            .map(|entry| Self { id: CgroupId(entry.ino()), path: entry.path() })
            .collect())
    }

    /// Includes those in sub-cgroups. Whatever vanishes meanwhile is left out.
    pub fn processes(&self) -> Vec<i32> {
        let (mut pids, mut pending) = (Vec::new(), vec![self.clone()]);
        for _ in 0..MOST_SUBGROUPS {
            let Some(cgroup) = pending.pop() else { break };
            if let Ok(listing) = cgroup.read("cgroup.procs") {
                pids.extend(listing.lines().filter_map(|pid| pid.parse::<i32>().ok()));
            }
            if cgroup.is_populated().unwrap_or(false) {
                pending.extend(cgroup.children().unwrap_or_default());
            }
        }
        pids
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
            "{} must be 1 to {} levels below {ROOT}",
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

    pub fn find(&self) -> Vec<Cgroup> {
        if let Some(path) = &self.path {
            return Cgroup::at(path).into_iter().collect();
        }
        let (mut found, mut pending) = (Vec::new(), Vec::from_iter(Cgroup::at(Path::new(ROOT))));
        while let Some(cgroup) = pending.pop() {
            if cgroup.name() == self.name {
                // Users may name the cgroups that are delegated to them as they like.
                if fs::metadata(&cgroup.path).is_ok_and(|metadata| metadata.uid() == 0) {
                    found.push(cgroup);
                }
            } else if level(&cgroup.path) + 1 < MAX_JOB_LEVEL {
                pending.extend(cgroup.children().unwrap_or_default());
            }
        }
        found
    }
}

fn level(path: &Path) -> u32 {
    path.strip_prefix(ROOT).map_or(0, |below| below.components().count() as u32)
}
