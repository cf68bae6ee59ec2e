//! Recognises HTCondor's own processes, and has them read their configuration anew.

use std::io;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use procfs::process::Process;
use rustix::process::Signal;
use tokio::task::spawn_blocking;

use super::settings;
use crate::enforce;

pub const STARTD: &str = "condor_startd";
pub const STARTER: &str = "condor_starter";
pub const SCHEDD: &str = "condor_schedd";

/// A job can take a daemon's name, but not its real user.
pub fn is_the_daemon(process: &Process, name: &str) -> bool {
    // Parsing all of this file takes several times as long as the kernel takes to write it.
    let status =
        process.open_relative("status").ok().and_then(|file| io::read_to_string(file).ok());
    status.is_some_and(|status| {
        status.starts_with(&format!("Name:\t{name}\n")) && status.contains("\nUid:\t0\t")
    })
}

/// Returns the name of each one that was told. Unlike `condor_reconfig`, it needs no permission of
/// HTCondor's.
pub async fn reconfigure(
    names: &[&'static str],
    further_configs: &[PathBuf],
) -> Result<Vec<&'static str>> {
    let names = names.to_vec();
    let running = spawn_blocking(move || running(&names)).await?;
    if !running.is_empty() {
        // A daemon that finds a mistake in its configuration exits, and takes every job with it.
        let mistakes = settings::of_all_startds(further_configs).await?.gaps;
        ensure!(mistakes.is_empty(), mistakes.join("; "));
    }
    let is_told = |&(pid, name): &(i32, &str)| {
        enforce::signal(pid, Signal::HUP, |it| is_the_daemon(it, name))
    };
    Ok(running.into_iter().filter(is_told).map(|(_, name)| name).collect())
}

fn running(names: &[&'static str]) -> Vec<(i32, &'static str)> {
    let named = |process: Process| {
        let name = names.iter().find(|name| is_the_daemon(&process, name))?;
        // One in a container belongs to another installation.
        let is_of_this_node = process.status().ok()?.nspid.is_none_or(|ids| ids.len() == 1);
        is_of_this_node.then_some((process.pid, *name))
    };
    procfs::process::all_processes().into_iter().flatten().flatten().filter_map(named).collect()
}
