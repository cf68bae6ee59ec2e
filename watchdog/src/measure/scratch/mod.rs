//! Goes through a job's scratch directory, trusting nothing in it, and through the files that the
//! job has made elsewhere on the partition.
//!
//! A walk holds fewer than 64 descriptors and 48 MiB. Past its limits, its figure is a lower bound.

mod clones;
mod descent;
mod elsewhere;
mod extents;
mod links;
mod makers;
mod tally;

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, Statx, StatxFlags, openat, statx};
use rustix::io::Errno;
use tracing::debug;

use crate::measure::FileRecord;
use crate::measure::cgroup::CgroupFiles;
use crate::model::{Cgroup, DiskUse, WalkReport, WalkRequest};
use descent::Descent;
use tally::Tally;

const REPORT_EVERY: Duration = Duration::from_secs(1);
const LISTING_BYTES: usize = 16 << 10;
const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// Never asks a FUSE server, which a paused job may be.
const CACHED: AtFlags = AtFlags::STATX_DONT_SYNC.union(AtFlags::NO_AUTOMOUNT);
const WANTED: StatxFlags =
    StatxFlags::BASIC_STATS.union(StatxFlags::MNT_ID).union(StatxFlags::BTIME);

struct Walk<'a> {
    request: &'a WalkRequest,
    record: &'a dyn FileRecord,
    root: Statx,
    /// The generations of the job's own files that have not been met yet, by inode number.
    unmet: HashMap<u64, u32>,
    tally: Tally<'a>,
    /// When the file that the job wrote last was written, in seconds and nanoseconds.
    last_write: (i64, u32),
    /// Why something that may be the job's was left out.
    omission: Option<Errno>,
}

/// Calls `report` every second, and gives up when that returns false.
pub fn walk(
    request: &WalkRequest,
    record: &dyn FileRecord,
    mut report: impl FnMut(DiskUse) -> bool,
) -> WalkReport {
    let path = &request.scratch;
    let mut pass = |looks_for_clones| -> rustix::io::Result<Walk> {
        let top = openat(CWD, path, DIRECTORY, Mode::empty())?;
        let mut walk = Walk {
            request,
            record,
            root: statx(&top, c"", AtFlags::EMPTY_PATH, WANTED)?,
            unmet: HashMap::new(),
            tally: Tally::new(request, record, looks_for_clones),
            last_write: (0, 0),
            omission: None,
        };
        if let Some(look) = &request.outside {
            let own = elsewhere::own_files(request, look, record);
            walk.unmet = walk.unless_omitted(own).unwrap_or_default();
        }
        walk.tally.add_growth_of_the_top(&walk.root);
        for pid in request.cgroups.iter().flat_map(Cgroup::processes) {
            walk.add_open_files(pid);
        }
        walk.add_tree(&top, &mut report);
        if let Some(layer) = &request.layer {
            walk.add_layer(layer, &mut report);
        }
        if walk.omission.is_none() && !walk.tally.must_look_for_clones() {
            walk.add_unmet_files(&top);
        }
        Ok(walk)
    };
    // Looking for clones is slow, so the walk begins again with it only once it has found much.
    let outcome = match pass(false) {
        Ok(walk) if walk.tally.must_look_for_clones() => pass(true),
        outcome => outcome,
    };
    match outcome {
        Ok(Walk { tally, omission: None, .. }) => WalkReport::Complete(tally.found()),
        Ok(Walk { tally, omission: Some(error), .. }) => {
            debug!(?path, "the walk was cut short: {error}");
            WalkReport::CutShort(tally.found())
        }
        Err(error) => {
            debug!(?path, "no walk: {error}");
            WalkReport::Failed
        }
    }
}

impl Walk<'_> {
    /// It counts only if it is on the same partition, where it may be under another mount.
    fn add_layer(&mut self, layer: &Path, report: impl FnMut(DiskUse) -> bool) {
        let opened = openat(CWD, layer, DIRECTORY, Mode::empty())
            .and_then(|top| Ok((statx(&top, c"", AtFlags::EMPTY_PATH, WANTED)?, top)));
        let Some((root, top)) = self.unless_omitted(opened) else { return };
        let device = |file: &Statx| (file.stx_dev_major, file.stx_dev_minor);
        if device(&root) == device(&self.root) {
            let scratch = std::mem::replace(&mut self.root, root);
            self.add_tree(&top, report);
            self.root = scratch;
        }
    }

    fn add_tree(&mut self, top: &OwnedFd, mut report: impl FnMut(DiskUse) -> bool) {
        let Some(mut descent) = self.unless_omitted(Descent::from(top)) else { return };
        let (mut reported, mut buffer) = (Instant::now(), Vec::with_capacity(LISTING_BYTES));
        while !descent.has_ended() && !self.tally.must_look_for_clones() {
            if let Some(directory) = descent.to_be_listed() {
                let (directories, rest) = self.add_a_part_of(directory, &mut buffer);
                descent.take_listing(&directories, rest);
            } else {
                self.unless_omitted(descent.go_on());
            }
            if reported.elapsed() >= REPORT_EVERY {
                reported = Instant::now();
                if !report(self.tally.found()) {
                    self.omission = Some(Errno::CANCELED);
                    return;
                }
            }
        }
    }

    /// Takes as many entries as fit into the buffer. Gives the directories among them, and where
    /// the listing goes on.
    fn add_a_part_of(
        &mut self,
        directory: &OwnedFd,
        buffer: &mut Vec<u8>,
    ) -> (Vec<CString>, Option<u64>) {
        let (mut entries, mut directories) =
            (RawDir::new(directory, buffer.spare_capacity_mut()), Vec::new());
        while let Some(entry) = entries.next().and_then(|entry| self.unless_omitted(entry)) {
            if self.add_entry(directory, entry.file_name()) == Some(FileType::Directory) {
                directories.push(entry.file_name().into());
            }
            let rest = entry.next_entry_cookie();
            if entries.is_buffer_empty() {
                return (directories, Some(rest));
            }
        }
        (directories, None)
    }

    /// An entry that the job has just removed or replaced is no omission.
    fn unless_omitted<T>(&mut self, result: rustix::io::Result<T>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV) => {}
            Err(error) => self.omission = Some(error),
        }
        None
    }

    /// Gives the entry's type, unless it is left out or has been met before.
    fn add_entry(&mut self, directory: &OwnedFd, name: &CStr) -> Option<FileType> {
        if name == c"." || name == c".." {
            return None;
        }
        let file = match statx(directory, name, CACHED | AtFlags::SYMLINK_NOFOLLOW, WANTED) {
            // These are the answers of a user's FUSE mount, which takes nothing of the partition.
            Err(Errno::ACCESS | Errno::NOTCONN) => return None,
            other => self.unless_omitted(other)?,
        };
        if file.stx_mnt_id != self.root.stx_mnt_id {
            return None;
        }
        self.unmet.remove(&file.stx_ino);
        let handle = || {
            openat(
                directory,
                name,
                OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                Mode::empty(),
            )
        };
        let added = self.tally.add(&file, name.to_bytes(), handle);
        self.unless_omitted(added)?.then(|| FileType::from_raw_mode(file.stx_mode.into()))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs;
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;
    use crate::model::{CgroupId, FilesystemKind, JobKey, MadeFile, WalkId};

    const MIB: usize = 1 << 20;

    const JOB: CgroupId = CgroupId(0);

    /// It knows one file at most.
    struct Made(Option<u64>);

    impl FileRecord for Made {
        fn maker_of(&self, _: u32, number: u64) -> Option<CgroupId> {
            (Some(number) == self.0).then_some(JOB)
        }

        fn last_writer_of(&self, device: u32, number: u64) -> Option<CgroupId> {
            self.maker_of(device, number)
        }

        fn files_made_by(&self, _: &BTreeSet<CgroupId>) -> std::io::Result<Vec<MadeFile>> {
            Ok(Vec::new())
        }
    }

    fn report_on(scratch: &Path, made_by_the_job: Option<u64>) -> WalkReport {
        let request = WalkRequest {
            device: 0,
            layer: None,
            tells_writers_apart: true,
            outside: None,
            started: std::time::UNIX_EPOCH,
            clones_matter_above: None,
            written: 0,
            id: WalkId { job: JobKey(1), serial: 1 },
            scratch: scratch.into(),
            filesystem: FilesystemKind::Plain,
            cgroups: vec![Cgroup { id: JOB, path: "/nowhere".into() }],
            sought: BTreeSet::new(),
        };
        walk(&request, &Made(made_by_the_job), |_| true)
    }

    fn use_of(scratch: &Path) -> DiskUse {
        let WalkReport::Complete(found) = report_on(scratch, None) else {
            panic!("it is not complete")
        };
        found
    }

    #[test]
    fn hard_links_count_once_and_holes_not_at_all() {
        let scratch = tempfile::tempdir().unwrap();
        let path = |name: &str| scratch.path().join(name);
        fs::create_dir(path("below")).unwrap();
        fs::write(path("below/da\"ta\n"), vec![1; 2 * MIB]).unwrap();
        fs::hard_link(path("below/da\"ta\n"), path("below/da\\ta\t")).unwrap();
        fs::File::create(path("sparse")).unwrap().set_len(1 << 33).unwrap();
        let found = use_of(scratch.path());
        assert_eq!((found.bytes as usize / MIB, found.inodes), (2, 3));
        assert_eq!(found.largest.first().unwrap().name.to_string(), "da?ta?");
    }

    #[test]
    fn a_file_with_a_name_outside_counts_only_if_the_job_made_it() {
        let partition = tempfile::tempdir().unwrap();
        let (scratch, cached) = (partition.path().join("scratch"), partition.path().join("cached"));
        fs::create_dir(&scratch).unwrap();
        fs::write(&cached, vec![1; 2 * MIB]).unwrap();
        for name in ["input", "again"] {
            fs::hard_link(&cached, scratch.join(name)).unwrap();
        }
        assert_eq!(use_of(&scratch), DiskUse::default());

        let number = fs::metadata(&cached).unwrap().ino();
        let WalkReport::Complete(found) = report_on(&scratch, Some(number)) else {
            panic!("it is not complete")
        };
        assert_eq!((found.bytes as usize / MIB, found.inodes), (2, 1));
        assert_eq!((found.stays.bytes, found.by_writer[&JOB].bytes), (found.bytes, found.bytes));

        fs::remove_file(&cached).unwrap();
        let WalkReport::Complete(found) = report_on(&scratch, Some(number)) else {
            panic!("it is not complete")
        };
        assert_eq!((found.bytes as usize / MIB, found.stays.count), (2, 0));
    }

    #[test]
    fn the_names_in_the_top_directory_take_room_too() {
        let scratch = tempfile::tempdir().unwrap();
        let path = |index: u32| scratch.path().join(format!("{index:0>255}"));
        fs::write(path(0), "").unwrap();
        (1..500).for_each(|index| fs::hard_link(path(0), path(index)).unwrap());
        let taken = fs::metadata(scratch.path()).unwrap().blocks() * 512;
        assert_eq!(use_of(scratch.path()).bytes, taken.saturating_sub(4096));
    }

    #[test]
    fn symlinks_and_fifos_are_neither_followed_nor_opened() {
        let (scratch, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(elsewhere.path().join("data"), vec![1; MIB]).unwrap();
        symlink(elsewhere.path(), scratch.path().join("out")).unwrap();
        symlink("loop", scratch.path().join("loop")).unwrap();
        nix::unistd::mkfifo(&scratch.path().join("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        let found = use_of(scratch.path());
        assert_eq!((found.bytes as usize / MIB, found.inodes), (0, 3));
        let out = scratch.path().join("out");
        assert!(matches!(report_on(&out, None), WalkReport::Failed));
    }

    #[test]
    fn a_tree_deeper_than_any_path_is_walked_to_its_end() {
        let scratch = tempfile::tempdir().unwrap();
        let mut directory = openat(CWD, scratch.path(), DIRECTORY, Mode::empty()).unwrap();
        let name = "d".repeat(100);
        for _ in 0..300 {
            for name in ["a", &name, "z"] {
                rustix::fs::mkdirat(&directory, name, Mode::RWXU).unwrap();
            }
            directory = openat(&directory, &name, DIRECTORY, Mode::empty()).unwrap();
        }
        assert_eq!(use_of(scratch.path()).inodes, 900);
    }
}
