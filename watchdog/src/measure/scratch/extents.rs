//! Asks a filesystem where a file's blocks are.

use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::{Errno, Result};

use crate::model::Blocks;

/// Of a file that a held call would fill.
const MOST_RANGES: usize = 4096;
const EXTENTS_PER_CALL: usize = 64;
/// Writes the file back first.
pub const FLAG_SYNC: u32 = 0x1;
const EXTENT_LAST: u32 = 0x1;
const EXTENT_UNWRITTEN: u32 = 0x800;
const EXTENT_SHARED: u32 = 0x2000;

/// `struct fiemap`, with room for its answer.
#[repr(C)]
struct Fiemap {
    start: u64,
    length: u64,
    flags: u32,
    filled: u32,
    capacity: u32,
    reserved: u32,
    extents: [FiemapExtent; EXTENTS_PER_CALL],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct FiemapExtent {
    pub logical: u64,
    pub physical: u64,
    pub length: u64,
    reserved: [u64; 2],
    flags: u32,
    padding: [u32; 3],
}

nix::ioctl_readwrite_bad!(fiemap, nix::request_code_readwrite!(b'f', 11, 32), Fiemap);

impl FiemapExtent {
    pub fn is_shared(&self) -> bool {
        self.flags & EXTENT_SHARED != 0
    }
}

/// Calls `take` with each extent, until that returns false.
pub fn each(file: &OwnedFd, flags: u32, mut take: impl FnMut(&FiemapExtent) -> bool) -> Result<()> {
    let mut start = 0;
    loop {
        let mut map = Fiemap {
            start,
            length: u64::MAX - start,
            flags,
            filled: 0,
            capacity: EXTENTS_PER_CALL as u32,
            reserved: 0,
            extents: [FiemapExtent::default(); EXTENTS_PER_CALL],
        };
        // SAFETY: the descriptor is open, and `map` has room for `capacity` extents.
        unsafe { fiemap(file.as_raw_fd(), &mut map) }
            .map_err(|errno| Errno::from_raw_os_error(errno as i32))?;
        let extents = &map.extents[..map.filled as usize];
        match extents.last() {
            Some(last) if extents.iter().all(&mut take) && last.flags & EXTENT_LAST == 0 => {
                start = last.logical + last.length
            }
            _ => return Ok(()),
        }
    }
}

/// Those before `end`. `None` if the filesystem does not say, or they lie in too many places.
pub fn blocks(file: &OwnedFd, end: u64, copies_on_write: bool) -> Option<Blocks> {
    let mut blocks = Blocks::default();
    let fits = |blocks: &Blocks| blocks.allocated.len() + blocks.writable.len() < MOST_RANGES;
    let take = |extent: &FiemapExtent| {
        let range = extent.logical.min(end)..(extent.logical + extent.length).min(end);
        let is_replaced = copies_on_write && extent.flags & EXTENT_UNWRITTEN == 0;
        if !extent.is_shared() && !is_replaced {
            append(&mut blocks.writable, range.clone());
        }
        append(&mut blocks.allocated, range);
        fits(&blocks)
    };
    each(file, 0, take).ok()?;
    Some(blocks).filter(fits)
}

fn append(ranges: &mut Vec<Range<u64>>, range: Range<u64>) {
    match ranges.last_mut() {
        Some(last) if last.end == range.start => last.end = range.end,
        _ => ranges.push(range),
    }
}
