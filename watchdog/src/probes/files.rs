//! The probes' record of the files that jobs have made.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;

use aya::maps::{self, IterableMap, MapData};
use watchdog_ebpf::{FileKey, FileNote};

use super::syscall;
use crate::measure::FileRecord;
use crate::model::{CgroupId, MadeFile};

/// The map of large files, and that of the others.
pub struct MadeFiles(pub(super) [maps::HashMap<MapData, FileKey, FileNote>; 2]);

impl MadeFiles {
    fn note_of(&self, device: u32, number: u64) -> Option<FileNote> {
        let key = FileKey { device: device.into(), number };
        self.0.iter().find_map(|map| map.get(&key, 0).ok()).filter(|note| note.maker != 0)
    }
}

impl FileRecord for MadeFiles {
    fn maker_of(&self, device: u32, number: u64) -> Option<CgroupId> {
        self.note_of(device, number).map(|note| CgroupId(note.maker))
    }

    fn last_writer_of(&self, device: u32, number: u64) -> Option<CgroupId> {
        self.note_of(device, number).map(|note| CgroupId(note.last_writer))
    }

    fn files_made_by(&self, makers: &BTreeSet<CgroupId>) -> io::Result<Vec<MadeFile>> {
        let mut found = Vec::new();
        let mut take = |key: FileKey, note: FileNote| {
            if makers.contains(&CgroupId(note.maker)) {
                found.push(MadeFile {
                    device: key.device as u32,
                    number: key.number,
                    generation: note.generation,
                    maker: CgroupId(note.maker),
                    other_writer: (note.other_writer != 0).then_some(CgroupId(note.other_writer)),
                });
            }
        };
        // A file moves from the small ones to the large ones, so in this order none is missed.
        for map in self.0.iter().rev() {
            // SAFETY: aya has checked these types against the map.
            unsafe { syscall::for_each_entry(map.map().fd().as_fd(), &mut take) }?;
        }
        Ok(found)
    }
}
