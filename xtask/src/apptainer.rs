//! A disk with conda-forge's Apptainer, which Debian's stable releases lack, made once in the cache.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::cmd;

use crate::host::{Host, announce};

/// Where a guest mounts it. The programs have this path built in.
const PLACE: &str = "/opt/apptainer";

pub fn image(host: &Host) -> PathBuf {
    host.cache.join("apptainer.img")
}

pub fn fetch(host: &Host) -> Result<()> {
    if image(host).exists() {
        return Ok(());
    }
    announce("Downloading Apptainer from conda-forge");
    let (shell, work) = (host.shell()?, tempfile::tempdir_in(&host.cache)?);
    let (tree, made) = (work.path().join("tree"), work.path().join("apptainer.img"));
    cmd!(shell, "micromamba create --quiet --yes --prefix {tree} --relocate-prefix {PLACE}")
        .args(["--override-channels", "--channel", "conda-forge", "apptainer"])
        .env("MAMBA_ROOT_PREFIX", work.path().join("packages"))
        .run()
        .context("the scenario with Apptainer needs micromamba on the PATH")?;
    cmd!(shell, "mke2fs -q -t ext4 -d {tree} {made} 2G").quiet().run()?;
    Ok(fs::rename(made, image(host))?)
}
