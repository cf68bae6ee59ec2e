//! Where the settings come from, at the start and at each reload.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{Config, Mode, layers};

pub const DEFAULT_PATH: &str = "/etc/condor-watchdog/config.toml";

#[derive(Clone)]
pub struct Source {
    file: Option<PathBuf>,
    dry_run: bool,
}

impl Source {
    /// The default file counts only if it is there now, and is then missed if it goes.
    pub fn new(file: Option<PathBuf>, dry_run: bool) -> Self {
        let usual = Some(PathBuf::from(DEFAULT_PATH)).filter(|it| it.symlink_metadata().is_ok());
        Self { file: file.or(usual), dry_run }
    }

    pub fn renewed(&self) -> Self {
        Self::new(self.file.clone(), self.dry_run)
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let drop_ins = layers::drop_ins(self.file.as_deref().unwrap_or(Path::new(DEFAULT_PATH)))?;
        Ok(self.file.iter().cloned().chain(drop_ins).collect())
    }

    pub fn load(&self) -> Result<Config> {
        let config = Config::of_files(&self.files()?)?;
        Ok(Config { mode: if self.dry_run { Mode::Observe } else { config.mode }, ..config })
    }

    /// The file and line that set this key, as the start of a message.
    pub fn origin_of(&self, dotted_key: &str) -> Result<String> {
        Ok(layers::Layers::read(&self.files()?)?.origin_of(dotted_key).to_string())
    }

    /// The defaults enforce, so a file that is caught in mid-write must not stand for them.
    pub fn reload(&self) -> Result<Config> {
        let source = self.renewed();
        for file in source.files()? {
            let is_empty = file.metadata().is_ok_and(|file| file.len() == 0);
            ensure!(
                !is_empty,
                "{} is empty: for the defaults, put a comment in it",
                file.display()
            );
        }
        source.load()
    }
}
