//! A job's memory use: what only swap or a kill could free.

use std::collections::BTreeSet;
use std::{fs, io};

use procfs::process::Process;

use super::figures::{self, figure};
use crate::measure::cgroup::{CgroupFiles, is_gone};
use crate::model::{Bytes, Cgroup, Largest, LargestFew, MemoryReading, MemoryScan, MemoryUse};
use crate::state::if_readable;

pub fn read(cgroups: &[Cgroup]) -> io::Result<MemoryReading> {
    let amounts = cgroups.iter().map(used).collect::<io::Result<_>>()?;
    // A cgroup that cannot be read for any other reason than its removal may well have processes.
    let is_populated =
        |cgroup: &Cgroup| cgroup.is_populated().unwrap_or_else(|error| !is_gone(&error));
    Ok(MemoryReading { amounts, is_populated: cgroups.iter().any(is_populated) })
}

/// `None` if the cgroup is gone, or has no memory controller.
pub fn used(cgroup: &Cgroup) -> io::Result<Option<MemoryUse>> {
    Ok(Parts::of(cgroup)?.as_ref().map(Parts::bounds))
}

/// The least of that which counts against `memory.max`, as swap does not.
pub fn resident(cgroup: &Cgroup) -> io::Result<Option<u64>> {
    let stat = if_readable(cgroup.read("memory.stat"))?;
    Ok(stat.and_then(|stat| Parts::parse(&stat, 0)).map(|parts| parts.bounds().at_least))
}

/// Reads every process's page tables, which is slow, and waits for calls that have them locked.
///
/// A process that cannot be read is left out, so `used` is never too high.
pub fn scan(cgroups: &[Cgroup]) -> Option<MemoryScan> {
    let read_parts = || cgroups.iter().map(|it| Parts::of(it).ok()?).collect::<Option<Vec<_>>>();
    let before = read_parts()?;
    let (mut used, mut clean) = (0, 0);
    for (anonymous, lazily_freed) in
        cgroups.iter().flat_map(Cgroup::processes).filter_map(anonymous_memory)
    {
        used += anonymous.saturating_sub(lazily_freed);
        clean += lazily_freed;
    }
    let after = read_parts()?;
    used += after.iter().map(|parts| parts.shared_and_locked + parts.elsewhere).sum::<u64>();
    // The job runs on meanwhile, so only what was in doubt all along can have been rewritten.
    let doubt =
        |parts: &[Parts]| -> u64 { parts.iter().map(Parts::bounds).map(MemoryUse::in_doubt).sum() };
    let rewritten = doubt(&before).min(doubt(&after)).saturating_sub(clean);
    Some(MemoryScan { used, rewritten })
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
    /// The kernel's own memory for the job, and what the job has in swap.
    elsewhere: u64,
}

impl Parts {
    fn of(cgroup: &Cgroup) -> io::Result<Option<Self>> {
        let Some(stat) = if_readable(cgroup.read("memory.stat"))? else { return Ok(None) };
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
        let kernel = match known("kernel") {
            // What zswap keeps is a compressed copy of pages that count as swapped.
            Some(kernel) => kernel.saturating_sub(sum(&["slab_reclaimable", "zswap"])),
            None => sum(&["kernel_stack", "pagetables", "percpu", "slab_unreclaimable"]),
        };
        let only_in_swap =
            if swapped == 0 { 0 } else { swapped.saturating_sub(sum(&["swapcached"])) };
        Some(Self {
            listed: known("active_anon")? + known("inactive_anon")? + locked,
            anonymous: known("anon")?,
            shared_and_locked: shared + locked_files,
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
            bounds("anon 100\nfile 50\ninactive_file 10\nunevictable 140\npercpu 1", 0),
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
