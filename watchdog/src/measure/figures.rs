//! Picks figures out of the kernel's listings, in which each line is a name and a number.
//!
//! The loop reads these so often that a parser of every line would be most of its work.

pub fn figure(listing: &str, name: &str) -> Option<u64> {
    let starts_a_line = |at: usize| at == 0 || listing.as_bytes()[at - 1] == b'\n';
    let mut matches = listing.match_indices(name).filter(|(at, _)| starts_a_line(*at));
    let rest = matches.find_map(|(at, _)| listing[at + name.len()..].strip_prefix([' ', ':']))?;
    rest.split_ascii_whitespace().next()?.parse().ok()
}

/// Those that a kernel lacks count as nothing.
pub fn sum(listing: &str, names: &[&str]) -> u64 {
    names.iter().filter_map(|name| figure(listing, name)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_matched_whole() {
        let listing = "active_file 1\nfile_dirty 2\nfile 3\nMemFree:    4 kB\n";
        let figures = ["file", "MemFree", "Mem", "dirty"].map(|name| figure(listing, name));
        assert_eq!(figures, [Some(3), Some(4), None, None]);
    }
}
