//! Notes the verdicts that have yet to be carried out, so that the next daemon can finish them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::time::ClockId;
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::model::Order;
use crate::state::{self, RUN_DIRECTORY};

/// After this, the job has run on for so long that it has to be judged anew.
const STANDS_FOR: Duration = Duration::from_mins(5);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Note {
    order: Order,
    /// Since boot.
    passed: Duration,
}

pub struct Docket {
    /// From an earlier daemon, and not yet matched to jobs.
    inherited: Vec<Note>,
    noted: Vec<Note>,
}

fn path() -> PathBuf {
    Path::new(RUN_DIRECTORY).join("verdicts.json")
}

fn since_boot() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().map(Duration::from).unwrap_or_default()
}

impl Docket {
    pub fn open() -> Self {
        let notes = fs::read(path()).ok().and_then(|text| serde_json::from_slice(&text).ok());
        let inherited: Vec<Note> = notes.unwrap_or_default();
        Self { noted: inherited.clone(), inherited }
    }

    pub fn take_inherited(&mut self) -> Vec<Order> {
        let stands = |note: &Note| since_boot().saturating_sub(note.passed) < STANDS_FOR;
        self.inherited.drain(..).filter(stands).map(|note| note.order).collect()
    }

    /// Comes after the act, which never waits for a write.
    pub fn note<'a>(&mut self, pending: impl Iterator<Item = &'a Order>) {
        let note = |order: &Order| {
            let known = self.noted.iter().find(|note| note.order == *order).cloned();
            known.unwrap_or_else(|| Note { order: order.clone(), passed: since_boot() })
        };
        let notes: Vec<_> = pending.map(note).chain(self.inherited.iter().cloned()).collect();
        if notes == self.noted {
            return;
        }
        if let Err(error) = state::save(&path(), &notes) {
            warn!("a restart would forget the pending verdicts: {}: {error}", path().display());
            // An old note must not bring back a verdict that has been withdrawn.
            let _ = fs::remove_file(path());
        }
        self.noted = notes;
    }
}
