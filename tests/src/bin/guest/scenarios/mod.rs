//! Every scenario. Each asserts on what happened to the node and its jobs.

mod admin;
mod asks;
mod commands;
mod condor;
mod disk;
mod faults;
mod gate;
mod health;
mod hostile;
mod innocent;
mod memory;
mod packages;
mod pausing;
pub mod runaway;
mod service;
mod site;
mod startd;
mod verdicts;
mod views;

use std::fmt;

use anyhow::Result;

use crate::machine::Machine;

type Scenario = (&'static str, fn(&mut Machine) -> Result<()>);

/// Those that need the pool come last, so that it starts once.
pub fn all() -> impl Iterator<Item = Scenario> {
    let groups = [
        commands::ALL,
        health::ALL,
        admin::ALL,
        faults::ALL,
        hostile::PLAIN,
        pausing::ALL,
        memory::ALL,
        disk::ALL,
        gate::ALL,
        asks::ALL,
        innocent::ALL,
        verdicts::ALL,
        site::PLAIN,
        views::PLAIN,
        service::ALL,
        packages::ALL,
        condor::ALL,
        views::WITH_HTCONDOR,
        hostile::WITH_HTCONDOR,
        startd::ALL,
        site::WITH_HTCONDOR,
    ];
    groups.into_iter().flatten().copied()
}

/// Why a scenario has no meaning on this guest. It is reported, never skipped in silence.
#[derive(Debug)]
pub struct CannotHold(pub &'static str);

impl fmt::Display for CannotHold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for CannotHold {}
