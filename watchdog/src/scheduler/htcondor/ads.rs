//! Reads what HTCondor's tools print with `-json`.

use anyhow::{Context, Result};
use serde_json::Value;

/// With no ad to show, a tool may print nothing at all. A job's owner can give most attributes any
/// type, so each is read by itself.
pub fn parse(printed: &str) -> Result<Vec<Value>> {
    if printed.trim().is_empty() {
        return Ok(Vec::new());
    }
    serde_json::from_str(printed).context("the job ads make no sense")
}

/// Whether it can only name a daemon that the collector knows, and never an address or an option.
pub fn is_a_daemons_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "@._-".contains(character))
}
