//! Which files a job's processes have locked, and which of their mapped pages others have too.
//!
//! The kernel gives each process an equal share of each page that it maps. Where the shares of the
//! job's processes add up to the whole, nobody else maps those pages.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader};

use procfs::process::Process;

use crate::model::{Bytes, MemoryUse};

/// A job can map any number. Further ones are left out.
const MOST_FILES: usize = 16384;

/// The device as `major:minor`, and the inode's number.
type FileId = ((u32, u32), u64);

/// In bytes, of one file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Pages {
    /// The most that any one process has.
    resident: u64,
    shares: u64,
    /// Those that only one process maps.
    private: u64,
}

impl Pages {
    fn unshared(self) -> u64 {
        // Each share is rounded down.
        if self.shares >= self.resident - self.resident / 64 { self.shares } else { self.private }
    }

    fn with_all_shared(self) -> u64 {
        self.resident.max(self.shares)
    }
}

/// What a job answers for in place of its `Shareable` pages.
pub fn own_part(processes: &[i32], mapped_shared_memory: u64) -> MemoryUse {
    let (mut locked, mut shared_memory) = (BTreeMap::new(), BTreeMap::new());
    for process in processes.iter().flat_map(|&pid| Process::new(pid)) {
        let locks = process.status().is_ok_and(|status| status.vmlck > Some(0));
        if !locks && mapped_shared_memory == 0 {
            continue;
        }
        let Ok(smaps) = File::open(format!("/proc/{}/smaps", process.pid)) else { continue };
        let lines = BufReader::new(smaps).split(b'\n').map_while(Result::ok);
        let others = devices_of_other_filesystems(&process);
        // The kernel's own tmpfs, which has SysV segments and memfds, is in no mount table.
        let is_shared_memory = |device: (u32, u32)| device.0 == 0 && !others.contains(&device);
        for (file, pages) in mapped(lines, is_shared_memory) {
            let files = if is_shared_memory(file.0) { &mut shared_memory } else { &mut locked };
            add_process(files, file, pages);
        }
    }
    let shared = |pages: &Pages| pages.with_all_shared() - pages.unshared();
    let with_others: u64 = shared_memory.values().map(shared).sum();
    MemoryUse {
        at_least: mapped_shared_memory.saturating_sub(with_others)
            + locked.values().map(|pages| pages.unshared()).sum::<u64>(),
        at_most: mapped_shared_memory
            + locked.values().map(|pages| pages.with_all_shared()).sum::<u64>(),
    }
}

fn add_process(files: &mut BTreeMap<FileId, Pages>, file: FileId, pages: Pages) {
    if files.len() < MOST_FILES || files.contains_key(&file) {
        let sum = files.entry(file).or_default();
        sum.resident = sum.resident.max(pages.resident);
        sum.shares += pages.shares;
        sum.private += pages.private;
    }
}

fn devices_of_other_filesystems(process: &Process) -> BTreeSet<(u32, u32)> {
    let mounts = process.mountinfo().into_iter().flatten().filter(|it| it.fs_type != "tmpfs");
    mounts.filter_map(|mount| device(&mount.majmin, 10)).collect()
}

fn device(text: &str, radix: u32) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once(':')?;
    u32::from_str_radix(major, radix).ok().zip(u32::from_str_radix(minor, radix).ok())
}

/// One process's pages of shared memory, and its locked pages of other files. procfs's own parser
/// would keep every mapping in memory, and fail on a name that is not UTF-8.
fn mapped(
    smaps: impl Iterator<Item = Vec<u8>>,
    is_shared_memory: impl Fn((u32, u32)) -> bool,
) -> BTreeMap<FileId, Pages> {
    let mut files = BTreeMap::<FileId, Pages>::new();
    let (mut file, mut pages, mut copied) = (None::<FileId>, Pages::default(), 0);
    for line in smaps {
        let line = String::from_utf8_lossy(&line);
        let words: Vec<_> = line.split_ascii_whitespace().take(5).collect();
        let size = |kib: &str| Bytes::kib(kib.parse().unwrap_or_default()).0;
        match words[..] {
            ["Rss:", kib, _] => pages.resident = size(kib),
            ["Pss:", kib, _] => pages.shares = size(kib),
            ["Private_Clean:" | "Private_Dirty:", kib, _] => pages.private += size(kib),
            // These are anonymous memory, and are charged as that.
            ["Anonymous:", kib, _] => copied = size(kib),
            ["Locked:", kib, _] => {
                let counts = |file: &FileId| size(kib) > 0 || is_shared_memory(file.0);
                if let Some(file) = file.filter(counts).filter(|_| files.len() < MOST_FILES) {
                    let sum = files.entry(file).or_default();
                    sum.resident += pages.resident.saturating_sub(copied);
                    sum.shares += pages.shares.saturating_sub(copied);
                    sum.private += pages.private.saturating_sub(copied);
                }
            }
            [range, _, _, on, number] if !range.ends_with(':') => {
                file = device(on, 16).zip(number.parse().ok()).filter(|(on, _)| *on != (0, 0));
                pages = Pages::default();
            }
            _ => {}
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_counts_if_it_is_locked_and_shared_memory_in_any_case() {
        let mapping = |file: &str, locked: u64| {
            format!(
                "7f00-7f10 rw-s 00000000 {file} /a b\nRss: 8 kB\nPss: 6 kB\nPrivate_Clean: 3 kB\n\
                 Private_Dirty: 1 kB\nAnonymous: 1 kB\nLocked: {locked} kB\nVmFlags: rd wr mr mw me\n"
            )
        };
        let smaps = [("fe:01 7", 6), ("fe:01 8", 0), ("00:01 0", 0), ("00:00 0", 6)];
        let smaps = smaps.map(|(file, locked)| mapping(file, locked)).concat();
        let found = mapped(smaps.lines().map(Vec::from), |device| device.0 == 0);
        let pages = Pages { resident: 7 << 10, shares: 5 << 10, private: 3 << 10 };
        assert_eq!(found, [(((0, 1), 0), pages), (((254, 1), 7), pages)].into());
    }

    #[test]
    fn pages_that_only_the_jobs_own_processes_share_are_its_own() {
        let unshared = |processes: u64, of_the_job: usize| {
            let (mut files, file) = (BTreeMap::new(), ((0, 1), 7));
            let pages = Pages { resident: 6000, shares: 6000 / processes, private: 0 };
            (0..of_the_job).for_each(|_| add_process(&mut files, file, pages));
            files[&file].unshared()
        };
        assert_eq!([unshared(3, 3), unshared(3, 2), unshared(2, 1)], [6000, 0, 0]);
    }
}
