//! Matches scratch directories to slots, through the starters that they are named for.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use procfs::process::Process;
use rustix::process::Signal;

use super::daemons::{STARTER, is_the_daemon};
use crate::enforce;

#[derive(Clone, Debug)]
pub struct Scratch {
    /// Without the host.
    pub slot: Option<String>,
    pub path: PathBuf,
    pub starter: i32,
}

/// Remembers the slot of each starter, as reading a process's files is slow. A starter goes by its pid
/// and the inode number of its directory in `/proc`, which a later process with that pid does not get.
#[derive(Clone, Default)]
pub struct Starters(Arc<Mutex<HashMap<(i32, u64), String>>>);

impl Starters {
    /// For each list of execute directories, the scratch directories in them. This works before the
    /// job has a process, and where the slot ad has no `StarterPid`.
    pub fn scratch_directories(
        &self,
        of_each_startd: impl Iterator<Item = Vec<PathBuf>>,
    ) -> Vec<Vec<Scratch>> {
        let mut slots = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut earlier = std::mem::take(&mut *slots);
        let mut scratch = |path: PathBuf| {
            let starter = pid_in(&path)?;
            let identity = (starter, fs::metadata(format!("/proc/{starter}")).ok()?.ino());
            let slot = match earlier.remove(&identity) {
                Some(slot) => Some(slot),
                None => slot_of(&Process::new(starter).ok().filter(is_starter)?.cmdline().ok()?),
            };
            slots.extend(slot.clone().map(|slot| (identity, slot)));
            Some(Scratch { slot, path, starter })
        };
        let of_one_startd = |execute: Vec<PathBuf>| {
            let entries = execute.iter().flat_map(fs::read_dir).flatten().flatten();
            entries.filter_map(|entry| scratch(entry.path())).collect()
        };
        of_each_startd.map(of_one_startd).collect()
    }
}

/// The starter then evicts its job at once, as for a fast vacate. Returns whether it was told.
pub fn shut_down(scratch: &Path) -> bool {
    scratch.exists()
        && pid_in(scratch).is_some_and(|pid| enforce::signal(pid, Signal::QUIT, is_starter))
}

fn pid_in(scratch: &Path) -> Option<i32> {
    scratch.file_name()?.to_str()?.strip_prefix("dir_")?.parse().ok()
}

fn is_starter(process: &Process) -> bool {
    is_the_daemon(process, STARTER)
}

/// The children that transfer files are copies of the starter. Until `docker start`, a container's
/// image may still be on its way.
pub fn runs_a_job(starter: i32) -> bool {
    let children = Process::new(starter).and_then(|it| it.task_main_thread()?.children());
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
