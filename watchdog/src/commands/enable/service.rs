//! The daemon's unit under systemd.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::model::Text;

const UNIT: &str = "condor-watchdog.service";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ServiceState {
    starts_at_boot: bool,
    is_running: bool,
}

fn systemctl(arguments: &[&str]) -> Result<String> {
    let output = Command::new("systemctl").args(arguments).arg(UNIT).output();
    let output =
        output.context("`enable` needs systemd, and install.md has the steps without it")?;
    let complaint = Text::new(output.stderr.trim_ascii());
    ensure!(output.status.success(), "systemctl {} {UNIT}: {complaint}", arguments.join(" "));
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

pub fn run(verb: &str) -> Result<()> {
    systemctl(&[verb]).map(drop).context("`journalctl -u condor-watchdog` may say more")
}

impl ServiceState {
    pub const ON: Self = Self { starts_at_boot: true, is_running: true };

    pub fn now() -> Result<Self> {
        let shown = systemctl(&["show", "--property=LoadState,UnitFileState,ActiveState"])?;
        let has = |property| shown.lines().any(|line| line == property);
        ensure!(has("LoadState=loaded"), "{UNIT} is missing or masked: install the package");
        Ok(Self {
            starts_at_boot: has("UnitFileState=enabled"),
            is_running: has("ActiveState=active"),
        })
    }

    /// The verbs of `systemctl` that lead here.
    pub fn commands_from(self, present: Self, has_new_settings: bool) -> Vec<&'static str> {
        let at_boot = match (present.starts_at_boot, self.starts_at_boot) {
            (false, true) => Some("enable"),
            (true, false) => Some("disable"),
            _ => None,
        };
        let now = match (present.is_running, self.is_running) {
            (false, true) => Some("start"),
            (true, false) => Some("stop"),
            (true, true) if has_new_settings => Some("reload"),
            _ => None,
        };
        at_boot.into_iter().chain(now).collect()
    }
}
