//! The node's totals for each owner, in one file for each day. The journal is too small for that.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::model::{Entry, EntryKind, Outcome, OwnerTotals, Statement, Text};
use crate::state::{self, STATE_DIRECTORY, unless_missing};

const FORMAT_VERSION: u32 = 1;
const KEPT_FOR: Duration = Duration::from_hours(400 * 24);
/// A day's further owners are summed as one.
const MOST_OWNERS: usize = 2000;
const OTHERS: &str = "(others)";
const UNKNOWN: &str = "(unknown)";

pub type ByOwner = BTreeMap<Text, OwnerTotals>;

#[derive(Default, Serialize, Deserialize)]
struct Day {
    version: u32,
    owners: ByOwner,
}

pub struct Ledger {
    directory: PathBuf,
    /// What has yet to be added to each day's file.
    unwritten: BTreeMap<String, ByOwner>,
}

impl Default for Ledger {
    fn default() -> Self {
        Self { directory: Path::new(STATE_DIRECTORY).join("totals"), unwritten: BTreeMap::new() }
    }
}

/// In UTC, as in `2026-01-31`.
pub fn date_of(time: SystemTime) -> String {
    let time = humantime::format_rfc3339_seconds(time.max(SystemTime::UNIX_EPOCH)).to_string();
    time.split('T').next().unwrap_or_default().into()
}

fn add(owners: &mut ByOwner, owner: &Text, totals: OwnerTotals) {
    let has_room = owners.len() < MOST_OWNERS || owners.contains_key(owner);
    *owners.entry(if has_room { owner.clone() } else { Text::new(OTHERS) }).or_default() += totals;
}

impl Ledger {
    pub fn take_entry(&mut self, entry: &Entry) {
        let is_verdict = entry.kind == EntryKind::Verdict;
        let came_to = |outcome| u64::from(entry.outcome == Some(outcome));
        let totals = OwnerTotals {
            verdicts: u64::from(is_verdict && entry.enforced == Some(true)),
            observed: u64::from(is_verdict && entry.enforced == Some(false)),
            held: came_to(Outcome::Held),
            evicted: came_to(Outcome::Evicted),
            payloads_ended: came_to(Outcome::PayloadEnded),
            lost_core_seconds: entry.lost_core_seconds.unwrap_or_default(),
            pauses: u64::from(entry.paused_seconds.is_some()),
            paused_seconds: entry.paused_seconds.unwrap_or_default(),
            ..OwnerTotals::default()
        };
        if totals != OwnerTotals::default() {
            self.add_today(entry.owner.as_ref(), totals);
        }
    }

    /// For a job that has gone.
    pub fn close(&mut self, last: &Statement) {
        let over_and_left_alone = u64::from(last.was_over && last.account.verdicts == 0);
        let is_kept = last.account.verdicts == 0;
        let gained_core_seconds = if is_kept { last.account.gained_core_seconds } else { 0 };
        let totals = OwnerTotals {
            jobs: 1,
            over_and_left_alone,
            gained_core_seconds,
            ..OwnerTotals::default()
        };
        self.add_today(last.owner.as_ref(), totals);
    }

    fn add_today(&mut self, owner: Option<&Text>, totals: OwnerTotals) {
        let today = self.unwritten.entry(date_of(SystemTime::now())).or_default();
        add(today, owner.unwrap_or(&Text::new(UNKNOWN)), totals);
    }

    pub fn is_all_written(&self) -> bool {
        self.unwritten.is_empty()
    }

    pub fn write(&mut self) -> io::Result<()> {
        while let Some((date, owners)) = self.unwritten.first_key_value() {
            let path = self.directory.join(format!("{date}.json"));
            let stored =
                state::load::<Day>(&path)?.inspect_err(|alarm| warn!("{alarm}")).unwrap_or(None);
            let is_new = stored.is_none();
            let mut day = Day { version: FORMAT_VERSION, ..stored.unwrap_or_default() };
            owners.iter().for_each(|(owner, totals)| add(&mut day.owners, owner, *totals));
            state::save(&path, &day)?;
            self.unwritten.pop_first();
            fs::File::open(&path)?.sync_all()?;
            if is_new {
                self.drop_old_days()?;
            }
        }
        Ok(())
    }

    fn drop_old_days(&self) -> io::Result<()> {
        let oldest = date_of(SystemTime::now() - KEPT_FOR);
        self.days()?.range(..oldest).try_for_each(|(_, path)| fs::remove_file(path))
    }

    /// By date.
    fn days(&self) -> io::Result<BTreeMap<String, PathBuf>> {
        let mut days = BTreeMap::new();
        for entry in unless_missing(fs::read_dir(&self.directory))?.into_iter().flatten() {
            let path = entry?.path();
            let date = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".json"));
            days.extend(date.map(|date| (date.to_owned(), path.clone())));
        }
        Ok(days)
    }

    /// The sum of that day and all later ones, and why any of them is missing.
    pub fn since(&self, date: &str) -> Result<(ByOwner, Vec<String>)> {
        let (mut sum, mut gaps) = (ByOwner::new(), Vec::new());
        for (_, path) in self.days()?.range(date.to_owned()..) {
            let read = || anyhow::Ok(serde_json::from_slice::<Day>(&fs::read(path)?)?);
            let note = |error: &_| gaps.push(format!("cannot read {}: {error}", path.display()));
            let day = read().inspect_err(note).unwrap_or_default();
            day.owners
                .into_iter()
                .for_each(|(owner, totals)| *sum.entry(owner).or_default() += totals);
        }
        Ok((sum, gaps))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held(ledger: &mut Ledger, lost: u64) {
        let owner = Some(Text::new("ann"));
        let (outcome, lost_core_seconds) = (Some(Outcome::Held), Some(lost));
        ledger.take_entry(&Entry { owner, outcome, lost_core_seconds, ..Entry::default() });
    }

    #[test]
    fn totals_add_up_over_daemons_and_days_and_old_days_go() {
        let directory = tempfile::tempdir().unwrap();
        let ledger = || Ledger { directory: directory.path().into(), ..Ledger::default() };
        let ago = |days: u64| date_of(SystemTime::now() - Duration::from_hours(24 * days));
        for days in [10, 500] {
            let format_1 = r#"{"version":1,"owners":{"ann":{"held":1,"lost_core_seconds":100}}}"#;
            fs::write(directory.path().join(format!("{}.json", ago(days))), format_1).unwrap();
        }
        for lost in [1, 2] {
            let mut ledger = ledger();
            held(&mut ledger, lost);
            ledger.write().unwrap();
        }
        let since = |days| {
            let totals = ledger().since(&ago(days)).unwrap().0[&Text::new("ann")];
            (totals.held, totals.lost_core_seconds)
        };
        assert_eq!([1, 30, 1000].map(since), [(2, 3), (3, 103), (3, 103)]);
    }

    #[test]
    fn what_cannot_be_written_is_kept_until_it_can() {
        let parent = tempfile::tempdir().unwrap();
        let mut ledger = Ledger { directory: parent.path().join("totals"), ..Ledger::default() };
        fs::write(&ledger.directory, "in the way").unwrap();
        held(&mut ledger, 5);
        assert!(ledger.write().is_err());
        fs::remove_file(&ledger.directory).unwrap();
        ledger.write().unwrap();
        fs::write(ledger.directory.join("2000-01-01.json"), "").unwrap();
        let (owners, gaps) = ledger.since("").unwrap();
        assert_eq!((owners[&Text::new("ann")].lost_core_seconds, gaps.len()), (5, 1));
    }
}
