//! Keeps the explanations of the last verdicts. The loop writes them to memory, under `/run`, and a
//! copy on disk follows.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tracing::warn;

use super::explanation::{Explanation, is_meant};
use crate::model::Entry;
use crate::state::{self, RUN_DIRECTORY, STATE_DIRECTORY, unless_missing};

pub const MOST_SAVED: usize = 100;

/// A directory of explanations, each named by its number.
struct Shelf(PathBuf);

fn in_memory() -> Shelf {
    Shelf(Path::new(RUN_DIRECTORY).join("explanations"))
}

fn on_disk() -> Shelf {
    Shelf(Path::new(STATE_DIRECTORY).join("explanations"))
}

impl Shelf {
    fn numbers(&self) -> BTreeSet<u64> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten();
        files.filter_map(|file| file.file_name().to_str()?.parse().ok()).collect()
    }

    fn path(&self, number: u64) -> PathBuf {
        self.0.join(number.to_string())
    }

    fn newest_first(&self) -> impl Iterator<Item = (u64, Explanation)> {
        let read = |number| {
            Some((number, serde_json::from_slice(&fs::read(self.path(number)).ok()?).ok()?))
        };
        self.numbers().into_iter().rev().filter_map(read)
    }

    fn keep_only_the_last(&self, count: usize) -> io::Result<()> {
        self.numbers()
            .into_iter()
            .rev()
            .skip(count)
            .try_for_each(|old| fs::remove_file(self.path(old)))
    }

    fn copy_to(&self, other: &Self) -> io::Result<()> {
        for number in self.numbers() {
            let Some(text) = unless_missing(fs::read(self.path(number)))? else { continue };
            if !fs::read(other.path(number)).is_ok_and(|copy| copy == text) {
                fs::create_dir_all(&other.0)?;
                state::replace(&other.path(number), &text, 0o600)?;
            }
        }
        other.keep_only_the_last(MOST_SAVED)
    }
}

pub fn save(explanation: &Explanation) -> io::Result<()> {
    let shelf = in_memory();
    let number = shelf.numbers().last().map_or(0, |last| last + 1);
    shelf.keep_only_the_last(MOST_SAVED - 1)?;
    state::save(&shelf.path(number), explanation)
}

pub fn note_outcome(entry: &Entry) -> io::Result<()> {
    let shelf = in_memory();
    let is_its_own = |(_, saved): &(u64, Explanation)| {
        (Some(&saved.status.job), &saved.status.slot) == (entry.job.as_ref(), &entry.slot)
            && saved.verdict.as_ref().is_some_and(|verdict| {
                verdict.enforced && verdict.outcome.is_none() && verdict.payload == entry.payload
            })
    };
    let Some((number, mut saved)) = shelf.newest_first().find(is_its_own) else { return Ok(()) };
    saved.verdict.iter_mut().for_each(|verdict| verdict.outcome = entry.outcome);
    state::save(&shelf.path(number), &saved)
}

pub fn keep_for_a_reboot() -> io::Result<()> {
    in_memory().copy_to(&on_disk())
}

pub fn restore_after_a_reboot() {
    if in_memory().numbers().is_empty()
        && let Err(error) = on_disk().copy_to(&in_memory())
    {
        warn!("`explain` will not know the verdicts from before the reboot: {error}");
    }
}

/// The newest first. It needs no daemon, even after a reboot.
pub fn of_job(typed: &str) -> Vec<Explanation> {
    let shelf = if in_memory().numbers().is_empty() { on_disk() } else { in_memory() };
    let all = shelf.newest_first().map(|(_, explanation)| explanation);
    all.filter(|saved| is_meant(typed, &saved.status.job, saved.status.slot.as_ref())).collect()
}
