//! Reads a TOML file, and says where in it a mistake is.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use toml::de::DeTable;

use crate::model::Bytes;

const LARGEST_FILE: Bytes = Bytes::mib(1);

pub struct TomlFile {
    path: PathBuf,
    text: String,
}

/// Where a value was set, for a mistake that shows only against a node. It prints as the start of
/// a message, and as nothing for a default.
#[derive(Clone, Debug, Default)]
pub struct Origin(Option<String>);

impl TomlFile {
    pub fn read(path: &Path) -> Result<Self> {
        let shown = path.display();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LARGEST_FILE.0 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {shown}"))?;
        ensure!(
            bytes.len() as u64 <= LARGEST_FILE.0,
            "{shown} is over {LARGEST_FILE}, the limit for a configuration file: is it the right file?"
        );
        let text = String::from_utf8(bytes).with_context(|| format!("save {shown} as UTF-8"))?;
        Ok(Self { path: path.into(), text })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let line = self.line_at(error.span().map_or(0, |span| span.start));
            let source = self.text.lines().nth(line).unwrap_or_default().trim();
            let spelled_out = |c: char| match c.is_whitespace() && !c.is_ascii() {
                true => format!("<U+{:04X}, not a plain space>", u32::from(c)),
                false => c.into(),
            };
            let source: String = source.chars().take(80).map(spelled_out).collect();
            let message = format!("{}{}, in `{source}`", self.origin(line), error.message());
            anyhow!(message.replace(char::is_control, " "))
        })
    }

    pub fn origin_of(&self, dotted_key: &str) -> Option<Origin> {
        let offset = || {
            let document = DeTable::parse(&self.text).ok()?;
            let mut keys = dotted_key.split('.');
            let first = document.get_ref().get(keys.next()?)?;
            Some(keys.try_fold(first, |table, key| table.get_ref().get(key))?.span().start)
        };
        offset().map(|offset| self.origin(self.line_at(offset)))
    }

    fn line_at(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }

    fn origin(&self, line: usize) -> Origin {
        Origin(Some(format!("{}, line {}", self.path.display(), line + 1)))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|place| write!(f, "{place}: "))
    }
}

/// Settings are the same wherever they were written.
impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
