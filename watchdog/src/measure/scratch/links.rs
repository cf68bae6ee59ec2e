//! Tells whether every name of a file lies inside the scratch directory.
//!
//! One that has a name outside too counts only if the job made it.

use std::collections::HashMap;

/// Each btrfs subvolume numbers its inodes anew, under a minor device number of its own.
pub type FileId = (u32, u64);

/// A link, an unlink and a rename each change this.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Links {
    pub names: u32,
    /// The inode's `ctime`, in seconds and nanoseconds.
    pub changed: (i64, u32),
}

/// Each file as it was first met, and how often it has been met like that.
#[derive(Default)]
pub struct NamesMet(HashMap<FileId, (Links, u32)>);

impl NamesMet {
    pub fn is_following(&self, file: FileId) -> bool {
        self.0.contains_key(&file)
    }

    /// Returns whether this was the last of the file's names. A name that was made or moved during
    /// the walk is not counted, as it could stand in for one outside.
    pub fn meet(&mut self, file: FileId, links: Links) -> bool {
        let (at_first, met) = self.0.entry(file).or_insert((links, 0));
        if *at_first != links {
            return false;
        }
        *met += 1;
        *met == links.names
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_is_made_or_moved_during_the_walk_is_not_the_one_outside() {
        let first = Links { names: 2, changed: (5, 0) };
        let (linked, renamed) = (Links { names: 3, ..first }, Links { changed: (5, 1), ..first });
        let is_all_inside = |second| {
            let mut met = NamesMet::default();
            assert!(!met.meet((0, 7), first));
            met.meet((0, 7), second)
        };
        assert_eq!([first, linked, renamed].map(is_all_inside), [true, false, false]);
    }
}
