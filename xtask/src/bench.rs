//! `cargo xtask bench`: runs each benchmark in a guest of its own, and writes its figures down.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::guest::{self, Filesystem, Guest, Payload};
use crate::host::{Host, announce};
use crate::kernels::Kernel;

const PAGE: &str = "docs/performance.md";
const END: &str = "<!-- end -->";
const TIME_LIMIT: Duration = Duration::from_mins(90);

#[derive(clap::Args)]
pub struct Options {
    /// Run only these
    benchmarks: Vec<Benchmark>,
    /// Measure this binary in place of a new build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// What the probes and the daemon add to a job
    Cost,
    /// The same on the EL-like kernel, which has error injection
    CostElLike,
    /// The daemon with 256 and with 2,560 quiet jobs
    Scale,
    /// The same with busy jobs, and on a node that hovers at its reserves
    Busy,
    /// The daemon with 100 job starts and exits a second
    Churn,
    /// A real startd with 256 slots, with and without the watchdog
    Startd,
    /// The pause of a job that is cleared
    Pauses,
    /// The time that a job loses if it works just below its limit
    NearLimit,
    /// How far a job gets past its limit, against HTCondor's polling
    Overshoot,
    /// How soon a job is gone once it passes its limit, against the same
    Latency,
    /// Runaways beside a job with a million files
    Files,
    /// The watchdog against stock HTCondor, polling, earlyoom and systemd-oomd
    Race,
    /// A queue of padded jobs on real HTCondor, with and without lending
    Lending,
}

impl Benchmark {
    fn guest(self) -> Guest {
        let counts_instructions = matches!(
            self,
            Self::Cost
                | Self::CostElLike
                | Self::Scale
                | Self::Busy
                | Self::Churn
                | Self::Startd
                | Self::Pauses
                | Self::Lending
        );
        let kernel =
            if let Self::CostElLike = self { Kernel::ElLike } else { Guest::REFERENCE.kernel };
        Guest {
            kernel,
            // So that the figures show the probes and the daemon, and no filesystem's own threads.
            filesystem: if counts_instructions {
                Filesystem::Ext4
            } else {
                Guest::REFERENCE.filesystem
            },
            cpus: if counts_instructions { 1 } else { Guest::REFERENCE.cpus },
            // With less, 2,560 jobs and their files would leave the node no room.
            memory_gib: if let Self::Busy | Self::Lending = self {
                4
            } else {
                Guest::REFERENCE.memory_gib
            },
            counts_instructions,
            has_systemd: matches!(self, Self::Race),
            ..Guest::REFERENCE
        }
    }
}

pub fn run(host: &Host, options: &Options) -> Result<()> {
    let payload = Payload::for_guest(host, Guest::REFERENCE, options.binary.clone())?;
    let shell = host.shell()?;
    let chosen = &options.benchmarks[..];
    for benchmark in if chosen.is_empty() { Benchmark::value_variants() } else { chosen } {
        let name = guest::name(benchmark);
        let guest = benchmark.guest();
        guest.fetch_images(host)?;
        announce(format!("Booting {guest} to measure: {name}"));
        let logs = host.target().join(format!("logs/bench-{name}"));
        let mut figures = String::new();
        let finished = payload.run(host, guest, &["bench", &name], TIME_LIMIT, &logs, |line| {
            println!("{line}");
            figures += &format!("{line}\n");
        })?;
        ensure!(finished, "{name} failed; the guest's console is in {}", logs.display());
        let figures = without_targets(&figures);
        shell.write_file(PAGE, with_figures(&shell.read_file(PAGE)?, &name, &figures)?)?;
    }
    Ok(())
}

/// Targets are for whoever runs the benchmark. The manual has the figures.
fn without_targets(tables: &str) -> String {
    let (mut kept, mut target_columns) = (String::new(), Vec::new());
    for line in tables.lines() {
        let cells = || line.split('|').enumerate();
        if !line.starts_with('|') {
            target_columns.clear();
        }
        target_columns.extend(cells().filter(|(_, cell)| *cell == " Target ").map(|(at, _)| at));
        let others = cells().filter(|(at, _)| !target_columns.contains(at)).map(|(_, cell)| cell);
        kept += &(others.collect::<Vec<_>>().join("|") + "\n");
    }
    kept
}

fn with_figures(page: &str, name: &str, figures: &str) -> Result<String> {
    let start = format!("<!-- {name} -->");
    let parts =
        page.split_once(&start).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let (before, after) = parts.with_context(|| format!("{PAGE} lacks {start} or its {END}"))?;
    Ok(format!("{before}{start}\n\n{figures}\n{END}{after}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_columns_of_targets_are_left_out() {
        let with = "| A | Target | B |\n|---|---|---|\n| 1 | 2: met | 3 |\n\n| C | D |\n";
        assert_eq!(without_targets(with), "| A | B |\n|---|---|\n| 1 | 3 |\n\n| C | D |\n");
    }

    #[test]
    fn new_figures_replace_only_their_own() {
        let page = "a <!-- one -->1<!-- end --> b <!-- two -->2<!-- end --> c";
        let expected = "a <!-- one -->\n\nnew\n\n<!-- end --> b <!-- two -->2<!-- end --> c";
        assert_eq!(with_figures(page, "one", "new\n").unwrap(), expected);
        assert!(with_figures(page, "three", "new\n").is_err());
    }
}
