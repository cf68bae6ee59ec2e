//! The free space of an execute partition, corrected for the ways that XFS, btrfs and images mislead.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use procfs::process::{MountInfo, Process};
use rustix::fs::{AtFlags, CWD, StatxFlags};

use super::images;
use crate::model::{
    Bytes, ExecuteDirectory, Filesystem, FilesystemKind, Image, Level, MountId, Space,
};

// The arguments are `struct xfs_fs_eofblocks` and `struct btrfs_ioctl_fs_info_args`.
nix::ioctl_read!(xfs_free_eof_blocks, b'X', 58, [u32; 32]);
nix::ioctl_read!(btrfs_fs_info, 0x94, 31, [u8; 1024]);

pub fn holding(path: &Path) -> Result<Filesystem> {
    let mount_id = mount_id(path).with_context(|| format!("cannot use {}", path.display()))?;
    // `st_dev` will not do: on btrfs it names the subvolume.
    let mounts = Process::myself()?.mountinfo()?;
    let mount = mounts.iter().find(|mount| mount.mnt_id as u64 == mount_id.0);
    let mount = mount.with_context(|| format!("{} is on no known mount", path.display()))?;
    let kind = match mount.fs_type.as_str() {
        "xfs" => FilesystemKind::Xfs,
        "btrfs" => FilesystemKind::Btrfs(btrfs_directory(path)?),
        _ => FilesystemKind::Plain,
    };
    Ok(Filesystem { path: path.to_owned(), device: device_of(mount)?, kind, images: Vec::new() })
}

/// As in `Filesystem`.
pub fn device_of(mount: &MountInfo) -> Result<u32> {
    let (major, minor) = mount.majmin.split_once(':').context("a malformed mount table")?;
    Ok(major.parse::<u32>()? << 20 | minor.parse::<u32>()?)
}

pub fn execute_directory(path: &Path) -> Result<ExecuteDirectory> {
    let mut filesystem = holding(path)?;
    filesystem.images = images_on(filesystem.device)?;
    Ok(ExecuteDirectory { mount: mount_id(path)?, space: space(&filesystem)?, filesystem })
}

fn images_on(device: u32) -> Result<Vec<Image>> {
    let mounts = Process::myself()?.mountinfo()?;
    let found = mounts.iter().filter_map(|mount| images::behind(mount, device_of(mount).ok()?));
    let is_on_it = |image: &Image| holding(&image.file).is_ok_and(|it| it.device == device);
    let mut images: Vec<_> = found.filter(is_on_it).collect();
    // One can be mounted in several places, of which the newest may last longest.
    images.reverse();
    images.sort_by_key(|image| image.device);
    images.dedup_by_key(|image| image.device);
    Ok(images)
}

pub fn space(filesystem: &Filesystem) -> Result<Space> {
    Ok(less_its_images(own_space(filesystem)?, filesystem))
}

fn less_its_images(mut space: Space, filesystem: &Filesystem) -> Space {
    space.bytes.free = space.bytes.free.saturating_sub(images::unwritten(&filesystem.images));
    space
}

fn own_space(filesystem: &Filesystem) -> Result<Space> {
    let FilesystemKind::Btrfs(directory) = &filesystem.kind else {
        return reported_space(filesystem);
    };
    let mut owed = btrfs_owes(directory)?;
    let mut space = Space::default();
    // A commit turns what is owed into what is used, and must not be caught half-way.
    for _ in 0..4 {
        space = reported_space(filesystem)?;
        let before = std::mem::replace(&mut owed, btrfs_owes(directory)?);
        space.bytes.free = space.bytes.free.saturating_sub(owed);
        if owed.abs_diff(before) < Bytes::mib(2).0 {
            break;
        }
    }
    Ok(space)
}

fn reported_space(filesystem: &Filesystem) -> Result<Space> {
    let figures = rustix::fs::statvfs(&filesystem.path)
        .with_context(|| format!("measuring {}", filesystem.path.display()))?;
    let free = figures.f_bavail * figures.f_frsize;
    // Blocks that only root may use are not part of what jobs can share.
    let total = (figures.f_blocks + figures.f_bavail).saturating_sub(figures.f_bfree);
    Ok(Space {
        bytes: Level { total: total * figures.f_frsize, free },
        inodes: Level { total: figures.f_files, free: figures.f_favail },
    })
}

/// Has the filesystem give back now what it would give back when full. This blocks. The figure leaves
/// out what btrfs owes to later writes, so it is the most that can be free.
pub fn settle(filesystem: &Filesystem) -> Result<Space> {
    let directory = File::open(&filesystem.path)?;
    match filesystem.kind {
        FilesystemKind::Plain => {}
        FilesystemKind::Btrfs(_) => rustix::fs::syncfs(directory)?,
        FilesystemKind::Xfs => {
            let mut request = [0; 32];
            // Version 1, and wait for files that are busy.
            request[..2].copy_from_slice(&[1, 1]);
            // SAFETY: the descriptor is open, and the buffer has the size that XFS expects.
            unsafe { xfs_free_eof_blocks(directory.as_raw_fd(), &mut request) }?;
        }
    }
    Ok(less_its_images(reported_space(filesystem)?, filesystem))
}

pub fn mount_id(path: &Path) -> io::Result<MountId> {
    Ok(MountId(
        rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::MNT_ID)?.stx_mnt_id,
    ))
}

/// Space for data that is still in the page cache, or is written but not yet committed.
fn btrfs_owes(directory: &Path) -> Result<u64> {
    let read =
        |name| -> Result<u64> { Ok(fs::read_to_string(directory.join(name))?.trim().parse()?) };
    Ok(read("bytes_may_use")? + read("bytes_reserved")?)
}

fn btrfs_directory(path: &Path) -> Result<PathBuf> {
    let (directory, mut info) = (File::open(path)?, [0; 1024]);
    // SAFETY: the descriptor is open, and the buffer has the size that btrfs expects.
    unsafe { btrfs_fs_info(directory.as_raw_fd(), &mut info) }?;
    let id = uuid::Uuid::from_slice(&info[16..32])?;
    let allocation = Path::new("/sys/fs/btrfs").join(id.to_string()).join("allocation");
    // A small filesystem may keep its data and metadata together.
    let mixed = allocation.join("mixed");
    Ok(if mixed.exists() { mixed } else { allocation.join("data") })
}

/// This may block, as a partition can hang.
pub fn execute_directories(paths: &[PathBuf]) -> Vec<Result<ExecuteDirectory, String>> {
    paths.iter().map(|it| execute_directory(it).map_err(|error| format!("{error:#}"))).collect()
}
