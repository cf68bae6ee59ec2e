//! The node's memory, as a whole.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use procfs::{Current, IoPressure, Meminfo, MemoryPressure};

use crate::model::Bytes;
use crate::policy::thrashing::Paging;

#[derive(Clone, Copy, Debug)]
pub struct NodeMemory {
    pub total: Bytes,
    pub available: Bytes,
    /// What the probes will see for `available`.
    pub gauge: i64,
    /// What the probes will see as held: anonymous, locked and unreclaimable slab.
    pub held: u64,
}

pub fn read(low_watermark: Bytes) -> Result<NodeMemory> {
    let info = Meminfo::current()?;
    let figures = || {
        let file = info.active_file? + info.inactive_file?;
        let slab = info.s_reclaimable?;
        Some(NodeMemory {
            total: Bytes(info.mem_total),
            available: Bytes(info.mem_available?),
            gauge: watchdog_ebpf::available_memory(info.mem_free, file, slab, low_watermark.0),
            held: info.active_anon? + info.inactive_anon? + info.unevictable? + info.s_unreclaim?,
        })
    };
    figures().context("/proc/meminfo lacks a field that every supported kernel has")
}

pub fn low_watermark() -> Result<Bytes> {
    let zones = fs::read_to_string("/proc/zoneinfo").context("reading /proc/zoneinfo")?;
    let marks = zones.lines().filter_map(|line| line.trim().strip_prefix("low "));
    let pages: u64 = marks.filter_map(|pages| pages.trim().parse::<u64>().ok()).sum();
    Ok(Bytes(pages * procfs::page_size()))
}

/// `None` where the kernel keeps no pressure figures.
pub fn paging(major_faults: u64) -> Option<Paging> {
    let counters = procfs::vmstat().ok()?;
    let sum = |names: &[&str]| {
        names.iter().filter_map(|name| counters.get(*name)).sum::<i64>().unsigned_abs()
    };
    Some(Paging {
        stalled: Duration::from_micros(MemoryPressure::current().ok()?.some.total),
        waited_for_disk: Duration::from_micros(IoPressure::current().ok()?.some.total),
        major_faults,
        refaulted_pages: sum(&["workingset_refault_file", "workingset_refault_anon"]),
        swapped_out_pages: sum(&["pswpout"]),
        reclaimed_pages: sum(&["pgsteal_kswapd", "pgsteal_direct"]),
    })
}
