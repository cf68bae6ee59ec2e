//! Sizes the maps that forget their oldest entries by the number of CPUs.

use anyhow::{Context, Result};
use aya::EbpfLoader;
use aya::maps::MapInfo;
use watchdog_ebpf::{KEPT_BY_EACH_CPU, entries_for};

use super::pins;

/// With their sizes on a small node.
const MAPS: [(&str, u32); 3] = [("FAULTS_SEEN", 32768), ("FILES", 32768), ("LARGE_FILES", 16384)];

fn cpus() -> Result<u32> {
    Ok(aya::util::nr_cpus().map_err(|(_, error)| error).context("counting the CPUs")? as u32)
}

pub fn set(loader: &mut EbpfLoader) -> Result<()> {
    for (map, usual) in MAPS {
        loader.map_max_entries(map, entries_for(usual, cpus()?));
    }
    Ok(())
}

/// The loader would take over a pinned map whatever its size.
pub fn forget_a_record_that_is_too_small() -> Result<()> {
    let kept = KEPT_BY_EACH_CPU * cpus()?;
    let mut pinned = pins::FILE_RECORD.iter().flat_map(|it| MapInfo::from_pin(pins::path_of(it.1)));
    if pinned.any(|map| map.max_entries() <= kept) {
        pins::forget_the_file_record();
    }
    Ok(())
}
