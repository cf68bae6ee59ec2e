//! A job's memory use: what only swap or a kill could free.

use std::collections::BTreeSet;
use std::{fs, io};

use procfs::process::Process;

use super::figures::{self, figure};
use super::mappings;
use crate::measure::cgroup::{CgroupFiles, is_gone};
use crate::model::{
    Bytes, Cgroup, Largest, LargestFew, MemoryReading, MemoryScan, MemoryUse, Shareable,
};
use crate::state::if_readable;

/// The kernel's own figures lag by as much.
const NOT_WORTH_A_SCAN: Bytes = Bytes::mib(1);

pub fn read(cgroups: &[Cgroup]) -> io::Result<MemoryReading> {
    let parts = cgroups.iter().map(Parts::of).collect::<io::Result<Vec<_>>>()?;
    // A cgroup that cannot be read for any other reason than its removal may well have processes.
    let is_populated =
        |cgroup: &Cgroup| cgroup.is_populated().unwrap_or_else(|error| !is_gone(&error));
    Ok(MemoryReading {
        amounts: parts.iter().map(|parts| parts.as_ref().map(Parts::bounds)).collect(),
        shareable: parts.iter().flatten().map(|parts| parts.shareable).sum(),
        is_populated: cgroups.iter().any(is_populated),
    })
}

/// `None` if the cgroup is gone, or has no memory controller.
pub fn used(cgroup: &Cgroup) -> io::Result<Option<MemoryUse>> {
    Ok(Parts::of(cgroup)?.as_ref().map(Parts::bounds))
}

/// The least of that which counts against `memory.max`, as swap does not.
pub fn resident(cgroup: &Cgroup) -> io::Result<Option<u64>> {
    Ok(stat_of(cgroup)?.and_then(|stat| Parts::parse(&stat, 0)).map(|it| it.bounds().at_least))
}

/// Reads every process's page tables, which is slow, and waits for calls that have them locked.
///
/// A process that cannot be read is left out, so `used` is never too high.
pub fn scan(cgroups: &[Cgroup]) -> Option<MemoryScan> {
    let read_parts = || cgroups.iter().map(|it| Parts::of(it).ok()?).collect::<Option<Vec<_>>>();
    let before = read_parts()?;
    let doubt =
        |parts: &[Parts]| -> u64 { parts.iter().map(Parts::bounds).map(MemoryUse::in_doubt).sum() };
    let processes: Vec<_> = cgroups.iter().flat_map(Cgroup::processes).collect();
    let (mut used, mut clean) = (0, 0);
    let may_have_freed_lazily = doubt(&before) > NOT_WORTH_A_SCAN.0;
    for &pid in processes.iter().filter(|_| may_have_freed_lazily) {
        let (anonymous, lazily_freed) = anonymous_memory(pid).unwrap_or_default();
        used += anonymous.saturating_sub(lazily_freed);
        clean += lazily_freed;
    }
    let shareable: Shareable = before.iter().map(|parts| parts.shareable).sum();
    let own = mappings::own_part(&processes, shareable.mapped_shared_memory);
    let after = read_parts()?;
    used += after.iter().map(|parts| parts.shared_and_locked + parts.elsewhere).sum::<u64>();
    // The job runs on meanwhile, so only what was in doubt all along can have been rewritten.
    let rewritten = doubt(&before).min(doubt(&after)).saturating_sub(clean);
    Some(MemoryScan { used, rewritten, shareable: shareable.sum(), own })
}

/// The process's share of its anonymous pages, and those that are lazily freed and still clean.
fn anonymous_memory(pid: i32) -> Option<(u64, u64)> {
    // Any thread will do, but the first may have ended before the others.
    let mut threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    let summary =
        threads.find_map(|thread| fs::read_to_string(thread.path().join("smaps_rollup")).ok())?;
    let size = |name| figure(&summary, name).map(|kib| Bytes::kib(kib).0);
    size("Pss_Anon").zip(size("LazyFree"))
}

/// A cgroup's own figures give its pages in two ways, and each misses something.
#[derive(Debug, PartialEq, Eq)]
struct Parts {
    /// On the lists that only swap could reclaim from. They have the unmapped rest of a huge page,
    /// but lose a lazily freed page even if it is written again.
    listed: u64,
    /// As mapped. That has every lazily freed page, and not the rest of a huge page.
    anonymous: u64,
    shared_and_locked: u64,
    shareable: Shareable,
    /// The kernel's own memory for the job, and what the job has in swap.
    elsewhere: u64,
}

impl Parts {
    fn of(cgroup: &Cgroup) -> io::Result<Option<Self>> {
        let Some(stat) = stat_of(cgroup)? else { return Ok(None) };
        // The file is absent where the kernel keeps no account of swap.
        let swapped = if_readable(cgroup.read("memory.swap.current"))?;
        Ok(Self::parse(&stat, swapped.and_then(|text| text.parse().ok()).unwrap_or_default()))
    }

    fn parse(stat: &str, swapped: u64) -> Option<Self> {
        let known = |name| figure(stat, name);
        let (shared, locked) = (known("shmem")?, known("unevictable")?);
        // Older kernels lack some of the others, and then charge nothing for them.
        let sum = |names: &[&str]| figures::sum(stat, names);
        let cache = shared + sum(&["active_file", "inactive_file"]);
        let locked_files = known("file")?.saturating_sub(cache).min(locked);
        // What zswap keeps is a compressed copy of pages that count as swapped.
        let kernel = sum(&["kernel"]).saturating_sub(sum(&["slab_reclaimable", "zswap"]));
        let only_in_swap =
            if swapped == 0 { 0 } else { swapped.saturating_sub(sum(&["swapcached"])) };
        Some(Self {
            listed: known("active_anon")? + known("inactive_anon")? + locked,
            anonymous: known("anon")?,
            shared_and_locked: shared + locked_files,
            shareable: Shareable {
                locked_files,
                mapped_shared_memory: shared.min(sum(&["file_mapped"])),
            },
            elsewhere: kernel + sum(&["sock", "hugetlb"]) + only_in_swap,
        })
    }

    fn bounds(&self) -> MemoryUse {
        let mapped = self.anonymous + self.shared_and_locked;
        MemoryUse {
            at_least: self.listed + self.elsewhere,
            at_most: self.listed.max(mapped) + self.elsewhere,
        }
    }
}

fn stat_of(cgroup: &Cgroup) -> io::Result<Option<String>> {
    match if_readable(cgroup.read("memory.stat"))? {
        Some(stat) if figure(&stat, "kernel").is_none() => with_the_kernels_part(cgroup),
        stat => Ok(stat),
    }
}

/// Before Linux 5.18, `memory.stat` has no line for such memory as a pipe's. It is what the other
/// lines leave of the total, which is read on both sides of them as the job runs on.
fn with_the_kernels_part(cgroup: &Cgroup) -> io::Result<Option<String>> {
    let files = ["memory.current", "memory.stat", "memory.current"];
    let [before, stat, after] = files.map(|file| if_readable(cgroup.read(file)));
    let total = [before?, after?].map(|text| text?.parse::<u64>().ok());
    Ok(stat?.zip(total[0].min(total[1])).map(|(stat, total)| {
        let sum = |names: &[&str]| figures::sum(&stat, names);
        let listed =
            ["active_anon", "inactive_anon", "active_file", "inactive_file", "unevictable"];
        let pages = sum(&listed).max(sum(&["anon", "file"])) + sum(&["sock"]);
        format!("{stat}\nkernel {}", total.saturating_sub(pages))
    }))
}

pub fn largest_processes_in(cgroups: &[Cgroup]) -> LargestFew {
    largest_processes(cgroups.iter().flat_map(Cgroup::processes))
}

pub fn largest_process_outside(cgroups: &[Cgroup]) -> Option<Largest> {
    let inside: BTreeSet<_> = cgroups.iter().flat_map(Cgroup::processes).collect();
    let pids = procfs::process::all_processes().ok()?.flatten().map(|process| process.pid);
    largest_processes(pids.filter(|pid| !inside.contains(pid))).first().cloned()
}

fn largest_processes(pids: impl IntoIterator<Item = i32>) -> LargestFew {
    let measured = pids.into_iter().filter_map(|pid| {
        let status = Process::new(pid).ok()?.status().ok()?;
        Some((Bytes::kib(status.rssanon? + status.rssshmem? + status.vmswap?), status.name))
    });
    let mut largest = LargestFew::default();
    measured.for_each(|(size, name)| largest.offer(name, size));
    largest
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first line with a name counts, so `lines` override the zeros.
    fn bounds(lines: &str, swapped: u64) -> (u64, u64) {
        let zeros = "anon 0\nfile 0\nshmem 0\nunevictable 0\nactive_anon 0\ninactive_anon 0\n";
        let used = Parts::parse(&format!("{lines}\n{zeros}"), swapped).unwrap().bounds();
        (used.at_least, used.at_most)
    }

    #[test]
    fn page_cache_and_reclaimable_slab_are_not_use() {
        let stat = "anon 100\nfile 5020\nkernel 903\nshmem 20\nactive_anon 120\nactive_file 2000\n\
                    inactive_file 3000\nslab_reclaimable 900\nnew_field x";
        assert_eq!(bounds(stat, 0), (123, 123));
    }

    #[test]
    fn locked_memory_counts_once() {
        assert_eq!(
            bounds("anon 100\nfile 50\ninactive_file 10\nunevictable 140\nkernel 1", 0),
            (141, 141)
        );
    }

    #[test]
    fn the_unmapped_rest_of_a_huge_page_counts() {
        assert_eq!(bounds("anon 4\ninactive_anon 2048", 0), (2048, 2048));
    }

    #[test]
    fn lazily_freed_pages_are_in_doubt() {
        assert_eq!(bounds("anon 700\nactive_anon 100\ninactive_file 600", 0), (100, 700));
    }

    #[test]
    fn a_page_in_zswap_or_in_the_swap_cache_counts_once() {
        assert_eq!(bounds("kernel 31\nzswap 30\nzswapped 90", 90), (91, 91));
        assert_eq!(bounds("anon 10\ninactive_anon 50\nswapcached 40", 90), (100, 100));
    }

    #[test]
    fn a_missing_field_is_unknown_not_zero() {
        assert_eq!(Parts::parse("file 5\n", 0), None);
    }
}
