//! The journal on disk: JSON lines in two files, of which the older is dropped when the newer is full.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::model::{Bytes, Entry, EntryKind};
use crate::state::{STATE_DIRECTORY, unless_missing};

const FULL: Bytes = Bytes::mib(2);

#[derive(Clone)]
pub struct JournalFiles {
    directory: PathBuf,
}

impl Default for JournalFiles {
    fn default() -> Self {
        Self { directory: STATE_DIRECTORY.into() }
    }
}

impl JournalFiles {
    /// The older first.
    fn paths(&self) -> [PathBuf; 2] {
        ["events.old.jsonl", "events.jsonl"].map(|name| self.directory.join(name))
    }

    pub fn exists(&self) -> bool {
        self.paths().iter().any(|file| file.exists())
    }

    /// Leaves out a line that a crash or a full disk has torn, and the repeats of a retried write.
    pub fn read(&self) -> Result<Vec<Entry>> {
        let mut entries: Vec<Entry> = Vec::new();
        for file in self.paths() {
            let text = unless_missing(fs::read(&file))
                .with_context(|| format!("cannot read {}", file.display()))?;
            for line in text.unwrap_or_default().split(|&byte| byte == b'\n') {
                let Ok(entry) = serde_json::from_slice::<Entry>(line) else { continue };
                let is_repeat =
                    |it: &Entry| (it.sequence, &it.time) == (entry.sequence, &entry.time);
                if !entries.last().is_some_and(is_repeat) {
                    entries.push(entry);
                }
            }
        }
        Ok(entries)
    }

    pub fn append(&self, entry: &Entry) -> Result<()> {
        let [older, newer] = self.paths();
        let append = || {
            fs::create_dir_all(&self.directory)?;
            if fs::metadata(&newer).is_ok_and(|file| file.len() >= FULL.0) {
                fs::rename(&newer, older)?;
            }
            let mut file =
                File::options().read(true).append(true).create(true).mode(0o600).open(&newer)?;
            let mut last_byte = [b'\n'];
            file.read_at(&mut last_byte, file.metadata()?.len().saturating_sub(1))?;
            let mending = if last_byte == [b'\n'] { "" } else { "\n" };
            file.write_all(format!("{mending}{}\n", serde_json::to_string(entry)?).as_bytes())?;
            if matches!(entry.kind, EntryKind::Verdict | EntryKind::Alarm) {
                file.sync_data()?;
            }
            io::Result::Ok(())
        };
        append().with_context(|| format!("cannot write {}", newer.display()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn entry(sequence: u64, length: usize) -> Entry {
        Entry { sequence, message: "é".repeat(length / 2), ..Entry::default() }
    }

    fn sequences(files: &JournalFiles) -> Vec<u64> {
        files.read().unwrap().iter().map(|entry| entry.sequence).collect()
    }

    #[test]
    fn only_the_oldest_entries_make_way() {
        let directory = tempfile::tempdir().unwrap();
        let files = JournalFiles { directory: directory.path().join("new") };
        (0..50).for_each(|sequence| files.append(&entry(sequence, 1 << 18)).unwrap());
        assert_eq!(sequences(&files), Vec::from_iter(40..50));
    }

    #[test]
    fn a_line_of_format_1_is_read_whole() {
        let line = r#"{"version":1,"sequence":7,"time":"2026-01-02T03:04:05.678Z","kind":"verdict","message":"m","job":"7.0","slot":"slot1_1@node","owner":"alice@node","resource":"disk","headroom":1,"reserve":2,"used":3,"asked":4,"requested":5,"allowance":6,"action":"hold","cause":"job_limit","enforced":true,"paused_seconds":0.5}"#;
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("events.jsonl"), format!("{line}\n")).unwrap();
        let entries = JournalFiles { directory: directory.path().into() }.read().unwrap();
        assert_eq!(serde_json::to_string(&entries).unwrap(), format!("[{line}]"));
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]
        #[test]
        fn a_torn_write_that_is_retried_loses_and_repeats_nothing(cut in 0..100_u64) {
            let directory = tempfile::tempdir().unwrap();
            let files = JournalFiles { directory: directory.path().into() };
            (0..2).for_each(|sequence| files.append(&entry(sequence, 60)).unwrap());
            let file = File::options().write(true).open(&files.paths()[1]).unwrap();
            file.set_len(file.metadata().unwrap().len() - cut).unwrap();
            (1..3).for_each(|sequence| files.append(&entry(sequence, 60)).unwrap());
            prop_assert_eq!(sequences(&files), [0, 1, 2]);
        }
    }
}
