//! Installs the tools that are missing, saying which.

use std::path::Path;

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

use crate::host::{Host, announce, as_root};
use crate::{debian, qemu};

const BPF_LINKER_VERSION: &str = "0.13.0";

/// What the eBPF object needs: the source of `core`, and a linker on rustc's own LLVM.
pub fn build_tools(host: &Host) -> Result<()> {
    let shell = host.shell()?;
    rust_source(&shell)?;
    if on_path(&shell, "bpf-linker") {
        return Ok(());
    }
    let llvm = rustc_fact(&shell, "LLVM version")?;
    let major = llvm.split('.').next().unwrap_or(&llvm);
    let config = format!("llvm-config-{major}");
    let packages = format!("llvm-{major} llvm-{major}-dev libpolly-{major}-dev");
    if debian::is_host() {
        install(&shell, &packages)?;
    } else {
        programs(&shell, &[(&config, &packages)])?;
    }
    announce("Installing bpf-linker");
    let llvm_programs = cmd!(shell, "{config} --bindir").read()?;
    cmd!(shell, "cargo install bpf-linker --version {BPF_LINKER_VERSION}")
        .args(["--no-default-features", "--features", &format!("llvm-{major}")])
        .env("PATH", format!("{llvm_programs}:{}", shell.var("PATH")?))
        .run()?;
    Ok(())
}

pub fn guest_tools(host: &Host) -> Result<()> {
    programs(
        &host.shell()?,
        &[
            (qemu::PROGRAM, "qemu-system-x86"),
            ("mmdebstrap", "mmdebstrap debian-archive-keyring"),
            ("apt-get", "apt"),
            ("mke2fs", "e2fsprogs"),
            ("depmod", "kmod"),
            ("cpio", "cpio"),
        ],
    )?;
    qemu::fetch_backport_if_needed(host)
}

/// Takes pairs of a program and the Debian packages that bring it.
pub fn programs(shell: &Shell, wanted: &[(&str, &str)]) -> Result<()> {
    let (programs, packages): (Vec<_>, Vec<_>) =
        wanted.iter().copied().filter(|(program, _)| !on_path(shell, program)).unzip();
    if programs.is_empty() {
        return Ok(());
    }
    if !debian::is_host() {
        bail!(
            "install these programs, then try again: {}\n(Debian's packages for them: {})",
            programs.join(", "),
            packages.join(" ")
        );
    }
    install(shell, &packages.join(" "))
}

fn install(shell: &Shell, packages: &str) -> Result<()> {
    announce(format!("Installing {packages}"));
    as_root(shell, "apt-get").arg("update").run()?;
    as_root(shell, "apt-get")
        .args(["install", "--yes", "--no-install-recommends"])
        .args(packages.split(' '))
        .run()?;
    Ok(())
}

fn rust_source(shell: &Shell) -> Result<()> {
    let rustlib = Path::new(&cmd!(shell, "rustc --print sysroot").read()?).join("lib/rustlib");
    if rustlib.join("src/rust/library/core").exists() {
        return Ok(());
    }
    announce("Installing rust-src");
    let by_rustup = cmd!(shell, "rustup component add rust-src").run();
    if by_rustup.is_ok() || !on_path(shell, "micromamba") {
        return by_rustup.context("install the rust-src component of your Rust toolchain");
    }
    announce("rustup could not fetch rust-src; taking it from conda-forge");
    let version = rustc_fact(shell, "release")?;
    let download = tempfile::tempdir()?;
    let prefix = download.path().join("rust-src");
    cmd!(shell, "micromamba create --yes --no-deps -p {prefix} -c conda-forge rust-src={version}")
        .run()?;
    cmd!(shell, "cp -rL {prefix}/lib/rustlib/src {rustlib}").run()?;
    Ok(())
}

fn rustc_fact(shell: &Shell, name: &str) -> Result<String> {
    cmd!(shell, "rustc --version --verbose")
        .read()?
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(": ")?.to_owned()))
        .with_context(|| format!("rustc does not report its {name}"))
}

fn on_path(shell: &Shell, program: &str) -> bool {
    let path = shell.var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|directory| directory.join(program).is_file())
}
