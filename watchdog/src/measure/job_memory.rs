//! A job's memory use: what only swap or a kill could free.

use std::collections::BTreeSet;

use procfs::process::Process;

use super::figures::{self, figure};
use crate::measure::cgroup::{CgroupFiles, is_gone};
use crate::model::{Bytes, Cgroup, Largest, LargestFew, MemoryReading};

pub fn read(cgroups: &[Cgroup]) -> MemoryReading {
    let amounts = cgroups.iter().map(|cgroup| used(cgroup).map(|used| used.0)).collect();
    // A cgroup that cannot be read for any other reason than its removal may well have processes.
    let is_populated =
        |cgroup: &Cgroup| cgroup.is_populated().unwrap_or_else(|error| !is_gone(&error));
    MemoryReading { amounts, is_populated: cgroups.iter().any(is_populated) }
}

/// `None` if the cgroup is gone, or has no memory controller.
pub fn used(cgroup: &Cgroup) -> Option<Bytes> {
    let resident = unreclaimable(&cgroup.read("memory.stat").ok()?)?;
    // The file is absent where the kernel keeps no account of swap.
    let swapped = cgroup.read("memory.swap.current").ok().and_then(|text| text.parse().ok());
    Some(Bytes(resident + swapped.unwrap_or(0)))
}

fn unreclaimable(stat: &str) -> Option<u64> {
    let (anonymous, shared) = (figure(stat, "anon")?, figure(stat, "shmem")?);
    // Older kernels lack some of these, and then charge nothing for them.
    let sum = |names: &[&str]| figures::sum(stat, names);
    let cache = sum(&["shmem", "active_file", "inactive_file"]);
    let locked_files = sum(&["file"]).saturating_sub(cache).min(sum(&["unevictable"]));
    let kernel = match figure(stat, "kernel") {
        Some(kernel) => kernel.saturating_sub(sum(&["slab_reclaimable"])),
        None => sum(&["kernel_stack", "pagetables", "percpu", "slab_unreclaimable"]),
    };
    Some(anonymous + shared + locked_files + kernel + sum(&["sock", "hugetlb"]))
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

    #[test]
    fn page_cache_and_reclaimable_slab_are_not_use() {
        let stat = "anon 100\nfile 5020\nkernel 903\nshmem 20\nactive_file 2000\n\
                    inactive_file 3000\nunevictable 0\nslab_reclaimable 900\nnew_field x\n";
        assert_eq!(unreclaimable(stat), Some(123));
    }

    #[test]
    fn locked_memory_counts_once() {
        let stat = "anon 100\nfile 50\nshmem 0\ninactive_file 10\nunevictable 140\npercpu 1\n";
        assert_eq!(unreclaimable(stat), Some(141));
    }

    #[test]
    fn a_missing_field_is_unknown_not_zero() {
        assert_eq!(unreclaimable("file 5\n"), None);
    }
}
