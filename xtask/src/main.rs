//! `cargo xtask`: sets a machine up, builds the product, and runs it in virtual machines.

mod apptainer;
mod bench;
mod build;
mod debian;
mod fuzz;
mod guest;
mod host;
mod images;
mod kernels;
mod matrix;
mod packages;
mod picture;
mod plan;
mod qemu;
mod report;
mod results;
mod setup;
mod sources;
mod test;

use std::time::Duration;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::guest::{Filesystem, Guest, Payload};
use crate::host::Host;
use crate::images::Root;
use crate::kernels::Kernel;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Boot a one-node pool and watch two runaway jobs being held
    Demo,
    /// Run the unit tests, then the VM scenarios
    Test(test::Options),
    /// Run the benchmarks, and rewrite the figures in docs/performance.md
    Bench(bench::Options),
    /// Take the picture of `top` that the README shows
    Picture {
        /// Show this binary in place of a new build
        #[arg(long, value_name = "FILE")]
        binary: Option<PathBuf>,
    },
    /// Fuzz the readers of ads, settings and history
    Fuzz {
        #[arg(long, default_value_t = 300)]
        seconds: u32,
    },
    /// Run rustfmt, clippy, cargo check and shellcheck
    Lint,
    /// Build the static binary, the .deb and the .rpm in target/dist
    Dist,
    /// Open a root shell in a guest that has the binary
    Vm {
        #[arg(long, default_value = "6.12")]
        kernel: Kernel,
        #[arg(long, default_value = "25")]
        htcondor: Root,
        #[arg(long, default_value = "xfs")]
        filesystem: Filesystem,
        /// Boot with systemd, and with the packages in /mnt in place of the binary
        #[arg(long)]
        systemd: bool,
    },
    /// Install what `cargo build` and `cargo install` need, and stop there
    Setup,
}

fn main() -> Result<()> {
    let task = Task::parse();
    let host = Host::new()?;
    setup::build_tools(&host)?;
    match task {
        Task::Setup => Ok(()),
        Task::Lint => build::lint(&host),
        Task::Fuzz { seconds } => fuzz::run(&host, seconds),
        Task::Dist => {
            let binary = build::dist(&host)?;
            let packages = packages::build(&host, &binary, &binary.with_file_name(""))?;
            [binary].iter().chain(&packages).for_each(|file| println!("{}", file.display()));
            Ok(())
        }
        Task::Test(options) => test::run(&host, &options),
        Task::Demo => demo(&host),
        Task::Picture { binary } => picture::take(&host, binary),
        Task::Bench(options) => bench::run(&host, &options),
        Task::Vm { kernel, htcondor, filesystem, systemd } => {
            let guest = Guest {
                kernel,
                root: htcondor,
                filesystem,
                has_systemd: systemd,
                ..Guest::REFERENCE
            };
            Payload::for_guest(&host, guest, None)?.shell(&host, guest)
        }
    }
}

fn demo(host: &Host) -> Result<()> {
    let guest = Guest { has_systemd: true, ..Guest::REFERENCE };
    let payload = Payload::for_guest(host, guest, None)?;
    host::announce(format!("Booting {guest}"));
    let logs = host.target().join("logs/demo");
    let limit = Duration::from_mins(40);
    let finished = payload.run(host, guest, &["demo"], limit, &logs, |line| println!("{line}"))?;
    ensure!(finished, "the demo failed; the guest's console is in {}", logs.display());
    Ok(())
}
