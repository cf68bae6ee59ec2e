//! The free space of an execute partition, corrected for the ways that XFS and btrfs mislead.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use procfs::process::Process;
use rustix::fs::{AtFlags, CWD, StatxFlags};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// Lends space to growing files, and shows it as used.
    Xfs,
    /// Shows buffered writes as free, and deleted files as used. The path is its sysfs directory.
    Btrfs(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Filesystem {
    pub path: PathBuf,
    /// The superblock's device, as the kernel encodes it inside.
    pub device: u32,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Level {
    pub total: u64,
    pub free: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub bytes: Level,
    /// A total of 0 means that there is no limit.
    pub inodes: Level,
}

// The arguments are `struct xfs_fs_eofblocks` and `struct btrfs_ioctl_fs_info_args`.
nix::ioctl_read!(xfs_free_eof_blocks, b'X', 58, [u32; 32]);
nix::ioctl_read!(btrfs_fs_info, 0x94, 31, [u8; 1024]);

impl Filesystem {
    pub fn holding(path: &Path) -> Result<Self> {
        let mount_id = mount_id(path).with_context(|| format!("cannot use {}", path.display()))?;
        // `st_dev` will not do: on btrfs it names the subvolume.
        let mounts = Process::myself()?.mountinfo()?;
        let mount = mounts.iter().find(|mount| mount.mnt_id as u64 == mount_id);
        let mount = mount.with_context(|| format!("{} is on no known mount", path.display()))?;
        let (major, minor) = mount.majmin.split_once(':').context("a malformed mount table")?;
        let kind = match mount.fs_type.as_str() {
            "xfs" => Kind::Xfs,
            "btrfs" => Kind::Btrfs(btrfs_directory(path)?),
            _ => Kind::Plain,
        };
        let device = major.parse::<u32>()? << 20 | minor.parse::<u32>()?;
        Ok(Self { path: path.to_owned(), device, kind })
    }

    pub fn space(&self) -> Result<Space> {
        let figures = rustix::fs::statvfs(&self.path)
            .with_context(|| format!("measuring {}", self.path.display()))?;
        let mut free = figures.f_bavail * figures.f_frsize;
        if let Kind::Btrfs(directory) = &self.kind {
            let unwritten = fs::read_to_string(directory.join("allocation/data/bytes_may_use"))?;
            free = free.saturating_sub(unwritten.trim().parse()?);
        }
        // Blocks that only root may use are not part of what jobs can share.
        let total = (figures.f_blocks + figures.f_bavail).saturating_sub(figures.f_bfree);
        Ok(Space {
            bytes: Level { total: total * figures.f_frsize, free },
            inodes: Level { total: figures.f_files, free: figures.f_favail },
        })
    }

    /// Has the filesystem give back now what it would give back when full. This blocks.
    pub fn settle(&self) -> Result<Space> {
        let directory = File::open(&self.path)?;
        match self.kind {
            Kind::Plain => {}
            Kind::Btrfs(_) => rustix::fs::syncfs(directory)?,
            Kind::Xfs => {
                let mut request = [0; 32];
                // Version 1, and wait for files that are busy.
                request[..2].copy_from_slice(&[1, 1]);
                // SAFETY: the descriptor is open, and the buffer has the size that XFS expects.
                unsafe { xfs_free_eof_blocks(directory.as_raw_fd(), &mut request) }?;
            }
        }
        self.space()
    }
}

pub fn mount_id(path: &Path) -> io::Result<u64> {
    Ok(rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::MNT_ID)?.stx_mnt_id)
}

fn btrfs_directory(path: &Path) -> Result<PathBuf> {
    let (directory, mut info) = (File::open(path)?, [0; 1024]);
    // SAFETY: the descriptor is open, and the buffer has the size that btrfs expects.
    unsafe { btrfs_fs_info(directory.as_raw_fd(), &mut info) }?;
    let id = uuid::Uuid::from_slice(&info[16..32])?;
    Ok(Path::new("/sys/fs/btrfs").join(id.to_string()))
}
