//! Builds Debian's kernel source with the choices of EL9 that matter to the probes, and little else.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::debian::Suite;
use crate::host::{Host, announce};
use crate::setup;

const SOURCE: &str = "linux-source-6.1";
const CHOICES: &str = include_str!("el-like.config");

pub fn recipe() -> u64 {
    let mut hasher = DefaultHasher::new();
    (SOURCE, CHOICES).hash(&mut hasher);
    hasher.finish()
}

/// Returns a tree that is laid out as a kernel's package is.
pub fn build(host: &Host, work: &Path) -> Result<PathBuf> {
    let shell = host.shell()?;
    let tools = [
        ("make", "make"),
        ("bc", "bc"),
        ("flex", "flex"),
        ("bison", "bison"),
        ("pahole", "pahole libelf-dev zlib1g-dev"),
    ];
    setup::programs(&shell, &tools)?;
    announce("Building the EL-like kernel (a quarter of an hour on two cores)");
    Suite::open(&shell, "bookworm", &work.join("apt"))?.unpack(&[SOURCE.into()], work)?;
    cmd!(shell, "tar -C {work} -xf {work}/usr/src/{SOURCE}.tar.xz").quiet().run()?;
    shell.change_dir(work.join(SOURCE));
    shell.write_file("choices", CHOICES)?;
    cmd!(shell, "make --silent KCONFIG_ALLCONFIG=choices allnoconfig").run()?;
    let config = shell.read_file(".config")?;
    let is_dropped = |choice: &&str| {
        choice.starts_with("CONFIG_") && !config.lines().any(|line| line == *choice)
    };
    let dropped: Vec<_> = CHOICES.lines().filter(is_dropped).collect();
    ensure!(dropped.is_empty(), "the kernel's configuration has dropped {dropped:?}");

    let (jobs, tree) = (thread::available_parallelism()?.to_string(), work.join("tree"));
    cmd!(shell, "make --silent --jobs {jobs} bzImage modules").run()?;
    cmd!(shell, "make --silent INSTALL_MOD_PATH={tree} INSTALL_MOD_STRIP=1 modules_install")
        .run()?;
    let release = cmd!(shell, "make --silent kernelrelease").quiet().read()?;
    shell
        .copy_file("arch/x86/boot/bzImage", tree.join(format!("lib/modules/{release}/vmlinuz")))?;
    Ok(tree)
}
