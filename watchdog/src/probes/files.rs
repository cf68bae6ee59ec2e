//! The probes' record of the files that jobs have made.

use aya::maps::{HashMap, MapData};
use watchdog_ebpf::{FileKey, FileNote};

use crate::model::CgroupId;

pub struct MadeFiles(pub(super) HashMap<MapData, FileKey, FileNote>);

impl MadeFiles {
    /// `None` if no job made the file, or the record has had to forget it.
    pub fn maker_of(&self, device: u32, number: u64) -> Option<CgroupId> {
        let note = self.0.get(&FileKey { device: device.into(), number }, 0).ok()?;
        Some(CgroupId(note.maker))
    }
}
