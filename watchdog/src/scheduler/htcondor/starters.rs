//! Matches scratch directories to slots, through the starters that they are named for.

use std::fs;
use std::path::{Path, PathBuf};

use procfs::process::Process;

use crate::enforce;

const STARTER: &str = "condor_starter";

#[derive(Debug)]
pub struct Scratch {
    /// Without the host.
    pub slot: Option<String>,
    pub path: PathBuf,
    pub starter: i32,
    pub has_process: bool,
}

/// This works before the job has a process, and where the slot ad has no `StarterPid`.
pub fn scratch_directories(execute: &[PathBuf]) -> Vec<Scratch> {
    let entries = execute.iter().flat_map(fs::read_dir).flatten().flatten();
    let scratch = |entry: fs::DirEntry| {
        let process = Process::new(pid_in(&entry.path())?).ok().filter(is_starter)?;
        let slot = slot_of(&process.cmdline().ok()?);
        Some(Scratch {
            slot,
            path: entry.path(),
            starter: process.pid,
            has_process: runs_a_job(&process),
        })
    };
    let mut scratches: Vec<_> = entries.filter_map(scratch).collect();
    scratches.sort_by_key(|scratch| scratch.slot.is_none());
    scratches
}

/// The starter then evicts its job at once, as for a fast vacate. Returns whether it was told.
pub fn shut_down(scratch: &Path) -> bool {
    scratch.exists() && pid_in(scratch).is_some_and(|pid| enforce::quit(pid, is_starter))
}

fn pid_in(scratch: &Path) -> Option<i32> {
    scratch.file_name()?.to_str()?.strip_prefix("dir_")?.parse().ok()
}

/// A job can take a starter's name, but not its real user.
fn is_starter(process: &Process) -> bool {
    process.status().is_ok_and(|status| status.name == STARTER && status.ruid == 0)
}

/// The children that transfer files are copies of the starter. Until `docker start`, a container's
/// image may still be on its way.
fn runs_a_job(starter: &Process) -> bool {
    let children = starter.task_main_thread().and_then(|thread| thread.children());
    let is_the_job = |child: Process| match child.stat().map(|stat| stat.comm).as_deref() {
        Ok(STARTER) | Err(_) => false,
        Ok("docker") => child.cmdline().is_ok_and(|words| words.iter().any(|word| word == "start")),
        Ok(_) => true,
    };
    children.into_iter().flatten().flat_map(|pid| Process::new(pid as i32)).any(is_the_job)
}

/// The last such option counts: the job has a say in the arguments before it.
fn slot_of(arguments: &[String]) -> Option<String> {
    let option = arguments.windows(2).rfind(|pair| pair[0] == "-slot-name" || pair[0] == "-a")?;
    Some(option[1].clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slot(command: &str) -> Option<String> {
        slot_of(&command.split(' ').map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn the_slot_is_found_however_the_starter_names_its_log() {
        assert_eq!(slot("condor_starter -f -a slot1_2 ap").unwrap(), "slot1_2");
        assert_eq!(slot("condor_starter -f -a 7.0 -slot-name slot3 ap").unwrap(), "slot3");
        assert_eq!(slot("condor_starter -a2 -slot-name -a slot4 ap").unwrap(), "slot4");
        assert_eq!(slot("condor_starter -f ap"), None);
    }
}
