//! The probes' record of the files that jobs have made.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;

use aya::maps::{self, IterableMap, MapData};
use watchdog_ebpf::{FileKey, FileNote};

use super::syscall;
use crate::measure::FileRecord;
use crate::model::{Cgroup, CgroupId};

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

    fn own_files(&self, device: u32, job: &[Cgroup]) -> io::Result<HashMap<u64, u32>> {
        let is_the_job = |id: u64| job.iter().any(|cgroup| cgroup.id.0 == id);
        let mut found = HashMap::new();
        let mut take = |key: FileKey, note: FileNote| {
            let is_shared = note.other_writer != 0 && !is_the_job(note.other_writer);
            if key.device == u64::from(device) && is_the_job(note.maker) && !is_shared {
                found.insert(key.number, note.generation);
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
