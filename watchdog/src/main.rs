//! Preempts a runaway HTCondor job before the node swaps or the execute partition fills.

// The fuzzer brings its own `main`.
#![cfg_attr(feature = "fuzz", no_main, allow(unused))]

mod check;
mod commands;
mod config;
mod daemon;
mod disarmament;
mod enforce;
mod guard;
mod measure;
mod model;
mod probes;
mod process;
mod recording;
mod report;
mod scheduler;
mod state;

use std::io;
use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match commands::Command::parse().execute() {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of the output has seen enough.
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("condor-watchdog: {error:#}");
            match error {
                _ if error.is::<check::CouldNotTell>() => ExitCode::from(3),
                // The unit names this code, which is `EX_CONFIG`.
                _ if error.is::<daemon::CannotStart>() => ExitCode::from(78),
                _ => ExitCode::FAILURE,
            }
        }
    }
}

fn is_broken_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(21), failure_persistence: None, ..Config::default() }
}
