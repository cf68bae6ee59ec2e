//! Changes cgroup settings, noting the old value under `/run` first so that anyone can undo it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::measure::cgroup::{self, CgroupFiles, is_gone};
use crate::model::{Cgroup, CgroupId};
use crate::state::{self, RUN_DIRECTORY};

pub const FREEZE: &str = "cgroup.freeze";
pub const SWAP_MAX: &str = "memory.swap.max";
pub const MEMORY_HIGH: &str = "memory.high";
pub const CPU_MAX: &str = "cpu.max";
pub const MEMORY_MAX: &str = "memory.max";
pub const OOM_GROUP: &str = "memory.oom.group";
const DEFAULTS: [(&str, &str); 6] = [
    (FREEZE, "0"),
    (SWAP_MAX, "max"),
    (MEMORY_HIGH, "max"),
    (CPU_MAX, "max"),
    (MEMORY_MAX, "max"),
    (OOM_GROUP, "0"),
];

pub enum Restored {
    /// The note or its cgroup had gone.
    Nothing,
    AsNoted,
    FromDamage {
        alarm: String,
        was_reset: bool,
    },
}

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

pub fn restore(cgroup: &Cgroup, setting: &str) -> Result<()> {
    if let Restored::FromDamage { alarm, .. } = undo(&note_of(cgroup, setting))? {
        warn!("{alarm}");
    }
    Ok(())
}

/// Leaves the setting as it is, for whoever has since taken it over.
pub fn disown(cgroup: &Cgroup, setting: &str) -> Result<bool> {
    Ok(unless_gone(fs::remove_file(note_of(cgroup, setting)))?.is_some())
}

/// One failure does not stop the rest.
pub fn restore_all(is_wanted: fn(&str) -> bool) -> Vec<Result<Restored>> {
    let notes = match unless_gone(fs::read_dir(directory())) {
        Ok(notes) => notes.into_iter().flatten().flatten().map(|entry| entry.path()),
        Err(error) => return vec![recover(&directory(), &error.to_string())],
    };
    let notes = notes.filter(|note| note.extension() == Some("json".as_ref()));
    let notes = notes.filter(|note| subject_of(note).is_none_or(|(_, setting)| is_wanted(setting)));
    notes.map(|note| undo(&note)).collect()
}

fn undo(note: &Path) -> Result<Restored> {
    let read = || {
        let text = unless_gone(fs::read(note))?;
        anyhow::Ok(text.map(|text| serde_json::from_slice::<Change>(&text)).transpose()?)
    };
    let Change { cgroup, setting, original } = match read() {
        Ok(Some(change)) => change,
        Ok(None) => return Ok(Restored::Nothing),
        Err(error) => return recover(note, &error.to_string()),
    };
    let undo = || {
        let was_there = unless_gone(cgroup.write(&setting, &original))?.is_some();
        unless_gone(fs::remove_file(note))?;
        io::Result::Ok(if was_there { Restored::AsNoted } else { Restored::Nothing })
    };
    undo().with_context(|| format!("undoing the change noted in {}", note.display()))
}

/// What a note's name says it is about.
fn subject_of(note: &Path) -> Option<(CgroupId, &str)> {
    let (id, setting) = note.file_stem()?.to_str()?.split_once('-')?;
    Some((CgroupId(id.parse().ok()?), setting))
}

/// The old value is lost, so the setting gets the one with which a cgroup starts.
fn recover(note: &Path, damage: &str) -> Result<Restored> {
    let reset = subject_of(note).and_then(|(id, setting)| {
        let (_, default) = DEFAULTS.iter().find(|(known, _)| *known == setting)?;
        Some(unless_gone(cgroup::find(id)?.write(setting, default)))
    });
    let was_reset = reset.transpose().with_context(|| format!("resetting {}", note.display()))?;
    Ok(Restored::FromDamage {
        alarm: state::set_aside(note, damage),
        was_reset: was_reset.is_some(),
    })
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
