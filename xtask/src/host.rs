//! The machine that xtask runs on: its directories, and how to become root there.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell};

pub struct Host {
    pub checkout: PathBuf,
    /// Downloads and images, shared by all checkouts.
    pub cache: PathBuf,
}

impl Host {
    pub fn new() -> Result<Self> {
        let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?;
        let cache = env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")))
            .context("set HOME or XDG_CACHE_HOME, so that guest images can be cached")?
            .join("condor-watchdog");
        fs::create_dir_all(&cache).with_context(|| format!("creating {}", cache.display()))?;
        Ok(Self { checkout, cache })
    }

    pub fn target(&self) -> PathBuf {
        self.checkout.join("target")
    }

    pub fn shell(&self) -> Result<Shell> {
        let shell = Shell::new()?;
        shell.change_dir(&self.checkout);
        // mke2fs and depmod work without privileges, but are not on an ordinary user's PATH.
        shell.set_var("PATH", format!("{}:/usr/sbin:/sbin", env::var("PATH")?));
        Ok(shell)
    }
}

pub fn as_root<'a>(shell: &'a Shell, program: &str) -> Cmd<'a> {
    if nix::unistd::geteuid().is_root() {
        shell.cmd(program)
    } else {
        shell.cmd("sudo").arg(program)
    }
}

pub fn announce(step: impl Display) {
    eprintln!("==> {step}");
}
