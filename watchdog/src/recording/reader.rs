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

    /// A line may stop short only where its run ends. On a full disk, so may the next run's first.
    pub fn next(&mut self) -> Result<Option<Line>> {
        let mut cut = None;
        loop {
            let damaged = match (self.read()?, cut) {
                (None, _) => return Ok(None),
                (Some(Ok(line @ Line::CondorWatchdogRecording { .. })), _)
                | (Some(Ok(line)), None) => return Ok(Some(line)),
                (Some(Ok(_)), Some(cut)) => cut,
                _ if self.text.trim_ascii().is_empty() => continue,
                (Some(Err(error)), _) if error.is_eof() => {
                    (cut, self.is_cut_off) = (cut.or(Some(self.line_number)), true);
                    continue;
                }
                (Some(Err(_)), _) => cut.unwrap_or(self.line_number),
            };
            bail!("line {damaged} is damaged; `head -n {}` gives the part before it", damaged - 1);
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
        // A power cut can leave zeros in place of a file's end.
        while self.text.pop_if(|byte| b"\n\0".contains(byte)).is_some() {}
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
