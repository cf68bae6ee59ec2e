//! The command line.

mod check_config;
mod events;
mod relay;
mod status;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::{self, Config, Mode};
use crate::daemon::{self, startup};
use crate::enforce;
use crate::scheduler::htcondor::drop_in;

/// Preempts a runaway HTCondor job before the node swaps or the execute partition fills
#[derive(Parser)]
#[command(name = "condor-watchdog", version)]
pub enum Command {
    /// Guard this node (needs root)
    Run {
        /// [default: /etc/condor-watchdog/config.toml, if it exists]
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Decide and report, but touch no job
        #[arg(long)]
        dry_run: bool,
        /// Also log the probes' diagnostics
        #[arg(long, short)]
        verbose: bool,
    },
    /// Print the HTCondor drop-in, to be saved in config.d
    CondorConfig,
    /// Show headroom and each job's use; fails unless the node is guarded
    Status {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show shortages, pauses, verdicts and alarms since the daemon started
    Events {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
        /// Keep printing events as they happen
        #[arg(long, short)]
        follow: bool,
    },
    /// Validate a configuration file, and print the settings in effect
    CheckConfig { file: PathBuf },
    /// Resume everything that the watchdog paused, even if the daemon is dead (needs root)
    Release,
    /// Pass verdicts to the startd, which runs this itself
    #[command(hide = true)]
    Relay,
}

impl Command {
    pub fn execute(self) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .on_thread_start(startup::yield_precedence)
            .build()?;
        let outcome = runtime.block_on(self.dispatch());
        // A walk that is still going has nobody left to tell.
        runtime.shutdown_background();
        outcome
    }

    async fn dispatch(self) -> Result<()> {
        match self {
            Self::Run { config, dry_run, verbose } => run(config, dry_run, verbose).await,
            Self::CondorConfig => {
                let binary = std::env::current_exe().context("finding this program's own path")?;
                Ok(write!(io::stdout(), "{}", drop_in::configuration(&binary))?)
            }
            Self::Status { json } => status::show(json).await,
            Self::Events { json, follow } => events::show(json, follow).await,
            Self::CheckConfig { file } => check_config::show(&file),
            Self::Release => {
                startup::require_root("resuming jobs")?;
                let enforce::Released { processes, settings } = enforce::release()?;
                let report =
                    format!("processes resumed: {processes}, cgroup settings restored: {settings}");
                Ok(writeln!(io::stdout(), "{report}")?)
            }
            Self::Relay => relay::serve().await,
        }
    }
}

async fn run(file: Option<PathBuf>, dry_run: bool, verbose: bool) -> Result<()> {
    let usual = Path::new(config::DEFAULT_PATH);
    let mut config = match file {
        Some(file) => Config::load(&file)?,
        None if usual.symlink_metadata().is_ok() => Config::load(usual)?,
        None => Config::default(),
    };
    if dry_run {
        config.mode = Mode::Observe;
    }
    let level = if verbose { Level::DEBUG } else { Level::INFO };
    let log = tracing_subscriber::fmt::layer().with_target(false).with_writer(io::stderr);
    // The loader would log every relocation.
    let levels = Targets::new().with_default(level).with_target("aya", Level::WARN);
    tracing_subscriber::registry().with(log).with(levels).init();
    daemon::run(config).await
}
