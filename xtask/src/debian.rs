//! Reaches Debian's archive the way that this machine's own apt does.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::host::as_root;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub fn is_host() -> bool {
    fs::read_to_string("/etc/os-release").is_ok_and(|os| os.lines().any(|line| line == "ID=debian"))
}

/// Such as `bookworm`, if this machine runs Debian.
pub fn host_release() -> Option<String> {
    let os = fs::read_to_string("/etc/os-release").ok().filter(|_| is_host())?;
    os.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME=")).map(str::to_owned)
}

pub fn source_line(shell: &Shell, suite: &str) -> Result<String> {
    Ok(format!("deb [arch=amd64 signed-by={KEYRING}] {} {suite} main", mirror(shell)?))
}

fn mirror(shell: &Shell) -> Result<String> {
    if let Ok(mirror) = env::var("DEBIAN_MIRROR") {
        return Ok(mirror);
    }
    let known = || -> Result<Option<String>> {
        let query = cmd!(shell, "apt-get indextargets --format '$(REPO_URI)' 'Label: Debian'");
        Ok(query.read()?.lines().next().map(str::to_owned))
    };
    if is_host() && known()?.is_none() {
        as_root(shell, "apt-get").arg("update").run()?;
    }
    known()?.context("apt knows no Debian mirror: set DEBIAN_MIRROR to the URL of one")
}

/// The machine's date checks and proxies, which mmdebstrap does not inherit.
pub fn apt_settings(shell: &Shell) -> Result<Vec<String>> {
    let dump = cmd!(shell, "apt-config dump Acquire").read()?;
    let wanted = |line: &&str| line.starts_with("Acquire::Check-") || line.contains("::Proxy");
    Ok(dump.lines().filter(wanted).map(str::to_owned).collect())
}

/// One suite's package lists, kept apart from the machine's own.
pub struct Suite<'a> {
    shell: &'a Shell,
    state: PathBuf,
}

impl<'a> Suite<'a> {
    pub fn open(shell: &'a Shell, name: &str, state: &Path) -> Result<Self> {
        shell.create_dir(state.join("lists/partial"))?;
        shell.write_file(state.join("sources.list"), source_line(shell, name)?)?;
        let suite = Self { shell, state: state.to_owned() };
        suite.apt("apt-get").arg("update").run()?;
        Ok(suite)
    }

    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let listing = self.apt("apt-cache").args(["depends", package]).read()?;
        let names = listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(names.map(str::to_owned).collect())
    }

    pub fn unpack(&self, packages: &[String], into: &Path) -> Result<()> {
        let downloads = self.shell.create_dir(self.state.join("downloads"))?;
        let _directory = self.shell.push_dir(&downloads);
        self.apt("apt-get").arg("download").args(packages).run()?;
        for package in self.shell.read_dir(&downloads)? {
            cmd!(self.shell, "dpkg-deb --extract {package} {into}").quiet().run()?;
        }
        Ok(())
    }

    fn apt(&self, program: &str) -> Cmd<'a> {
        let state = self.state.display();
        self.shell.cmd(program).quiet().args([
            format!("-oDir::Etc::SourceList={state}/sources.list"),
            format!("-oDir::State::Lists={state}/lists"),
            format!("-oDir::Cache={state}"),
            "-oDir::Etc::SourceParts=/dev/null".into(),
            "-oDir::State::Status=/dev/null".into(),
            "-oAPT::Sandbox::User=root".into(),
        ])
    }
}
