//! The shared memory that would outlast a job: its SysV segments, and its files in `/dev/shm`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use procfs::process::Process;
use procfs::{Current, SharedMemorySegments, Shm};

use super::cgroup::CgroupFiles;
use super::{FileRecord, filesystem};
use crate::model::{Bytes, Cgroup, Leftover, Leftovers, Text};

const POSIX_DIRECTORY: &str = "/dev/shm";
/// This runs on the loop, and any user can fill that directory.
const MOST_FILES: usize = 4096;
/// In the permissions of a segment that goes when its last user detaches. procfs reads their
/// octal digits as a decimal number.
const IS_MARKED_FOR_REMOVAL: u16 = 1000;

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
        segment.perms < IS_MARKED_FOR_REMOVAL && (pids.contains(&segment.cpid) || is_adopted)
    };
    for Shm { shmid, rss, .. } in segments.into_iter().filter(is_own) {
        let (name, size) = (Text::new(format!("SysV segment {shmid}")), Bytes(rss));
        found.add(size, || Some(Leftover { name, size, command: format!("ipcrm -m {shmid}") }));
    }
}

/// A job with a `/dev/shm` of its own, as HTCondor gives it by default, has none here.
fn add_files(found: &mut Leftovers, job: &[Cgroup], record: &dyn FileRecord) {
    let Ok(tmpfs) = filesystem::holding(Path::new(POSIX_DIRECTORY)) else { return };
    for entry in fs::read_dir(POSIX_DIRECTORY).into_iter().flatten().flatten().take(MOST_FILES) {
        let Ok(file) = entry.metadata() else { continue };
        if record.was_made_by(tmpfs.device, file.ino(), job) == Some(true) {
            let (path, size) = (entry.path(), Bytes(file.blocks() * 512));
            let path = path.as_os_str().as_bytes();
            found.add(size, || Some(Leftover::file(path, file.ino(), size, POSIX_DIRECTORY)));
        }
    }
}
