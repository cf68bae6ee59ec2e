//! Finds cgroups, and reaches their files without mistaking one for a later one of the same name.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use watchdog_ebpf::MAX_JOB_LEVEL;

use crate::model::{Base, CGROUP_ROOT, Cgroup, CgroupId};
use crate::state::if_readable;

/// A job may make sub-cgroups without end; a listing of its processes stops here.
pub const MOST_SUBGROUPS: usize = 4096;

/// What is done with a cgroup's files. It is a trait so that pure code cannot reach it unseen.
pub trait CgroupFiles: Sized {
    fn at(path: &Path) -> io::Result<Self>;
    fn read(&self, file: &str) -> io::Result<String>;
    fn write(&self, file: &str, value: &str) -> io::Result<()>;
    /// For a limit that is to take effect at once, however long that takes.
    fn write_and_wait(&self, file: &str, value: &str) -> io::Result<()>;
    fn is_populated(&self) -> io::Result<bool>;
    fn children(&self) -> io::Result<Vec<Self>>;
    /// Includes those in sub-cgroups. Whatever vanishes meanwhile is left out.
    fn processes(&self) -> Vec<i32>;
    /// The same for threads, but with an error if some may have been missed.
    fn threads(&self) -> io::Result<Vec<i32>>;
}

impl CgroupFiles for Cgroup {
    fn at(path: &Path) -> io::Result<Self> {
        Ok(Self { id: CgroupId(fs::metadata(path)?.ino()), path: path.to_owned() })
    }

    fn read(&self, file: &str) -> io::Result<String> {
        Ok(io::read_to_string(open(self, file, OFlags::RDONLY)?)?.trim_end().to_owned())
    }

    /// Without `NONBLOCK`, a new memory limit keeps the writer reclaiming. Linux 6.16 honours it.
    fn write(&self, file: &str, value: &str) -> io::Result<()> {
        open(self, file, OFlags::WRONLY | OFlags::NONBLOCK)?.write_all(value.as_bytes())
    }

    fn write_and_wait(&self, file: &str, value: &str) -> io::Result<()> {
        open(self, file, OFlags::WRONLY)?.write_all(value.as_bytes())
    }

    fn is_populated(&self) -> io::Result<bool> {
        Ok(self.read("cgroup.events")?.lines().any(|line| line == "populated 1"))
    }

    fn children(&self) -> io::Result<Vec<Self>> {
        let entries = fs::read_dir(&self.path)?.flatten();
        let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        Ok(directories
            .map(|entry| Self { id: CgroupId(entry.ino()), path: entry.path() })
            .collect())
    }

    fn processes(&self) -> Vec<i32> {
        members(self, "cgroup.procs").unwrap_or_default()
    }

    fn threads(&self) -> io::Result<Vec<i32>> {
        members(self, "cgroup.threads")
    }
}

fn members(top: &Cgroup, listing: &str) -> io::Result<Vec<i32>> {
    let (mut ids, mut pending) = (Vec::new(), vec![top.clone()]);
    for _ in 0..MOST_SUBGROUPS {
        let Some(cgroup) = pending.pop() else { break };
        let listed = if_readable(cgroup.read(listing))?.unwrap_or_default();
        ids.extend(listed.lines().filter_map(|id| id.parse::<i32>().ok()));
        // A directory has two links, and one more for each below it.
        let has_children = fs::metadata(&cgroup.path).is_ok_and(|it| it.nlink() != 2);
        if has_children && if_readable(cgroup.is_populated())? == Some(true) {
            pending.extend(if_readable(cgroup.children())?.unwrap_or_default());
        }
    }
    Ok(ids)
}

fn open(cgroup: &Cgroup, file: &str, flags: OFlags) -> io::Result<File> {
    let directory = File::open(&cgroup.path)?;
    if directory.metadata()?.ino() != cgroup.id.0 {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(rustix::fs::openat(directory, file, flags | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// A file in a cgroup that is being removed gives `ENODEV`.
pub fn is_gone(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(nix::libc::ENODEV)
}

/// The cgroups that fit the description now.
pub fn find_bases(base: &Base) -> io::Result<Vec<Cgroup>> {
    if let Some(path) = base.path() {
        return Ok(if_readable(Cgroup::at(path))?.into_iter().collect());
    }
    let mut found = Vec::new();
    let mut pending = Vec::from_iter(Cgroup::at(Path::new(CGROUP_ROOT)));
    while let Some(cgroup) = pending.pop() {
        if cgroup.name() == base.name {
            // Users may name the cgroups that are delegated to them as they like.
            if fs::metadata(&cgroup.path).is_ok_and(|metadata| metadata.uid() == 0) {
                found.push(cgroup);
            }
        } else if cgroup.level() + 1 < MAX_JOB_LEVEL {
            pending.extend(if_readable(cgroup.children())?.unwrap_or_default());
        }
    }
    Ok(found)
}

/// Among those that are no deeper than a job's own can be.
pub fn find(id: CgroupId) -> io::Result<Option<Cgroup>> {
    let mut pending = Vec::from_iter(Cgroup::at(Path::new(CGROUP_ROOT)));
    while let Some(cgroup) = pending.pop() {
        if cgroup.id == id {
            return Ok(Some(cgroup));
        }
        if cgroup.level() < MAX_JOB_LEVEL {
            pending.extend(if_readable(cgroup.children())?.unwrap_or_default());
        }
    }
    Ok(None)
}
