//! The kernels that guests boot. Each is made ready once, in the cache.

mod bootable;
mod el_like;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::debian::Suite;
use crate::host::{Host, announce};
use crate::setup;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Kernel {
    #[value(name = "5.10")]
    V5_10,
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    Newest,
    /// Debian's 6.12 for ordinary machines, whose drivers are modules
    Generic,
    /// Debian's source of 6.1, built with EL9's choices
    ElLike,
    /// The one that `test --kernel` was last handed
    Given,
}

const CLOUD: &str = "linux-image-cloud-amd64";

impl Kernel {
    /// Holds `vmlinuz` and `modules.img`, and `early` if the root disk needs modules.
    pub fn directory(self, host: &Host) -> PathBuf {
        let name = match self {
            Self::V5_10 => "bullseye".into(),
            Self::V6_1 => "bookworm".into(),
            Self::V6_12 => "trixie".into(),
            Self::Newest => "trixie-backports".into(),
            Self::Generic => "trixie-generic".into(),
            Self::ElLike => format!("el-like-{:016x}", el_like::recipe()),
            Self::Given => return host.target().join("kernel-given"),
        };
        host.cache.join(format!("kernel-{name}"))
    }

    pub fn fetch(self, host: &Host) -> Result<()> {
        if self.directory(host).exists() {
            return Ok(());
        }
        let (shell, work) = (host.shell()?, tempfile::tempdir_in(&host.cache)?);
        let download = |suite, package| download(&shell, suite, package, work.path());
        let tree = match self {
            Self::V5_10 => download("bullseye", CLOUD),
            Self::V6_1 => download("bookworm", CLOUD),
            Self::V6_12 => download("trixie", CLOUD),
            Self::Newest => download("trixie-backports", CLOUD),
            Self::Generic => download("trixie", "linux-image-amd64"),
            Self::ElLike => el_like::build(host, work.path()),
            Self::Given => bail!("hand the kernel's packages to `cargo xtask test --kernel`"),
        }?;
        Ok(fs::rename(bootable::make(&shell, &tree)?, self.directory(host))?)
    }
}

/// Makes `Kernel::Given` from these packages, which together have the kernel and its modules.
pub fn take(host: &Host, packages: &[PathBuf]) -> Result<()> {
    let shell = host.shell()?;
    let work = tempfile::tempdir_in(shell.create_dir(host.target())?)?;
    let tree = shell.create_dir(work.path().join("tree"))?;
    for package in packages {
        let package =
            package.canonicalize().with_context(|| format!("cannot read {}", package.display()))?;
        match package.extension().and_then(|extension| extension.to_str()) {
            Some("deb") => cmd!(shell, "dpkg-deb --extract {package} {tree}").quiet().run()?,
            Some("rpm") => {
                setup::programs(&shell, &[("rpm2cpio", "rpm2cpio"), ("cpio", "cpio")])?;
                let archive = cmd!(shell, "rpm2cpio {package}").quiet().output()?.stdout;
                cmd!(shell, "cpio --extract --quiet --make-directories --no-absolute-filenames --directory {tree}")
                    .stdin(archive)
                    .quiet()
                    .run()?;
            }
            _ => bail!("{} is neither a .deb nor an .rpm", package.display()),
        }
    }
    let made = bootable::make(&shell, &tree)?;
    shell.remove_path(Kernel::Given.directory(host))?;
    Ok(fs::rename(made, Kernel::Given.directory(host))?)
}

/// Returns the tree into which it is unpacked. `package` depends on the suite's present kernel.
fn download(shell: &Shell, suite: &str, package: &str, work: &Path) -> Result<PathBuf> {
    announce(format!("Downloading {package} of Debian {suite}"));
    let suite = Suite::open(shell, suite, &work.join("apt"))?;
    let mut packages = suite.dependencies(package)?;
    packages.retain(|name| name.starts_with("linux-image-"));
    let image = packages.first().context("the suite has no such kernel")?.clone();
    let release = image.trim_start_matches("linux-image-");
    // Newer suites split the kernel and its modules into packages of their own.
    let parts = suite.dependencies(&image)?;
    packages.extend(parts.into_iter().filter(|name| name.ends_with(release)));
    let tree = work.join("tree");
    suite.unpack(&packages, &tree).map(|()| tree)
}
