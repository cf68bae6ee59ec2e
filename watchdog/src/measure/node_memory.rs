//! The node's memory, as a whole.
//!
//! Free pages on the CPUs' own lists count as headroom, though the kernel may reclaim page cache before it
//! drains those lists. They are slow to read, so the headroom may be too low by 1 MiB for each CPU, or by
//! 1/128 of itself while no job is paused. It is not too high, as the kernel's lines are drawn from it.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::{SysconfVar, sysconf};
use procfs::{Current, CurrentSI, IoPressure, KernelStats, MemoryPressure};

use super::figures::{self, figure};
use crate::model::{Bytes, NodeMemory, Paging};

/// `/proc/zoneinfo` has lines for each CPU, and takes long to read on a large node. So it is read
/// anew only once the CPUs' lists may have changed by this much for each.
const NOTABLE_FOR_EACH_CPU: Bytes = Bytes::mib(1);
/// While no job waits for the figure, it may also be off by one part in this many.
const PARTS_OF_A_ROUGH_FIGURE: u64 = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    Rough,
    Fine,
}

/// Remembers the last reading of `/proc/zoneinfo`.
#[derive(Default)]
pub struct MemoryMeter(Option<(Zones, Meminfo)>);

#[derive(Clone, Copy)]
struct Meminfo {
    total: u64,
    available: u64,
    free: u64,
    file: u64,
    reclaimable_slab: u64,
    held: u64,
    locked_files: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Zones {
    low_watermark: u64,
    /// These pages are free, but in neither `MemFree` nor `MemAvailable`.
    on_the_cpus_lists: u64,
}

impl MemoryMeter {
    pub fn read(&mut self, precision: Precision) -> Result<NodeMemory> {
        let now = Meminfo::read()?;
        let cpus = cpus();
        let zones = match self.0 {
            Some((zones, then)) if now.has_the_same_lists_as(&then, cpus, precision) => {
                zones.less_what_has_left(&then, &now)
            }
            _ => {
                let listing =
                    fs::read_to_string("/proc/zoneinfo").context("reading /proc/zoneinfo")?;
                self.0.insert((Zones::parse(&listing, procfs::page_size()), now)).0
            }
        };
        // The file is there only with ZFS.
        let zfs = fs::read_to_string("/proc/spl/kstat/zfs/arcstats").unwrap_or_default();
        let Meminfo { free, file, reclaimable_slab, .. } = now;
        Ok(NodeMemory {
            total: Bytes(now.total),
            available: Bytes(now.available + zones.on_the_cpus_lists + spare_zfs_cache(&zfs)),
            gauge: watchdog_ebpf::available_memory(
                free,
                file,
                reclaimable_slab,
                zones.low_watermark,
            ),
            held: now.held,
            locked_files: now.locked_files,
            low_watermark: Bytes(zones.low_watermark),
            cpus,
        })
    }
}

impl Meminfo {
    fn read() -> Result<Self> {
        let listing = fs::read_to_string("/proc/meminfo").context("reading /proc/meminfo")?;
        Self::parse(&listing).context("/proc/meminfo lacks a field that every supported kernel has")
    }

    fn parse(listing: &str) -> Option<Self> {
        let size = |name| figure(listing, name).map(|kib| Bytes::kib(kib).0);
        let held = ["Active(anon)", "Inactive(anon)", "Unevictable", "SUnreclaim"];
        let file = size("Active(file)")? + size("Inactive(file)")?;
        let unlisted = (size("Cached")? + size("Buffers")?).saturating_sub(size("Shmem")? + file);
        Some(Self {
            locked_files: unlisted.min(size("Unevictable")?),
            total: size("MemTotal")?,
            available: size("MemAvailable")?,
            free: size("MemFree")?,
            file,
            reclaimable_slab: size("SReclaimable")?,
            held: held.into_iter().map(size).sum::<Option<u64>>()?,
        })
    }

    /// A page that goes onto such a list leaves every one of these figures.
    fn has_the_same_lists_as(&self, earlier: &Self, cpus: u32, precision: Precision) -> bool {
        let least = NOTABLE_FOR_EACH_CPU.0 * u64::from(cpus);
        let notable = match precision {
            Precision::Rough => least.max(self.available / PARTS_OF_A_ROUGH_FIGURE),
            Precision::Fine => least,
        };
        self.total == earlier.total && self.listed().abs_diff(earlier.listed()) < notable
    }

    fn listed(&self) -> u64 {
        self.free + self.file + self.reclaimable_slab + self.held
    }
}

impl Zones {
    fn parse(listing: &str, page_size: u64) -> Self {
        let sum = |name: &str| {
            let counts =
                listing.split(name).skip(1).filter_map(|rest| rest.split_whitespace().next());
            page_size * counts.filter_map(|pages| pages.parse::<u64>().ok()).sum::<u64>()
        };
        Self { low_watermark: sum(" low "), on_the_cpus_lists: sum(" count:") }
    }

    /// What the other figures have gained may have come from the lists.
    fn less_what_has_left(self, then: &Meminfo, now: &Meminfo) -> Self {
        let gained = now.listed().saturating_sub(then.listed());
        Self { on_the_cpus_lists: self.on_the_cpus_lists.saturating_sub(gained), ..self }
    }
}

/// ZFS's cache shrinks to its least size under pressure, but `MemAvailable` leaves it out. Each
/// line has a name, a type and a figure.
fn spare_zfs_cache(statistics: &str) -> u64 {
    let figure = |name: &str| {
        let line = statistics.lines().find(|line| line.split(' ').next() == Some(name))?;
        line.rsplit(' ').next()?.parse::<u64>().ok()
    };
    figure("size").zip(figure("c_min")).map_or(0, |(size, least)| size.saturating_sub(least))
}

pub fn total() -> Result<Bytes> {
    Ok(Bytes(Meminfo::read()?.total))
}

pub fn cpus() -> u32 {
    let online = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten();
    online.map_or(1, |count| count as u32)
}

pub fn paging(major_faults: u64) -> Option<Paging> {
    let counters = fs::read_to_string("/proc/vmstat").ok()?;
    let sum = |names: &[&str]| figures::sum(&counters, names);
    Some(Paging {
        stalled: MemoryPressure::current().ok().map(|it| Duration::from_micros(it.some.total)),
        waited_for_disk: match IoPressure::current() {
            Ok(pressure) => Duration::from_micros(pressure.some.total),
            // This leaves out a wait during which the CPU has other work.
            Err(_) => KernelStats::current().ok()?.total.iowait_duration()?,
        },
        major_faults,
        refaulted_pages: sum(&["workingset_refault_file", "workingset_refault_anon"]),
        swapped_out_pages: sum(&["pswpout"]),
        reclaimed_pages: sum(&["pgsteal_kswapd", "pgsteal_direct"]),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lists_of_every_cpu_in_every_zone_add_up() {
        let cpu = "    cpu: 0\n      count: 100\n      high:  900\n      batch: 63\n";
        let zone =
            format!("  pages free 7\n    min 4\n    low      5\n  pagesets\n{}", cpu.repeat(512));
        let expected =
            Zones { low_watermark: 2 * 5 * 4096, on_the_cpus_lists: 2 * 512 * 100 * 4096 };
        assert_eq!(Zones::parse(&zone.repeat(2), 4096), expected);
    }

    #[test]
    fn what_zfs_would_give_back_is_its_cache_above_the_least_size() {
        let statistics = |size| {
            format!("name  type data\nc_min    4    100\nsize     4    {size}\nl2_size  4    7\n")
        };
        assert_eq!([900, 60].map(|size| spare_zfs_cache(&statistics(size))), [800, 0]);
        assert_eq!(spare_zfs_cache(""), 0);
    }

    fn mib(free: u64, held: u64) -> Meminfo {
        Meminfo {
            total: 1 << 41,
            available: free << 20,
            free: free << 20,
            file: 0,
            reclaimable_slab: 0,
            held: held << 20,
            locked_files: 0,
        }
    }

    #[test]
    fn pages_that_have_left_the_lists_are_not_counted_twice() {
        let zones = Zones { low_watermark: 0, on_the_cpus_lists: 30 << 20 };
        let left = |now| zones.less_what_has_left(&mib(1000, 100), &now).on_the_cpus_lists >> 20;
        assert_eq!([mib(1004, 107), mib(900, 200), mib(990, 100)].map(left), [19, 30, 30]);
    }

    #[test]
    fn only_a_rough_figure_with_much_room_can_be_further_off() {
        let overlooks_a_gib = |free, precision| {
            mib(free, 8000).has_the_same_lists_as(&mib(free, 9024), 512, precision)
        };
        assert!(overlooks_a_gib(1_000_000, Precision::Rough));
        assert!(!overlooks_a_gib(1_000_000, Precision::Fine));
        assert!(!overlooks_a_gib(100_000, Precision::Rough));
    }

    #[test]
    fn the_lists_are_read_anew_only_if_pages_have_left_the_other_figures() {
        let is_same =
            |now: Meminfo| now.has_the_same_lists_as(&mib(9000, 9000), 512, Precision::Fine);
        assert!(is_same(mib(1000, 17_000)), "the jobs have taken from the free pages");
        assert!(!is_same(mib(9000, 8000)), "they have freed onto the lists");
        assert!(!is_same(mib(10_000, 9000)), "the lists have drained");
    }
}
