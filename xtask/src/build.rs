//! Compiles and lints the workspace.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Cmd, cmd};

use crate::host::{Host, announce};
use crate::setup;

const TARGET: &str = "x86_64-unknown-linux-gnu";

/// Builds a package's binaries, statically linked, and returns their directory.
pub fn static_binaries(host: &Host, package: &str) -> Result<PathBuf> {
    announce(format!("Building {package}"));
    let shell = host.shell()?;
    statically(host, cmd!(shell, "cargo build --locked --release --package {package}"))
        .quiet()
        .run()?;
    Ok(host.target().join(TARGET).join("release"))
}

pub fn statically<'a>(host: &Host, cargo: Cmd<'a>) -> Cmd<'a> {
    cargo
        .args(["--target", TARGET])
        .env("CARGO_TARGET_DIR", host.target())
        .env("RUSTFLAGS", "-Ctarget-feature=+crt-static")
}

pub fn dist(host: &Host) -> Result<PathBuf> {
    let built = static_binaries(host, "condor-watchdog")?.join("condor-watchdog");
    let shell = host.shell()?;
    let binary = shell.create_dir(host.target().join("dist"))?.join("condor-watchdog");
    shell.copy_file(built, &binary)?;
    Ok(binary)
}

pub fn lint(host: &Host) -> Result<()> {
    let shell = host.shell()?;
    setup::programs(&shell, &[("shellcheck", "shellcheck")])?;
    let scripts = ["postinst", "prerm", "postrm"].map(|it| format!("watchdog/packaging/deb/{it}"));
    let of_scenarios = ["pilot", "glidein", "checkpointing"]
        .map(|name| format!("tests/src/bin/guest/scenarios/grid/{name}.sh"));
    cmd!(shell, "shellcheck .ci/run {scripts...} {of_scenarios...}").run()?;
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo check --locked --workspace").run()?;
    cmd!(shell, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?;
    cmd!(shell, "cargo clippy --locked --package condor-watchdog-ebpf --features programs")
        .args(["--target", "bpfel-unknown-none", "-Zbuild-std=core", "--", "-D", "warnings"])
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_TARGET_DIR", host.target().join("ebpf-lint"))
        .run()?;
    Ok(())
}
