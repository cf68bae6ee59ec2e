//! Where the watchdog keeps what must outlive its process.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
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

/// Keeps a file that cannot be read for the admin to look at. Returns the alarm that says so.
pub fn set_aside(path: &Path, damage: &str) -> String {
    let aside = path.with_added_extension("damaged");
    let outcome = match fs::rename(path, &aside) {
        Ok(()) => format!("it is now {aside:?}"),
        Err(error) => format!("it cannot be set aside: {error}"),
    };
    format!("{path:?} is damaged ({damage}); {outcome}")
}

/// `None` if there is no such file. A damaged one is set aside, and the error is the alarm.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, String> {
    let load = || {
        let text = unless_missing(fs::read(path))?;
        io::Result::Ok(text.map(|text| serde_json::from_slice(&text)).transpose()?)
    };
    load().map_err(|error| set_aside(path, &error.to_string()))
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
