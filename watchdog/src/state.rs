//! Where the watchdog keeps what must outlive its process.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::Serialize;
use tempfile::NamedTempFile;

/// Gone after a reboot.
pub const RUN_DIRECTORY: &str = "/run/condor-watchdog";
pub const STATE_DIRECTORY: &str = "/var/lib/condor-watchdog";

/// A reader sees the old contents or the new, whenever the writer dies.
pub fn replace(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(path.with_file_name(""))?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.write_all(contents)?;
    Ok(draft.persist(path).map(drop)?)
}

/// As JSON that only root can read.
pub fn save(path: &Path, value: &impl Serialize) -> io::Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    replace(path, &serde_json::to_vec(value)?, 0o600)
}

pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn seconds_since_1970() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
