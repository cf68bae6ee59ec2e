//! Where the watchdog keeps what must outlive its process.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::libc;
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

/// `None` if there is no such file. A damaged one is set aside, and the inner error is the alarm.
/// After the outer one, the file is as it was, and may be read later.
pub fn load<T: DeserializeOwned>(path: &Path) -> io::Result<Result<Option<T>, String>> {
    Ok(read(path)?.map_err(|damage| set_aside(path, &damage)))
}

/// The same, but a damaged file stays where it is, and the inner error says what is wrong with it.
pub fn read<T: DeserializeOwned>(path: &Path) -> io::Result<Result<Option<T>, String>> {
    match unless_missing(fs::read(path)) {
        Ok(text) => {
            let value = text.map(|text| serde_json::from_slice(&text)).transpose();
            Ok(value.map_err(|error| error.to_string()))
        }
        Err(error) if is_exhaustion(&error) => Err(error),
        Err(error) => Ok(Err(error.to_string())),
    }
}

/// Whether the process or the node has run out of descriptors or memory. That says nothing about
/// the thing that was being read.
pub fn is_exhaustion(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::OutOfMemory
        || [Some(libc::EMFILE), Some(libc::ENFILE)].contains(&error.raw_os_error())
}

/// For something that may well be missing or unreadable.
pub fn if_readable<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_exhaustion(&error) => Err(error),
        other => Ok(other.ok()),
    }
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
