//! Changes cgroup settings, noting the old value under `/run` first so that anyone can undo it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::measure::cgroup::{CgroupFiles, is_gone};
use crate::model::Cgroup;
use crate::state::{self, RUN_DIRECTORY};

pub const FREEZE: &str = "cgroup.freeze";
pub const SWAP_MAX: &str = "memory.swap.max";

#[derive(Serialize, Deserialize)]
struct Change {
    cgroup: Cgroup,
    setting: String,
    original: String,
}

fn directory() -> PathBuf {
    Path::new(RUN_DIRECTORY).join("changes")
}

fn note_of(cgroup: &Cgroup, setting: &str) -> PathBuf {
    directory().join(format!("{}-{setting}.json", cgroup.id.0))
}

/// Returns whether it had to write. A value that someone else has set stays theirs to undo.
pub fn set(cgroup: &Cgroup, setting: &str, value: &str) -> io::Result<bool> {
    let original = cgroup.read(setting)?;
    if original == value {
        return Ok(false);
    }
    let note = note_of(cgroup, setting);
    if !note.exists() {
        state::save(&note, &Change { cgroup: cgroup.clone(), setting: setting.into(), original })?;
    }
    cgroup.write(setting, value).map(|()| true)
}

pub fn restore(cgroup: &Cgroup, setting: &str) -> Result<bool> {
    undo(&note_of(cgroup, setting))
}

/// Leaves the setting as it is, for whoever has since taken it over.
pub fn disown(cgroup: &Cgroup, setting: &str) -> Result<bool> {
    Ok(unless_gone(fs::remove_file(note_of(cgroup, setting)))?.is_some())
}

/// Returns how many settings were put back. One failure does not stop the rest.
pub fn restore_all() -> Result<usize> {
    let notes = unless_gone(fs::read_dir(directory()))?.into_iter().flatten().flatten();
    let notes =
        notes.map(|entry| entry.path()).filter(|path| path.extension() == Some("json".as_ref()));
    let outcomes: Vec<_> = notes.map(|note| undo(&note)).collect();
    outcomes.into_iter().map(|outcome| outcome.map(usize::from)).sum()
}

fn undo(note: &Path) -> Result<bool> {
    let undo = || {
        let Some(text) = unless_gone(fs::read(note))? else { return Ok(false) };
        let Change { cgroup, setting, original } = serde_json::from_slice(&text)?;
        let restored = unless_gone(cgroup.write(&setting, &original))?.is_some();
        unless_gone(fs::remove_file(note))?;
        io::Result::Ok(restored)
    };
    undo().with_context(|| format!("undoing the change noted in {}", note.display()))
}

pub fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_gone(&error) => Ok(None),
        other => other.map(Some),
    }
}

/// For a change that the guard goes on without.
pub fn warn_unless_done<T>(
    cgroup: &Cgroup,
    action: &str,
    result: Result<T, impl Into<anyhow::Error>>,
) {
    if let Err(error) = result {
        warn!("cannot {action} {:?}: {:#}", cgroup.path, error.into());
    }
}
