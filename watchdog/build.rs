//! Compiles the eBPF programs into `OUT_DIR`, so that a plain `cargo install` gives a whole binary.
//!
//! It finds their sources through the eBPF crate's `links` metadata, so no object is committed.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "bpfel-unknown-none";

fn main() -> Result<(), Box<dyn Error>> {
    let sources = PathBuf::from(env::var("DEP_WATCHDOG_EBPF_DIRECTORY")?);
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-changed={}", sources.display());

    let architecture = format!("--cfg=bpf_target_arch=\"{}\"", env::var("CARGO_CFG_TARGET_ARCH")?);
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--release", "--bin", "probes", "--features", "programs"])
        .args(["--target", TARGET, "-Zbuild-std=core"])
        .args(["--config", "profile.release.strip=false"])
        .args(["--config", "profile.release.opt-level=3"])
        .args(["--config", "profile.release.codegen-units=1"])
        .args(["--config", "profile.release.lto=false"])
        .arg("--manifest-path")
        .arg(sources.join("Cargo.toml"))
        .arg("--target-dir")
        .arg(out.join("ebpf"))
        // There is no prebuilt `core` for BPF, and building one is not stable.
        .env("RUSTC_BOOTSTRAP", "1")
        // Replaces the outer build's flags, which are for the host.
        .env("CARGO_ENCODED_RUSTFLAGS", architecture)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err("the eBPF programs did not compile. They need rust-src and bpf-linker: \
                    `cargo xtask setup` in a checkout installs both"
            .into());
    }
    fs::copy(out.join("ebpf").join(TARGET).join("release/probes"), out.join("probes.o"))?;
    Ok(())
}
