//! The size of a map that forgets its oldest entries.
//!
//! Each CPU keeps some free entries of such a map to itself. Once those are all that is left, the
//! kernel evicts fresh entries, however empty the map is.

pub const KEPT_BY_EACH_CPU: u32 = 128;

/// At least half of the `usual` entries are left, whatever the CPUs keep.
pub fn entries_for(usual: u32, cpus: u32) -> u32 {
    usual.max(usual / 2 + KEPT_BY_EACH_CPU * cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpus_never_keep_a_map_from_remembering() {
        assert_eq!(entries_for(16384, 2), 16384);
        assert_eq!(entries_for(16384, 512), 512 * 128 + 8192);
    }
}
