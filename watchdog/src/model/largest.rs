//! A job's largest files, or its largest processes.

use super::{Bytes, Text};

const MOST: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Largest {
    pub name: Text,
    pub size: Bytes,
}

/// The largest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LargestFew(pub Vec<Largest>);

impl LargestFew {
    pub fn offer(&mut self, name: impl AsRef<[u8]>, size: Bytes) {
        let place = self.0.partition_point(|known| known.size >= size);
        if place < MOST && size.0 > 0 {
            self.0.truncate(MOST - 1);
            self.0.insert(place, Largest { name: Text::new(name), size });
        }
    }

    pub fn first(&self) -> Option<&Largest> {
        self.0.first()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_five_largest_are_kept() {
        let mut few = LargestFew::default();
        [3, 9, 0, 1, 7, 2, 8, 4].into_iter().for_each(|size| few.offer("file", Bytes(size)));
        assert_eq!(Vec::from_iter(few.0.iter().map(|item| item.size.0)), [9, 8, 7, 4, 3]);
    }
}
