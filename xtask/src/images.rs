//! Makes kernels and root filesystems from Debian's packages, once, in the cache.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use xshell::cmd;

use crate::debian::{self, Suite};
use crate::host::{Host, announce, as_root};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Kernel {
    #[value(name = "5.10")]
    V5_10,
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    Newest,
}

impl Kernel {
    fn suite(self) -> &'static str {
        match self {
            Self::V5_10 => "bullseye",
            Self::V6_1 => "bookworm",
            Self::V6_12 => "trixie",
            Self::Newest => "trixie-backports",
        }
    }

    /// Holds `vmlinuz` and `modules.img`.
    pub fn directory(self, host: &Host) -> PathBuf {
        host.cache.join(format!("kernel-{}", self.suite()))
    }

    pub fn fetch(self, host: &Host) -> Result<()> {
        if self.directory(host).exists() {
            return Ok(());
        }
        announce(format!("Downloading the kernel of Debian {}", self.suite()));
        let shell = host.shell()?;
        let work = tempfile::tempdir_in(&host.cache)?;
        let suite = Suite::open(&shell, self.suite(), &work.path().join("apt"))?;
        let mut packages = suite.dependencies("linux-image-cloud-amd64")?;
        packages.retain(|name| name.starts_with("linux-image-"));
        let image = packages.first().context("the suite has no cloud kernel")?.clone();
        let release = image.trim_start_matches("linux-image-");
        // Newer suites split the kernel and its modules into packages of their own.
        let parts = suite.dependencies(&image)?;
        packages.extend(parts.into_iter().filter(|name| name.ends_with(release)));

        let tree = work.path().join("tree");
        suite.unpack(&packages, &tree)?;
        let base = if tree.join("lib").exists() { tree.clone() } else { tree.join("usr") };
        let modules = base.join("lib/modules");
        let vmlinuz =
            [tree.join(format!("boot/vmlinuz-{release}")), modules.join(release).join("vmlinuz")];
        let vmlinuz = vmlinuz.iter().find(|path| path.is_file()).context("no vmlinuz unpacked")?;
        let made = shell.create_dir(work.path().join("made"))?;
        fs::copy(vmlinuz, made.join("vmlinuz"))?;
        cmd!(shell, "depmod --basedir {base} {release}").quiet().run()?;
        cmd!(shell, "mke2fs -q -t ext4 -d {modules} {made}/modules.img 512M").quiet().run()?;
        Ok(fs::rename(made, self.directory(host))?)
    }
}

/// A Debian root filesystem, named for the HTCondor that it brings.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Root {
    #[value(name = "23")]
    Condor23,
    #[value(name = "25")]
    Condor25,
}

impl Root {
    fn suite(self) -> &'static str {
        match self {
            Self::Condor23 => "trixie",
            Self::Condor25 => "forky",
        }
    }

    fn packages(self) -> &'static str {
        match self {
            Self::Condor23 => {
                "minicondor,procps,iproute2,kmod,mount,e2fsprogs,xfsprogs,btrfs-progs,\
                 fio,stress-ng,bubblewrap,systemd,rpm,promtool,docker.io,docker-cli,\
                 earlyoom,systemd-oomd,prometheus,tmux,openssh-server,sudo,strace,gdb,\
                 make,gcc,libc6-dev,xz-utils,sqlite3,python3-numpy,default-jre-headless,rhino,\
                 gojq,mpich,libmpich-dev"
            }
            Self::Condor25 => {
                "minicondor,procps,iproute2,kmod,mount,e2fsprogs,xfsprogs,btrfs-progs,\
                 openssh-server,openssh-client,docker.io,docker-cli"
            }
        }
    }

    pub fn image(self, host: &Host) -> PathBuf {
        let mut recipe = DefaultHasher::new();
        self.packages().hash(&mut recipe);
        host.cache.join(format!("root-{}-{:016x}.img", self.suite(), recipe.finish()))
    }

    pub fn fetch(self, host: &Host) -> Result<()> {
        if self.image(host).exists() {
            return Ok(());
        }
        announce(format!("Making a Debian {} guest with HTCondor (a few minutes)", self.suite()));
        let work = tempfile::tempdir_in(&host.cache)?;
        let (tree, image) = (work.path().join("tree"), work.path().join("root.img"));
        let made = self.bootstrap(host, &tree, &image);
        as_root(&host.shell()?, "rm")
            .args(["-rf", "--one-file-system"])
            .arg(&tree)
            .quiet()
            .run()?;
        made?;
        Ok(fs::rename(image, self.image(host))?)
    }

    fn bootstrap(self, host: &Host, tree: &Path, image: &Path) -> Result<()> {
        let shell = host.shell()?;
        let settings = debian::apt_settings(&shell)?;
        as_root(&shell, "mmdebstrap")
            .args(["--variant=apt", "--include", self.packages()])
            .args(settings.iter().map(|setting| format!("--aptopt={setting}")))
            .arg(self.suite())
            .arg(tree)
            .arg(debian::source_line(&shell, self.suite())?)
            .quiet()
            .run()?;
        // Made here first, so that it belongs to the user.
        File::create(image)?;
        let mke2fs = as_root(&shell, "mke2fs").args(["-q", "-t", "ext4", "-d"]);
        Ok(mke2fs.arg(tree).arg(image).arg("5G").quiet().run()?)
    }
}
