//! Notes the verdicts that have yet to be carried out, so that the next daemon can finish them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::time::ClockId;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::htcondor::WrittenOrder;
use crate::model::{InheritedOrder, Order};
use crate::state::{self, RUN_DIRECTORY};

#[derive(Serialize, Deserialize)]
struct Note {
    order: WrittenOrder,
    /// Since boot.
    passed: Duration,
}

#[derive(Default)]
pub struct SavedVerdicts(Vec<Note>);

fn path() -> PathBuf {
    Path::new(RUN_DIRECTORY).join("verdicts.json")
}

fn since_boot() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().map(Duration::from).unwrap_or_default()
}

impl SavedVerdicts {
    /// The inner error is an alarm.
    pub fn open() -> std::io::Result<Result<Self, String>> {
        Ok(state::load(&path())?.map(|saved| Self(saved.unwrap_or_default())))
    }

    pub fn inherited(&self) -> Vec<InheritedOrder> {
        let inherit = |note: &Note| InheritedOrder {
            order: note.order.clone().into(),
            age: since_boot().saturating_sub(note.passed),
        };
        self.0.iter().map(inherit).collect()
    }

    /// An order that is noted already keeps its time.
    pub fn save(&mut self, orders: Vec<Order>) {
        let note = |order: WrittenOrder| {
            let is_it =
                |note: &&Note| (&note.order.slot, &note.order.run) == (&order.slot, &order.run);
            let known = self.0.iter().find(is_it);
            Note { passed: known.map_or_else(since_boot, |note| note.passed), order }
        };
        self.0 = orders.into_iter().map(WrittenOrder::from).map(note).collect();
        if let Err(error) = state::save(&path(), &self.0) {
            warn!("a restart would forget the pending verdicts: {}: {error}", path().display());
            // An old note must not bring back a verdict that has been withdrawn.
            let _ = fs::remove_file(path());
        }
    }
}
