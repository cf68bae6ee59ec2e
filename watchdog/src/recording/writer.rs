//! Appends to a recording. This may wait for a disk, so it runs beside the loop.

use std::fs::{File, Permissions};
use std::io::{BufReader, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result, ensure};

use super::Reader;
use super::format::Line;
use crate::model::Bytes;

const FULL: Bytes = Bytes::gib(4);

/// Adds to an earlier recording, so that a restart loses nothing, but to no other file.
pub fn open(path: &Path) -> Result<File> {
    let open = || {
        let mut file =
            File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "it is not a plain file");
        // It names every job and owner, also if it was begun with other rights.
        file.set_permissions(Permissions::from_mode(0o600))?;
        if let Some(end) = metadata.len().checked_sub(1) {
            Reader::new(BufReader::new(&file))?;
            let mut last_byte = [0];
            file.read_exact_at(&mut last_byte, end)?;
            // On a full disk this fails, and so will the first step, with an alarm.
            let _ = (last_byte != *b"\n").then(|| file.write_all(b"\n"));
        }
        Ok(file)
    };
    open().with_context(|| format!("cannot record to {}", path.display()))
}

/// Ends with the recorder, or at the first failure.
pub fn write(steps: Receiver<Vec<Line>>, mut file: File) -> Result<()> {
    for lines in steps {
        ensure!(file.metadata()?.len() < FULL.0, "it has reached {FULL}");
        let mut text = Vec::new();
        for line in lines {
            serde_json::to_writer(&mut text, &line)?;
            text.push(b'\n');
        }
        file.write_all(&text)?;
    }
    Ok(())
}
