//! A configuration file together with the files in its `conf.d`, of which the later ones win.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use toml::{Table, Value};

use super::Config;
use super::file::{Origin, TomlFile};
use crate::state::unless_missing;

/// Only a file of this name has a `conf.d`, as one beside any other may be another program's.
const MAIN_FILE: &str = "config.toml";
const MOST_FILES: usize = 100;

pub struct Layers(Vec<TomlFile>);

/// The files in the `conf.d` of `main`, in the order of their names.
pub fn drop_ins(main: &Path) -> Result<Vec<PathBuf>> {
    if !main.ends_with(MAIN_FILE) {
        return Ok(Vec::new());
    }
    let directory = main.with_file_name("conf.d");
    let unreadable = || format!("cannot read {}", directory.display());
    let mut files = Vec::new();
    for entry in
        unless_missing(fs::read_dir(&directory)).with_context(unreadable)?.into_iter().flatten()
    {
        let entry = entry.with_context(unreadable)?;
        // Editors keep their locks and drafts in hidden files.
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !is_hidden && entry.path().extension() == Some("toml".as_ref()) {
            files.push(entry.path());
        }
    }
    ensure!(
        files.len() <= MOST_FILES,
        "{} has {} .toml files, and the limit is {MOST_FILES}",
        directory.display(),
        files.len()
    );
    files.sort();
    Ok(files)
}

impl Layers {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        paths.iter().map(|path| TomlFile::read(path)).collect::<Result<_>>().map(Self)
    }

    pub fn parse(&self) -> Result<Config> {
        let mut merged = Table::new();
        for file in &self.0 {
            // Only a file by itself knows the line of a mistake.
            file.parse::<Config>()?;
            merge(&mut merged, file.parse()?);
        }
        Ok(merged.try_into()?)
    }

    /// Where the value that is in effect was set.
    pub fn origin_of(&self, dotted_key: &str) -> Origin {
        self.0.iter().rev().find_map(|file| file.origin_of(dotted_key)).unwrap_or_default()
    }
}

fn merge(earlier: &mut Table, later: Table) {
    for (key, value) in later {
        match (earlier.get_mut(&key), value) {
            (Some(Value::Table(known)), Value::Table(more)) => merge(known, more),
            // Lists add up. The first override that applies counts, so the later ones go in front.
            (Some(Value::Array(known)), Value::Array(more)) => drop(known.splice(..0, more)),
            (_, value) => drop(earlier.insert(key, value)),
        }
    }
}
