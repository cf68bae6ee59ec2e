//! The shared memory that would outlast a job: its SysV segments, and its files in any tmpfs.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use procfs::process::Process;
use procfs::{Current, SharedMemorySegments, Shm};
use walkdir::{DirEntryExt, WalkDir};

use super::cgroup::CgroupFiles;
use super::{FileRecord, filesystem};
use crate::model::{Bytes, Cgroup, Leftover, Leftovers, Text};

/// For each tmpfs on which the job has made a file.
const MOST_ENTRIES: usize = 100_000;

/// Whether it goes when its last user detaches. procfs reads the octal digits of its mode as a
/// decimal number. In the first of four, that bit is 1, and the one for a locked segment is 2.
fn is_marked_for_removal(segment: &Shm) -> bool {
    segment.perms / 1000 % 2 == 1
}

pub fn left_by(job: &[Cgroup], started: SystemTime, record: &dyn FileRecord) -> Leftovers {
    let mut found = Leftovers::default();
    add_segments(&mut found, job, started);
    add_files(&mut found, job, record);
    found
}

pub fn segments_go_with_their_users() -> bool {
    fs::read_to_string("/proc/sys/kernel/shm_rmid_forced").is_ok_and(|value| value.trim() == "1")
}

fn add_segments(found: &mut Leftovers, job: &[Cgroup], started: SystemTime) {
    let Ok(SharedMemorySegments(segments)) = SharedMemorySegments::current() else { return };
    if segments.is_empty() || segments_go_with_their_users() {
        return;
    }
    let pids: BTreeSet<_> = job.iter().flat_map(Cgroup::processes).collect();
    let is_own = |segment: &Shm| {
        // The maker may have been a tool such as `ipcmk`, which has ended.
        let made = SystemTime::UNIX_EPOCH + Duration::from_secs(segment.ctime + 1);
        let is_adopted =
            made >= started && pids.contains(&segment.lpid) && Process::new(segment.cpid).is_err();
        !is_marked_for_removal(segment) && (pids.contains(&segment.cpid) || is_adopted)
    };
    for Shm { shmid, rss, .. } in segments.into_iter().filter(is_own) {
        let (name, size) = (Text::new(format!("SysV segment {shmid}")), Bytes(rss));
        found.add(size, || Some(Leftover { name, size, command: format!("ipcrm -m {shmid}") }));
    }
}

/// A `/dev/shm` of the job's own, as HTCondor gives it by default, is not mounted here and goes with it.
fn add_files(found: &mut Leftovers, job: &[Cgroup], record: &dyn FileRecord) {
    let makers = job.iter().map(|cgroup| cgroup.id).collect();
    let made = record.files_made_by(&makers).unwrap_or_default();
    let mounts = Process::myself().and_then(|own| own.mountinfo()).into_iter().flatten();
    let mut searched = BTreeSet::new();
    for mount in mounts.filter(|mount| mount.fs_type == "tmpfs") {
        let Ok(device) = filesystem::device_of(&mount) else { continue };
        let on_it = made.iter().filter(|file| file.device == device);
        let numbers: BTreeSet<_> = on_it.map(|file| file.number).collect();
        if numbers.is_empty() || !searched.insert((device, mount.root)) {
            continue;
        }
        let on = format!("{:?}", mount.mount_point);
        // A tmpfs opens by handle only the files that it has been asked a handle for.
        let entries = WalkDir::new(&mount.mount_point).same_file_system(true).into_iter();
        for entry in entries.take(MOST_ENTRIES).flatten() {
            if numbers.contains(&entry.ino())
                && let Ok(file) = entry.metadata()
                && file.blocks() > 0
            {
                let (path, size) =
                    (entry.path().as_os_str().as_bytes(), Bytes(file.blocks() * 512));
                found.add(size, || Some(Leftover::file(path, file.ino(), size, &on)));
            }
        }
    }
}
