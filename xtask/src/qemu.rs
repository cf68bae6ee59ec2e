//! Finds a QEMU, and the fastest way in which it runs a guest correctly.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result};

use crate::debian::{self, Suite};
use crate::host::{Host, announce};

pub const PROGRAM: &str = "qemu-system-x86_64";
const KVM: &str = "-accel kvm -cpu host";
/// With a thread for each core, an older one can miss a change that the kernel makes to its own
/// code, as it does for each probe. The guest then hangs or dies.
const OLDEST_WITH_SOUND_THREADS: (u32, u32) = (8, 1);
const BACKPORTED: [&str; 3] = ["qemu-system-x86", "qemu-system-data", "seabios"];

fn backport(host: &Host) -> PathBuf {
    host.cache.join("qemu-backport")
}

/// Goes into the cache, so that the machine's own QEMU stays as it is.
pub fn fetch_backport_if_needed(host: &Host) -> Result<()> {
    if has_sound_threads(host)? {
        return Ok(());
    }
    let Some(release) = debian::host_release() else { return Ok(()) };
    announce(format!("Downloading the QEMU of {release}-backports"));
    let (shell, work) = (host.shell()?, tempfile::tempdir_in(&host.cache)?);
    let suite = Suite::open(&shell, &format!("{release}-backports"), &work.path().join("apt"))?;
    let tree = work.path().join("tree");
    suite.unpack(&BACKPORTED.map(String::from), &tree)?;
    Ok(fs::rename(tree, backport(host))?)
}

/// The program, and where it finds its firmware.
pub fn command_line(host: &Host) -> Vec<OsString> {
    let tree = backport(host).join("usr");
    if !tree.exists() {
        return vec![PROGRAM.into()];
    }
    let firmware = ["share/qemu", "share/seabios"].map(|it| ["-L".into(), tree.join(it).into()]);
    [tree.join("bin").join(PROGRAM).into()].into_iter().chain(firmware.concat()).collect()
}

pub fn accelerator(host: &Host, kernel: &Path) -> Result<&'static str> {
    Ok(if kvm_works(host, kernel) {
        KVM
    } else if has_sound_threads(host)? {
        "-accel tcg,thread=multi -cpu qemu64"
    } else {
        "-accel tcg,thread=single -cpu qemu64"
    })
}

fn has_sound_threads(host: &Host) -> Result<bool> {
    let banner = host.shell()?.cmd(&command_line(host)[0]).arg("--version").read()?;
    let version = || {
        let mut parts = banner.split_once("version ")?.1.split('.').map(str::parse);
        Some((parts.next()?.ok()?, parts.next()?.ok()?))
    };
    Ok(version().context("QEMU does not say its version")? >= OLDEST_WITH_SOUND_THREADS)
}

/// `/dev/kvm` can exist, and even run the firmware, and still fail on a kernel. So this tries one.
fn kvm_works(host: &Host, kernel: &Path) -> bool {
    static WORKS: OnceLock<bool> = OnceLock::new();
    *WORKS.get_or_init(|| {
        // With no root to mount, a kernel that boots soon panics, and QEMU exits cleanly.
        let trial = Command::new("timeout")
            .arg("10")
            .args(command_line(host))
            .args("-nodefaults -display none -no-reboot -m 512M -append panic=-1".split(' '))
            .args(KVM.split(' '))
            .arg("-kernel")
            .arg(kernel)
            .output();
        let works = trial.is_ok_and(|trial| trial.status.success());
        if !works {
            announce("KVM does not work here; emulating");
        }
        works
    })
}
