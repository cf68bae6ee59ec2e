//! What users put into their ads, and admins into their configuration, is read for what it is.

use std::fs;

use anyhow::Result;

use crate::machine::{Machine, sh};
use crate::scenarios::health::check_says;
use crate::scenarios::runaway::Resource::Memory;
use crate::stage::{Spec, Stage};

pub fn blinds_nobody(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let (deep, long) = ("{".repeat(130) + &"}".repeat(130), "x".repeat(200_000));
    let lines = format!(
        "+WantFTOnCheckpoint = {deep}
         +WatchdogNeededMemoryUsage = \"{long}\"
         +WatchdogNeededDiskUsage = strcat(\"a\", real(\"INF\"))"
    );
    let odd = stage.submit(&Spec::new("odd", "work").submit(&lines))?;
    stage.while_running(&odd, "works", || odd.is_ready())?;
    Memory.catches(&mut stage, &Memory.runaway(), &[])?;
    sh("condor-watchdog status; condor-watchdog advise; condor-watchdog pool")?;
    stage.finishes_untouched(&odd)
}

/// Settings in a file after the drop-in, which go when this does.
pub struct LaterFile;

pub const LATER_FILE: &str = "/etc/condor/config.d/99-zz.conf";

impl LaterFile {
    pub fn new(settings: &str) -> Result<Self> {
        fs::write(LATER_FILE, format!("{settings}\nHAS_A_LATER_FILE = yes\n"))?;
        let this = Self;
        reconfigure("until").map(|()| this)
    }
}

impl Drop for LaterFile {
    fn drop(&mut self) {
        let _ = (fs::remove_file(LATER_FILE), reconfigure("while"));
    }
}

fn reconfigure(until_or_while: &str) -> Result<()> {
    sh(&format!(
        "condor_reconfig -startd
         timeout 90 sh -c '{until_or_while} condor_config_val -startd HAS_A_LATER_FILE | grep -x yes
             do sleep 1; done'"
    ))
    .map(drop)
}

pub fn overrides_are_named(machine: &mut Machine) -> Result<()> {
    let _stage = Stage::condor(machine)?;
    let _later = LaterFile::new(
        "PREEMPT @=end\nfalse ||\n(TotalCpus > 99)\n@end\nSTARTD_CRON_JOBLIST = HEALTH",
    )?;
    let named = ["PREEMPT", "STARTD_CRON_JOBLIST"]
        .map(|name| format!("error   {name} ({LATER_FILE}, line"));
    check_says("condor-watchdog check", 1, &named.each_ref().map(String::as_str))
}
