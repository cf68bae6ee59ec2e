//! Reads a recording's lines, up to wherever each run of the daemon was cut off.

use std::io::{BufRead, Read};

use anyhow::{Result, bail, ensure};

use super::format::{Line, VERSION};
use crate::model::Bytes;

/// A whole step with as many jobs as the probes take is a third of this.
const LONGEST_LINE: Bytes = Bytes::mib(16);

pub struct Reader<R> {
    source: R,
    text: Vec<u8>,
    pub line_number: u64,
    /// Whether any run ends in the middle of a line.
    pub is_cut_off: bool,
}

impl<R: BufRead> Reader<R> {
    pub fn new(source: R) -> Result<Self> {
        let mut reader = Self { source, text: Vec::new(), line_number: 0, is_cut_off: false };
        match reader.read()? {
            Some(Ok(Line::CondorWatchdogRecording { .. })) => Ok(reader),
            Some(_) => bail!("it is not a recording made by `condor-watchdog run --record`"),
            None => bail!("it is empty"),
        }
    }

    pub fn next(&mut self) -> Result<Option<Line>> {
        let error = match self.read()? {
            Some(Err(error)) => error,
            other => return Ok(other.and_then(Result::ok)),
        };
        let broken = self.line_number;
        self.is_cut_off = true;
        loop {
            match self.read()? {
                None => return Ok(None),
                Some(Ok(start @ Line::CondorWatchdogRecording { .. })) => return Ok(Some(start)),
                // On a full disk, the next run's first line may be cut off too.
                Some(Err(_)) => {}
                Some(Ok(_)) => bail!(
                    "line {broken} is damaged at column {}; `head -n {}` gives the part before it",
                    error.column(),
                    broken - 1
                ),
            }
        }
    }

    fn read(&mut self) -> Result<Option<serde_json::Result<Line>>> {
        self.text.clear();
        self.line_number += 1;
        let length = self.source.by_ref().take(LONGEST_LINE.0).read_until(b'\n', &mut self.text)?;
        ensure!(
            (length as u64) < LONGEST_LINE.0,
            "line {} is longer than {LONGEST_LINE}, which no line of a recording is",
            self.line_number
        );
        let line = (length > 0).then(|| serde_json::from_slice(&self.text));
        if let Some(Ok(Line::CondorWatchdogRecording { version })) = line {
            ensure!(
                version == VERSION,
                "it has format {version}, and this release reads format {VERSION}: use a newer one"
            );
        }
        Ok(line)
    }
}
