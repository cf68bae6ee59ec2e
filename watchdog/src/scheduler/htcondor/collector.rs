//! Has the startd evaluate its policy, and send its slot ads to the collector.
//!
//! HTCondor 23, and early releases of 24 and 25, ignore a cron job's request for an update. Setting
//! `WatchdogRelay` with `condor_update_machine_ad` forces one.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use procfs::process::Process;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use super::TOOL_DEADLINE;
use super::settings::Settings;
use crate::model::Text;

/// A `condor_update_machine_ad` that has started, which is most of its time, and waits for its input.
pub struct Updater(Child);

impl Updater {
    pub async fn start() -> Result<Self> {
        // By itself, the tool finds only the startd that has no local name.
        let address_file = match local_name_of_the_startd() {
            Some(name) => Some(Settings::read(None, &name).await?.startd_address_file),
            None => None,
        };
        let tool = Command::new("condor_update_machine_ad")
            .envs(address_file.map(|file| ("_CONDOR_STARTD_ADDRESS_FILE", file)))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self(tool))
    }

    /// Setting any attribute does both at once. A cron record waits for the next `POLLING_INTERVAL`,
    /// and HTCondor 23 and early 24 and 25 send no slot ad for its `update:true`.
    pub async fn update(mut self) -> Result<()> {
        self.0.stdin.take().context("no input")?.write_all(b"WatchdogRelay = true\n").await?;
        let output = tokio::time::timeout(TOOL_DEADLINE, self.0.wait_with_output()).await??;
        ensure!(output.status.success(), "{}", Text::new(output.stderr.trim_ascii()));
        Ok(())
    }
}

/// The relay is its child.
fn local_name_of_the_startd() -> Option<String> {
    let arguments =
        Process::new(std::os::unix::process::parent_id() as i32).ok()?.cmdline().ok()?;
    Some(arguments.windows(2).rfind(|pair| pair[0] == "-local-name")?[1].clone())
}
