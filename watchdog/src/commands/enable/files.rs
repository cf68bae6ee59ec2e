//! A file's contents, to be compared and put in place.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::state::{self, unless_missing};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileState {
    pub path: PathBuf,
    /// `None` if there is no such file.
    pub text: Option<String>,
}

pub fn as_it_is(path: &Path) -> Result<FileState> {
    let text = unless_missing(fs::read_to_string(path));
    Ok(FileState {
        path: path.into(),
        text: text.with_context(|| format!("reading {}", path.display()))?,
    })
}

impl FileState {
    pub fn with(path: impl Into<PathBuf>, text: String) -> Self {
        Self { path: path.into(), text: Some(text) }
    }

    /// Every user's HTCondor tools have to read these.
    pub fn put(&self) -> Result<()> {
        let outcome = match &self.text {
            Some(text) => fs::create_dir_all(self.path.with_file_name(""))
                .and_then(|()| state::replace(&self.path, text.as_bytes(), 0o644)),
            None => unless_missing(fs::remove_file(&self.path)).map(drop),
        };
        outcome.with_context(|| format!("writing {}", self.path.display()))
    }
}
