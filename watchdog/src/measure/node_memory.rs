//! The node's memory, as a whole.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::{SysconfVar, sysconf};
use procfs::{Current, IoPressure, MemoryPressure};

use super::figures::{self, figure};
use crate::model::{Bytes, NodeMemory, Paging};

pub fn read(low_watermark: Bytes) -> Result<NodeMemory> {
    let listing = fs::read_to_string("/proc/meminfo").context("reading /proc/meminfo")?;
    let size = |name| figure(&listing, name).map(|kib| Bytes::kib(kib).0);
    let figures = || {
        let (free, slab) = (size("MemFree")?, size("SReclaimable")?);
        let file = size("Active(file)")? + size("Inactive(file)")?;
        let held = ["Active(anon)", "Inactive(anon)", "Unevictable", "SUnreclaim"];
        Some(NodeMemory {
            total: Bytes(size("MemTotal")?),
            available: Bytes(size("MemAvailable")?),
            gauge: watchdog_ebpf::available_memory(free, file, slab, low_watermark.0),
            held: held.into_iter().map(size).sum::<Option<u64>>()?,
            low_watermark,
            cpus: cpus(),
        })
    };
    figures().context("/proc/meminfo lacks a field that every supported kernel has")
}

pub fn cpus() -> u32 {
    let online = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten();
    online.map_or(1, |count| count as u32)
}

pub fn low_watermark() -> Result<Bytes> {
    let zones = fs::read_to_string("/proc/zoneinfo").context("reading /proc/zoneinfo")?;
    let marks = zones.lines().filter_map(|line| line.trim().strip_prefix("low "));
    let pages: u64 = marks.filter_map(|pages| pages.trim().parse::<u64>().ok()).sum();
    Ok(Bytes(pages * procfs::page_size()))
}

/// `None` where the kernel keeps no pressure figures.
pub fn paging(major_faults: u64) -> Option<Paging> {
    let counters = fs::read_to_string("/proc/vmstat").ok()?;
    let sum = |names: &[&str]| figures::sum(&counters, names);
    Some(Paging {
        stalled: Duration::from_micros(MemoryPressure::current().ok()?.some.total),
        waited_for_disk: Duration::from_micros(IoPressure::current().ok()?.some.total),
        major_faults,
        refaulted_pages: sum(&["workingset_refault_file", "workingset_refault_anon"]),
        swapped_out_pages: sum(&["pswpout"]),
        reclaimed_pages: sum(&["pgsteal_kswapd", "pgsteal_direct"]),
    })
}
