//! What a measurement needs to know of who made a file. The probes keep that record.

use std::collections::BTreeSet;
use std::io;

use crate::model::{Cgroup, CgroupId, MadeFile};

/// Devices are as in `Filesystem`, and files go by their inode numbers.
pub trait FileRecord {
    /// `None` if no job made the file, or the record has had to forget it.
    fn maker_of(&self, device: u32, number: u64) -> Option<CgroupId>;

    /// The cgroup, at whatever depth in that job's, that last wrote to it or else made it.
    fn last_writer_of(&self, device: u32, number: u64) -> Option<CgroupId>;

    /// Goes through the whole record.
    fn files_made_by(&self, makers: &BTreeSet<CgroupId>) -> io::Result<Vec<MadeFile>>;

    fn was_made_by(&self, device: u32, number: u64, job: &[Cgroup]) -> Option<bool> {
        let maker = self.maker_of(device, number)?;
        Some(job.iter().any(|cgroup| cgroup.id == maker))
    }
}
