//! The directories that a walk is in, with few descriptors and little memory whatever the tree.

use std::ffi::CString;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, ResolveFlags, SeekFrom, fstat, openat2};
use rustix::io::{Errno, Result};

/// Those further up are closed, and found again by `..`.
const MOST_OPEN: usize = 32;
/// For the levels and their names together. That is a depth of 100,000 with short names.
const MOST_BYTES: usize = 4 << 20;

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const CONFINED: ResolveFlags = ResolveFlags::NO_XDEV.union(ResolveFlags::NO_SYMLINKS);

enum Handle {
    Open(OwnedFd),
    Closed { inode: u64 },
}

struct Level {
    handle: Handle,
    /// Where its listing goes on. `None` once that has ended.
    rest: Option<u64>,
    /// Where the names of its directories begin.
    first_name: usize,
}

#[derive(Default)]
pub struct Descent {
    levels: Vec<Level>,
    /// Of the directories that have been listed and not yet entered, each after a NUL. They are in
    /// one block, which the allocator can give back whole.
    names: Vec<u8>,
}

impl Descent {
    pub fn from(top: &OwnedFd) -> Result<Self> {
        let mut descent = Self::default();
        descent.push(openat2(top, c".", DIRECTORY, Mode::empty(), CONFINED)?)?;
        Ok(descent)
    }

    pub fn has_ended(&self) -> bool {
        self.levels.is_empty()
    }

    /// The deepest directory, if more of it is to be listed now.
    pub fn to_be_listed(&self) -> Option<&OwnedFd> {
        let level = self.levels.last()?;
        match &level.handle {
            Handle::Open(open) if level.rest.is_some() && self.names.len() == level.first_name => {
                Some(open)
            }
            _ => None,
        }
    }

    /// Takes the directories in that part of the listing, and where it goes on.
    pub fn take_listing(&mut self, directories: &[CString], rest: Option<u64>) {
        for name in directories {
            self.names.push(0);
            self.names.extend(name.to_bytes());
        }
        if let Some(level) = self.levels.last_mut() {
            level.rest = rest;
        }
    }

    /// Goes down into the next directory, or else up. An error leaves something out.
    pub fn go_on(&mut self) -> Result<()> {
        let Some(Level { handle: Handle::Open(present), first_name, .. }) = self.levels.last()
        else {
            self.levels.clear();
            return Ok(());
        };
        let Some(start) = self.names[*first_name..].iter().rposition(|&byte| byte == 0) else {
            return self.go_up().inspect_err(|_| self.levels.clear()).map_err(|_| Errno::STALE);
        };
        let name = self.names.split_off(first_name + start);
        if self.names.len() + self.levels.len() * size_of::<Level>() > MOST_BYTES {
            return Err(Errno::TOOBIG);
        }
        self.push(openat2(present, &name[1..], DIRECTORY, Mode::empty(), CONFINED)?)
    }

    fn push(&mut self, directory: OwnedFd) -> Result<()> {
        if let Some(far_up) = self.levels.iter_mut().nth_back(MOST_OPEN - 1)
            && let Handle::Open(open) = &far_up.handle
        {
            far_up.handle = Handle::Closed { inode: fstat(open)?.st_ino };
        }
        let first_name = self.names.len();
        self.levels.push(Level { handle: Handle::Open(directory), rest: Some(0), first_name });
        Ok(())
    }

    /// This fails if the directory has been moved, as its parent may then be anywhere.
    fn go_up(&mut self) -> Result<()> {
        let Some(Level { handle: Handle::Open(child), .. }) = self.levels.pop() else {
            return Ok(());
        };
        let Some(parent) = self.levels.last_mut() else { return Ok(()) };
        let Handle::Closed { inode } = parent.handle else { return Ok(()) };
        let opened = openat2(child, c"..", DIRECTORY, Mode::empty(), CONFINED)?;
        if fstat(&opened)?.st_ino != inode {
            return Err(Errno::STALE);
        }
        rustix::fs::seek(&opened, SeekFrom::Start(parent.rest.unwrap_or_default()))?;
        parent.handle = Handle::Open(opened);
        Ok(())
    }
}
