//! Changes cgroup settings, noting the old value under `/run` first so that anyone can undo it.
//!
//! A note goes only once the undoing has worked.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::measure::cgroup::{self, CgroupFiles, is_gone};
use crate::model::{Cgroup, CgroupId};
use crate::state::{self, RUN_DIRECTORY, is_exhaustion};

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
    (CPU_MAX, "max 100000"),
    (MEMORY_MAX, "max"),
    (OOM_GROUP, "0"),
];

pub enum Restored {
    /// The note or its cgroup had gone, or someone else has changed the setting since.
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
    /// Without it, the setting is put back whatever it is now.
    written: Option<String>,
}

/// The directory of the notes.
#[derive(Clone)]
pub struct Changes(pub PathBuf);

impl Default for Changes {
    fn default() -> Self {
        Self(Path::new(RUN_DIRECTORY).join("changes"))
    }
}

impl Changes {
    fn note_of(&self, cgroup: &Cgroup, setting: &str) -> PathBuf {
        self.0.join(format!("{}-{setting}.json", cgroup.id.0))
    }

    /// Returns whether it had to write. Someone else's value is the one to go back to, even if it
    /// came after an earlier change of ours. One that equals `value` stays theirs to undo.
    pub fn set(&self, cgroup: &Cgroup, setting: &str, value: &str) -> io::Result<bool> {
        let original = cgroup.read(setting)?;
        if original == value {
            return Ok(false);
        }
        let (setting, written) = (setting.to_owned(), Some(value.to_owned()));
        let change = Change { cgroup: cgroup.clone(), setting, original, written };
        state::save(&self.note_of(cgroup, &change.setting), &change)?;
        cgroup.write(&change.setting, value).map(|()| true)
    }

    pub fn restore(&self, cgroup: &Cgroup, setting: &str) -> Result<()> {
        if let Restored::FromDamage { alarm, .. } = undo(&self.note_of(cgroup, setting))? {
            warn!("{alarm}");
        }
        Ok(())
    }

    /// Leaves the setting as it is, for whoever has since taken it over.
    pub fn disown(&self, cgroup: &Cgroup, setting: &str) -> Result<()> {
        Ok(unless_gone(fs::remove_file(self.note_of(cgroup, setting))).map(drop)?)
    }

    /// One failure does not stop the rest.
    pub fn restore_all(&self, is_wanted: impl Fn(CgroupId, &str) -> bool) -> Vec<Result<Restored>> {
        let list = || fs::read_dir(&self.0)?.map(|entry| Ok(entry?.path())).collect();
        let notes: Vec<PathBuf> = match unless_gone(list()) {
            Ok(notes) => notes.unwrap_or_default(),
            Err(error) if is_exhaustion(&error) => {
                return vec![Err(error).with_context(|| format!("listing {}", self.0.display()))];
            }
            Err(error) => return vec![recover(&self.0, &error.to_string())],
        };
        let is_due = |note: &&PathBuf| {
            note.extension() == Some("json".as_ref())
                && subject_of(note).is_none_or(|(cgroup, setting)| is_wanted(cgroup, setting))
        };
        notes.iter().filter(is_due).map(|note| undo(note)).collect()
    }
}

fn undo(note: &Path) -> Result<Restored> {
    let context = || format!("undoing the change noted in {}", note.display());
    let change = match state::read::<Change>(note).with_context(context)? {
        Ok(Some(change)) => change,
        Ok(None) => return Ok(Restored::Nothing),
        Err(damage) => return recover(note, &damage),
    };
    let was_put_back = unless_gone(put_back(change)).with_context(context)? == Some(true);
    unless_gone(fs::remove_file(note)).with_context(context)?;
    Ok(if was_put_back { Restored::AsNoted } else { Restored::Nothing })
}

/// Returns whether the setting was still ours.
fn put_back(Change { cgroup, setting, original, written }: Change) -> io::Result<bool> {
    let present = cgroup.read(&setting)?;
    if written.is_some_and(|written| written != present) {
        return Ok(false);
    }
    cgroup.write(&setting, &original).map(|()| true)
}

/// What a note's name says it is about.
fn subject_of(note: &Path) -> Option<(CgroupId, &str)> {
    let (id, setting) = note.file_stem()?.to_str()?.split_once('-')?;
    Some((CgroupId(id.parse().ok()?), setting))
}

/// The old value is lost, so the setting gets the one with which a cgroup starts.
fn recover(note: &Path, damage: &str) -> Result<Restored> {
    let reset = || {
        let Some((id, setting)) = subject_of(note) else { return Ok(false) };
        let default = DEFAULTS.iter().find(|(known, _)| *known == setting);
        let Some((cgroup, (_, default))) = cgroup::find(id)?.zip(default) else { return Ok(false) };
        unless_gone(cgroup.write(setting, default)).map(|_| true)
    };
    let was_reset = reset().with_context(|| format!("resetting {}", note.display()))?;
    Ok(Restored::FromDamage { alarm: state::set_aside(note, damage), was_reset })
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
