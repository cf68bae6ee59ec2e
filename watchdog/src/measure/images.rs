//! Finds the sparse images on a partition that are mounted, and what has yet to be written to them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use procfs::process::MountInfo;

use super::figures;
use crate::model::{Bytes, Image};

/// `None` unless that is the mount of a sparse file.
pub fn behind(mount: &MountInfo, device: u32) -> Option<Image> {
    let name = fs::read(format!("/sys/dev/block/{}/loop/backing_file", mount.majmin)).ok()?;
    let file = PathBuf::from(OsStr::from_bytes(name.strip_suffix(b"\n")?));
    fs::metadata(&file).ok().filter(|found| found.blocks() * 512 < found.len())?;
    let overhead = used_beyond_the_file(&file, &mount.mount_point)?;
    Some(Image { file, mounted_at: mount.mount_point.clone(), device, overhead })
}

fn used_beyond_the_file(file: &Path, mounted_at: &Path) -> Option<i64> {
    let inside = rustix::fs::statvfs(mounted_at).ok()?;
    let used = inside.f_blocks.saturating_sub(inside.f_bfree) * inside.f_frsize;
    Some(used as i64 - fs::metadata(file).ok()?.blocks() as i64 * 512)
}

/// Space that is only reserved inside an image is never written, so the node's dirty pages bound this.
pub fn unwritten(images: &[Image]) -> u64 {
    let of_one = |image: &Image| {
        // What is there once it has been unmounted says nothing about it.
        let mounted = fs::metadata(&image.mounted_at).ok()?.dev();
        if rustix::fs::major(mounted) << 20 | rustix::fs::minor(mounted) != image.device {
            return None;
        }
        u64::try_from(used_beyond_the_file(&image.file, &image.mounted_at)? - image.overhead).ok()
    };
    let sum: u64 = images.iter().filter_map(of_one).sum();
    if sum == 0 {
        return 0;
    }
    let memory = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    sum.min(Bytes::kib(figures::sum(&memory, &["Dirty", "Writeback"])).0)
}
