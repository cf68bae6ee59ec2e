//! The sizes of the maps that forget their oldest entries.
//!
//! Each CPU keeps up to 128 free entries of such a map to itself. Once those are all that is left,
//! the kernel evicts fresh entries, however empty the map is.

use anyhow::{Context, Result};
use aya::EbpfLoader;
use aya::maps::MapInfo;

use super::pins;

const KEPT_BY_EACH_CPU: u32 = 128;
/// With their sizes on a small node.
const MAPS: [(&str, u32); 3] = [("FAULTS_SEEN", 32768), ("FILES", 32768), ("LARGE_FILES", 16384)];

fn cpus() -> Result<u32> {
    Ok(aya::util::nr_cpus().map_err(|(_, error)| error).context("counting the CPUs")? as u32)
}

/// At least half of the `usual` entries are left, whatever the CPUs keep.
fn entries(usual: u32, cpus: u32) -> u32 {
    usual.max(usual / 2 + KEPT_BY_EACH_CPU * cpus)
}

pub fn set(loader: &mut EbpfLoader) -> Result<()> {
    for (map, usual) in MAPS {
        loader.map_max_entries(map, entries(usual, cpus()?));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpus_never_keep_a_map_from_remembering() {
        assert_eq!(entries(16384, 2), 16384);
        assert_eq!(entries(16384, 512), 512 * 128 + 8192);
    }
}
