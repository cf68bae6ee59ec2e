//! Has the startd evaluate its policy, and send its slot ads to the collector.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::TOOL_DEADLINE;
use crate::model::Text;

/// Setting any attribute does both at once. A cron record waits for the next `POLLING_INTERVAL`,
/// and HTCondor 23 and early 24 and 25 send no slot ad for its `update:true`.
pub async fn update() -> Result<()> {
    let mut tool = Command::new("condor_update_machine_ad")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    tool.stdin.take().context("no input")?.write_all(b"WatchdogRelay = true\n").await?;
    let output = tokio::time::timeout(TOOL_DEADLINE, tool.wait_with_output()).await??;
    ensure!(output.status.success(), "{}", Text::new(output.stderr.trim_ascii()));
    Ok(())
}
