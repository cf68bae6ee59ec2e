//! `condor-config`: the drop-in, with the site's choices.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;

use crate::config::{Config, Lenience, Limit, Overcommit, Source};
use crate::scheduler::htcondor::{drop_in, site_policy};

#[derive(clap::Args)]
pub struct Options {
    /// Keep HTCondor's hard memory limit just above memory.job_limit, or above this fixed limit
    #[arg(long, value_name = "LIMIT")]
    lenient: Option<Option<Limit>>,
    /// Lend the memory that jobs leave unused: "auto", or up to this many times the node's
    #[arg(long, value_name = "FACTOR")]
    overcommit: Option<Overcommit>,
    /// Refuse a job whose requests exceed what is really free, which favours small jobs
    #[arg(long)]
    require_headroom: bool,
    /// Print the rule for an access point instead, which holds a job that was evicted to save its work
    #[arg(long, exclusive = true)]
    access_point: bool,
    /// Its keys count unless a flag is given [default: /etc/condor-watchdog/config.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn show(options: Options) -> Result<()> {
    if options.access_point {
        return Ok(write!(io::stdout(), "{}", site_policy::ACCESS_POINT)?);
    }
    let mut config = Source::new(options.config, false).load()?;
    let lenient =
        options.lenient.map(|fixed| fixed.map_or(Lenience::UpToTheJobLimit, Lenience::UpTo));
    config.memory.lenient = lenient.or(config.memory.lenient);
    config.memory.overcommit = options.overcommit.or(config.memory.overcommit);
    config.require_headroom |= options.require_headroom;
    cautions(&config).iter().for_each(|caution| eprintln!("condor-watchdog: {caution}"));
    Ok(write!(io::stdout(), "{}", drop_in::configuration(&config)?)?)
}

/// About lenient limits that do not fit the other settings.
pub fn cautions(config: &Config) -> Vec<String> {
    let mut cautions = Vec::new();
    if let Some(Lenience::UpTo(limit)) = config.memory.lenient
        && limit != config.memory.job_limit.unwrap_or(Limit::None)
    {
        cautions.push(format!(
            "also set memory.job_limit = \"{limit}\", so that the watchdog acts just before HTCondor does"
        ));
    }
    if config.memory.job_swap && config.memory.lenient.is_some_and(|it| it != Lenience::Off) {
        let caution = "with memory.job_swap on, HTCondor's limit does not cover swap, so a runaway \
                       can fill that while the watchdog is down";
        cautions.push(caution.into());
    }
    cautions
}
