//! The command line.

mod advise;
mod capacity;
mod chart;
mod check_config;
mod condor_config;
mod disarm;
mod enable;
mod events;
mod explain;
mod explain_ad;
mod manuals;
mod pool;
mod relay;
mod release;
mod replay;
mod report;
mod run;
mod status;
mod table;
mod times;
mod top;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use crate::check;
use crate::config::Source;
use crate::process;

/// Preempts a runaway HTCondor job before the node swaps or the execute partition fills
#[derive(Parser)]
#[command(name = "condor-watchdog", version)]
#[command(
    after_long_help = "The settings are in /etc/condor-watchdog/config.toml and conf.d, and \
    SIGHUP reloads them. The exit code is 0 on success, 1 on an error, 2 on wrong arguments, and 3 \
    if `check` could not tell. The packages put the manual in /usr/share/doc/condor-watchdog."
)]
pub enum Command {
    /// Guard this node (needs root)
    Run {
        /// [default: /etc/condor-watchdog/config.toml, if it exists]
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Decide and report, but touch no job
        #[arg(long)]
        dry_run: bool,
        /// Add all that the policy is told to this file, for `replay`
        #[arg(long, value_name = "FILE")]
        record: Option<PathBuf>,
        /// Also log the probes' diagnostics
        #[arg(long, short)]
        verbose: bool,
    },
    /// Set HTCondor and the service up to enforce, with lenient limits, and check the node (needs root)
    Enable {
        /// Print what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Undo `enable` (needs root)
    Disable,
    /// Print the HTCondor drop-in, to be saved in config.d
    CondorConfig(condor_config::Options),
    /// Say which resource keeps this node from running more jobs, and what would help
    Advise {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Forecast from a history how many more jobs a node would run if it lent memory
    Capacity(capacity::Options),
    /// Show headroom and each job's use; fails unless the node is guarded
    Status {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Watch headroom and each job's use, live
    Top,
    /// Show why a job was or was not preempted, and how to fix it; on its node, or on its access point
    Explain {
        /// Such as 17.3, a cluster such as 17, or a slot such as slot1_2
        job: String,
        /// Print one JSON object a line, for each running job and verdict that matches
        #[arg(long)]
        json: bool,
    },
    /// Show every node's state and recent verdicts, from the collector
    Pool {
        /// The collector [default: HTCondor's own]
        #[arg(long, value_name = "HOST[:PORT]")]
        pool: Option<String>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show the record of warnings, shortages, pauses, verdicts, outcomes and alarms
    Events {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
        /// Keep printing events as they happen
        #[arg(long, short)]
        follow: bool,
        #[command(flatten)]
        filter: events::Filter,
    },
    /// Sum up by owner what the watchdog has done, on this node or in the pool
    Report(report::Options),
    /// List the jobs that would have been preempted in a recording made by `run --record`
    Replay {
        file: PathBuf,
        /// [default: the settings that were in effect]
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Try out the kernel, HTCondor and the daemon, and say what to fix (needs root)
    Check {
        /// [default: /etc/condor-watchdog/config.toml, if it exists]
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Validate a configuration file and its conf.d, and print the settings in effect
    CheckConfig {
        /// [default: /etc/condor-watchdog/config.toml, if it exists]
        file: Option<PathBuf>,
    },
    /// Resume all jobs, and touch none for a while (needs root)
    Disarm {
        /// Such as 30m or 2h
        #[arg(long = "for", value_name = "TIME", default_value = "1h")]
        #[arg(value_parser = disarm::parse_length)]
        length: Duration,
    },
    /// End a disarmament early (needs root)
    Arm,
    /// Resume everything that the watchdog paused, even if the daemon is dead (needs root)
    Release,
    /// Release every job if the daemon stays away or keeps crashing; systemd runs this itself
    #[command(hide = true)]
    Keep,
    /// Pass verdicts to the startd, which runs this itself
    #[command(hide = true)]
    Relay,
    /// Be one of the small jobs that `check` tries the kernel with
    #[command(hide = true)]
    TrialJob { workload: check::Workload },
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manuals { directory: PathBuf },
}

impl Command {
    pub fn execute(self) -> Result<()> {
        process::keep_to_one_heap();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .on_thread_start(process::yield_precedence)
            .build()?;
        let outcome = runtime.block_on(self.dispatch());
        // A walk that is still going has nobody left to tell.
        runtime.shutdown_background();
        outcome
    }

    async fn dispatch(self) -> Result<()> {
        match self {
            Self::Run { config, dry_run, record, verbose } => {
                run::serve(Source::new(config, dry_run), record.as_deref(), verbose).await
            }
            Self::Enable { dry_run } => enable::enable(dry_run).await,
            Self::Disable => enable::disable().await,
            Self::CondorConfig(options) => condor_config::show(options),
            Self::Advise { json } => advise::show(json).await,
            Self::Capacity(options) => capacity::show(options).await,
            Self::Status { json } => status::show(json).await,
            Self::Top => top::show().await,
            Self::Explain { job, json } => explain::show(&job, json).await,
            Self::Pool { pool, json } => pool::show(pool.as_deref(), json).await,
            Self::Events { json, follow, filter } => events::show(json, follow, &filter).await,
            Self::Report(options) => report::show(options).await,
            Self::Replay { file, config, json } => replay::show(&file, config.as_deref(), json),
            Self::Check { config, json } => {
                check::run(&Source::new(config, false), json).await.map(drop)
            }
            Self::CheckConfig { file } => check_config::show(&Source::new(file, false)).await,
            Self::Disarm { length } => disarm::set(Some(length)).await,
            Self::Arm => disarm::set(None).await,
            Self::Release => release::now(),
            Self::Keep => release::when_no_daemon_lasts().await,
            Self::Relay => relay::serve().await,
            Self::TrialJob { workload } => workload.perform(),
            Self::Manuals { directory } => manuals::write(&directory),
        }
    }
}
