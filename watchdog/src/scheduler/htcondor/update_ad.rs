//! Adds a job's account to its `.update.ad`, trusting nothing in the job's directory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::libc;
use nix::unistd::{Gid, Uid, setfsgid, setfsuid};

use crate::model::{Account, Bytes};

/// The starter adds `Usage` to each, and the shadow takes only such names.
pub const METRICS: [&str; 8] = [
    "WatchdogPauseCount",
    "WatchdogPauseSeconds",
    "WatchdogFreezeCount",
    "WatchdogVerdictCount",
    "WatchdogMemory",
    "WatchdogDisk",
    "WatchdogNeededMemory",
    "WatchdogNeededDisk",
];
const LARGEST_FILE: Bytes = Bytes::mib(1);

/// Returns the file, still open.
pub fn write(path: &Path, account: &Account) -> io::Result<File> {
    as_the_directorys_owner(path, || replace_own_lines(path, &lines(account)))
}

/// From HTCondor 25.4, the starter's own files and the job's each have a directory below `scratch`.
pub fn place_in(scratch: &Path) -> PathBuf {
    // An older job works in `scratch` itself, beside its ad, and may have given those names to anything.
    // Owners tell nothing: under an `EXECUTE` of mode 1777, all of it is the job's.
    let is_a_directory =
        |name| fs::symlink_metadata(scratch.join(name)).is_ok_and(|it| it.is_dir());
    let is_nested = is_a_directory("htcondor")
        && is_a_directory("scratch")
        && !scratch.join(".job.ad").exists();
    scratch.join(if is_nested { "htcondor/.update.ad" } else { ".update.ad" })
}

/// Sizes are in HTCondor's units: MiB for memory and KiB for disk.
fn lines(account: &Account) -> String {
    let in_units =
        |size: Option<u64>, unit: Bytes| size.map(|size| size.div_ceil(unit.0).to_string());
    let values = [
        Some(account.pauses.to_string()),
        Some(format!("{:.3}", account.paused.as_secs_f64())),
        Some(account.freezes.to_string()),
        Some(account.verdicts.to_string()),
        in_units(account.peak_memory, Bytes::mib(1)),
        in_units(account.peak_disk, Bytes::kib(1)),
        in_units(account.needed_memory, Bytes::mib(1)),
        in_units(account.needed_disk, Bytes::kib(1)),
    ];
    let known = METRICS.iter().zip(values).filter_map(|(name, value)| Some((name, value?)));
    known.map(|(name, value)| format!("{name}Usage = {value}\n")).collect()
}

/// The job can put anything in the file's place, so this thread takes the job's own rights for it.
fn as_the_directorys_owner<T>(file: &Path, act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let directory = fs::symlink_metadata(file.parent().unwrap_or(file))?;
    if directory.uid() == 0 {
        return Err(io::Error::other("its directory is root's"));
    }
    let (group, user) =
        (setfsgid(Gid::from_raw(directory.gid())), setfsuid(Uid::from_raw(directory.uid())));
    // The call reports no error, but gives the id that was in force.
    let has_switched = setfsuid(Uid::from_raw(directory.uid())).as_raw() == directory.uid();
    let outcome = if has_switched { act() } else { Err(io::ErrorKind::PermissionDenied.into()) };
    setfsuid(user);
    setfsgid(group);
    outcome
}

/// They stand at the end. A reader never sees the startd's part torn, as that is not written again.
fn replace_own_lines(path: &Path, lines: &str) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let file = options.open(path)?;
    let found = file.metadata()?;
    if !found.is_file() || found.len() > LARGEST_FILE.0 {
        return Err(io::Error::other("it is not the startd's file"));
    }
    let text = io::read_to_string((&file).take(LARGEST_FILE.0))?;
    let is_the_startds = |line: &&str| !line.starts_with(METRICS[0]) && *line != "\n";
    let end: usize = text.split_inclusive('\n').take_while(is_the_startds).map(str::len).sum();
    file.write_all_at(lines.as_bytes(), end as u64)?;
    file.set_len((end + lines.len()) as u64)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_figures_replace_the_old_and_leave_the_startds_alone() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(".update.ad");
        fs::write(&path, "Cpus = 1\n").unwrap();
        for (pauses, memory) in [(100, 5 << 20), (2, (7 << 20) + 1)] {
            let account = Account { pauses, peak_memory: Some(memory), ..Account::default() };
            replace_own_lines(&path, &lines(&account)).unwrap();
        }
        assert_eq!(
            fs::read_to_string(&path).unwrap(),
            "Cpus = 1\nWatchdogPauseCountUsage = 2\nWatchdogPauseSecondsUsage = 0.000\n\
             WatchdogFreezeCountUsage = 0\nWatchdogVerdictCountUsage = 0\nWatchdogMemoryUsage = 8\n"
        );
    }

    #[test]
    fn the_layout_is_known_by_where_the_jobs_ad_lies() {
        let scratch = tempfile::tempdir().unwrap();
        ["htcondor", "scratch"]
            .iter()
            .for_each(|it| fs::create_dir(scratch.path().join(it)).unwrap());
        assert_eq!(place_in(scratch.path()), scratch.path().join("htcondor/.update.ad"));
        fs::write(scratch.path().join(".job.ad"), "").unwrap();
        assert_eq!(place_in(scratch.path()), scratch.path().join(".update.ad"));
    }

    #[test]
    fn a_link_in_the_scratch_directory_does_not_move_the_file() {
        let scratch = tempfile::tempdir().unwrap();
        for name in ["htcondor", "scratch"] {
            std::os::unix::fs::symlink("/proc", scratch.path().join(name)).unwrap();
        }
        assert_eq!(place_in(scratch.path()), scratch.path().join(".update.ad"));
    }

    #[test]
    fn a_link_or_a_fifo_in_its_place_is_not_written_through() {
        let directory = tempfile::tempdir().unwrap();
        let [link, fifo, target] =
            ["link", "fifo", "target"].map(|name| directory.path().join(name));
        std::os::unix::fs::symlink(&target, &link).unwrap();
        nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert!(replace_own_lines(&link, "a").is_err() && replace_own_lines(&fifo, "a").is_err());
        assert!(!target.exists());
    }
}
