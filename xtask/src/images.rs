//! Makes root filesystems from Debian's packages, once, in the cache.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;

use crate::debian;
use crate::host::{Host, announce, as_root};

const AROUND_HTCONDOR: &str =
    "minicondor,procps,iproute2,kmod,mount,e2fsprogs,xfsprogs,systemd,lvm2";
/// Real programs for the jobs, the peers in the race, and the tools of a site.
const FOR_THE_REFERENCE_GUEST: &str = "btrfs-progs,fio,stress-ng,bubblewrap,rpm,promtool,docker.io,\
    docker-cli,earlyoom,systemd-oomd,prometheus,tmux,openssh-server,openssh-client,sudo,strace,gdb,\
    make,gcc,libc6-dev,xz-utils,sqlite3,python3-numpy,default-jre-headless,rhino,gojq,mpich,\
    libmpich-dev,ansible-core,bsdutils";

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

    fn packages(self) -> String {
        match self {
            Self::Condor23 => AROUND_HTCONDOR.into(),
            Self::Condor25 => format!("{AROUND_HTCONDOR},{FOR_THE_REFERENCE_GUEST}"),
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
            .args(["--variant=apt", "--include", &self.packages()])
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
