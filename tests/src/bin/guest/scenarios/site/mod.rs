//! The site policies of docs/recipes.md, against real HTCondor.

mod admission;
mod lending;
mod limits;
mod multi_core;
mod retries;
mod run_time;
mod utilisation;
mod warnings;

use std::fs;

use anyhow::{Context, Result};

use super::Scenario;
use crate::harm::Harm::{MemoryExhausted, OffenderRanOn, TooMuchAdmitted};
use crate::harm::NO_HARM;
use crate::machine::{AS_ENABLED, DROP_IN, LOGS, Machine, sh};
use crate::stage::Stage;

const RECIPES: &str = include_str!("../../../../../../docs/recipes.md");
const RECIPE_FILE: &str = "/etc/condor/config.d/60-recipe.conf";

/// Those that need a pool of their own come last.
pub const WITH_HTCONDOR: &[Scenario] = &[
    ("site_caps_jobs_in_the_kernel", &[MemoryExhausted], limits::caps),
    ("site_is_safe_with_a_dead_daemon", &[MemoryExhausted], limits::dead_daemon),
    ("site_limits_the_time_over", &[OffenderRanOn], limits::memory_time_over),
    ("site_evicts_holds_and_is_released", &[OffenderRanOn], retries::by_hand),
    ("site_releases_by_a_rule", &[OffenderRanOn], retries::by_a_rule),
    ("site_retries_with_more_memory", &[OffenderRanOn], retries::by_htcondor),
    ("site_limits_the_run_time", &[TooMuchAdmitted], run_time::strict),
    ("site_warns_of_a_leak", NO_HARM, warnings::memory_leak),
    ("site_lets_a_wave_grow", NO_HARM, warnings::wave),
    ("site_publishes_its_state", NO_HARM, admission::machine_ad),
    ("site_requires_headroom", NO_HARM, admission::requires_headroom),
    ("site_lacks_cores", NO_HARM, utilisation::lacks_cores),
    ("site_caps_one_core_jobs_on_a_node", &[TooMuchAdmitted], multi_core::on_a_node),
    ("site_caps_one_core_jobs_in_the_pool", &[TooMuchAdmitted], multi_core::in_the_pool),
    ("site_lacks_memory", NO_HARM, utilisation::lacks_memory),
    ("site_lends_to_no_burst", NO_HARM, lending::to_no_burst),
    ("site_lends_and_evicts_only_borrowers", NO_HARM, lending::and_evicts_only_borrowers),
];

pub const PLAIN: &[Scenario] = &[
    ("limit_counts_swap", &[OffenderRanOn], limits::counts_swap),
    ("limit_on_the_time_over_on_disk", &[OffenderRanOn], limits::disk_time_over),
    ("warning_of_a_disk_leak", NO_HARM, warnings::disk_leak),
];

/// The block of the docs that starts with this comment. A run without the watchdog does without
/// it too, to show that the scenario needs it.
fn recipe(machine: &Machine, title: &str) -> Result<&'static str> {
    let block = RECIPES.split("```ini\n").find(|it| it.starts_with(&format!("# {title}\n")));
    let (block, _) = block.and_then(|it| it.split_once("```")).context("no such recipe")?;
    Ok(if machine.with_watchdog { block } else { "" })
}

/// Settings for the running pool, which go when this does.
pub struct Reconfigured;

impl Reconfigured {
    pub fn new(stage: &Stage, settings: &str) -> Result<Self> {
        Self::with_options(stage, AS_ENABLED, settings)
    }

    /// `options` go to `condor-config`.
    pub fn with_options(stage: &Stage, options: &str, settings: &str) -> Result<Self> {
        let config = format!("{LOGS}/config.toml");
        fs::write(&config, &stage.settings)?;
        fs::write(RECIPE_FILE, format!("{settings}\nHAS_RECIPE = yes\n"))?;
        let this = Self;
        reconfigure(&format!("--config {config} {options}"), "until")?;
        Ok(this)
    }
}

impl Drop for Reconfigured {
    fn drop(&mut self) {
        let _ = (fs::remove_file(RECIPE_FILE), reconfigure(AS_ENABLED, "while"));
    }
}

fn reconfigure(options: &str, until_or_while: &str) -> Result<String> {
    sh(&format!(
        "condor-watchdog condor-config {options} > {DROP_IN}; cp {DROP_IN} {LOGS}; condor_reconfig
         for daemon in startd schedd; do
             timeout 90 sh -c \"{until_or_while} condor_config_val -$daemon HAS_RECIPE | grep -x yes
                 do sleep 1; done\"
         done"
    ))
}
