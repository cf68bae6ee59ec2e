//! `condor-config`: the drop-in, with the site's choices.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::config::{Limit, Source};
use crate::scheduler::htcondor::{drop_in, site_policy};

const MOST_OVERCOMMIT: f64 = 10.0;

#[derive(clap::Args)]
pub struct Options {
    /// Keep HTCondor's hard memory limit just above memory.job_limit, or above this fixed limit
    #[arg(long, value_name = "LIMIT")]
    lenient: Option<Option<Limit>>,
    /// Offer this many times the node's memory, such as 1.5 or 2
    #[arg(long, value_name = "FACTOR", value_parser = parse_factor)]
    overcommit: Option<f64>,
    /// Refuse a job whose requests exceed what is really free, which favours small jobs
    #[arg(long)]
    require_headroom: bool,
    /// Print the rule for an access point instead, which holds a job that was evicted to save its work
    #[arg(long, exclusive = true)]
    access_point: bool,
    /// For the overrides and the reserve [default: /etc/condor-watchdog/config.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

fn parse_factor(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches(['x', 'X', '×']).trim_end().parse().ok();
    let factor = number.filter(|factor| (1.0..=MOST_OVERCOMMIT).contains(factor));
    factor.ok_or(format!("give a number from 1 to {MOST_OVERCOMMIT}, such as 1.5"))
}

pub fn show(options: Options) -> Result<()> {
    if options.access_point {
        return Ok(write!(io::stdout(), "{}", site_policy::ACCESS_POINT)?);
    }
    let binary = std::env::current_exe().context("finding this program's own path")?;
    let mut text = drop_in::configuration(&binary);
    let source = Source::new(options.config, false);
    if let Some(fixed) = options.lenient {
        let config = source.load()?;
        let own = config.memory.job_limit.unwrap_or(Limit::None);
        if let Some(limit) = fixed.filter(|&limit| limit != own) {
            eprintln!(
                "condor-watchdog: also set memory.job_limit = \"{limit}\", so that the watchdog \
                 acts just before HTCondor does"
            );
        }
        if config.memory.job_swap {
            eprintln!(
                "condor-watchdog: with memory.job_swap on, HTCondor's limit does not cover swap, so \
                 a runaway can fill that while the watchdog is down"
            );
        }
        text += &match fixed {
            Some(limit) => site_policy::lenient(limit, &config),
            None => site_policy::lenient_as_the_daemon(),
        };
    }
    if let Some(factor) = options.overcommit {
        text += &site_policy::overcommit(factor, &source.load()?);
    }
    if options.require_headroom {
        text += site_policy::REQUIRE_HEADROOM;
    }
    Ok(write!(io::stdout(), "{text}")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_factor_is_read_as_people_type_it_or_refused() {
        assert_eq!(["2", "2x", " 2.0 X"].map(parse_factor), [Ok(2.0), Ok(2.0), Ok(2.0)]);
        assert!(["0.5", "11", "nan", "1,5", "200%"].iter().all(|it| parse_factor(it).is_err()));
    }
}
