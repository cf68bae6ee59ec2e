//! Every scenario. Each asserts on what happened to the node and its jobs.

mod admin;
mod asks;
mod blame;
mod bystanders;
mod capabilities;
mod commands;
mod compatibility;
mod condor;
mod crowd;
mod disk;
mod disk_use;
mod escapes;
mod faults;
mod gate;
mod grid;
mod health;
mod hostile;
mod innocent;
mod lossless;
mod many_cpus;
mod memory;
mod memory_use;
pub mod packages;
pub mod pausing;
mod rations;
mod real_programs;
mod restarts;
mod resumes;
pub mod runaway;
mod service;
mod site;
mod slot_shapes;
mod slowing;
mod startd;
mod stock;
mod unseen;
mod verdicts;
mod views;

use anyhow::Result;

use crate::harm::Harm;
use crate::machine::Machine;

/// Its name, the harms of which it must show one when it has no watchdog, and its story.
type Scenario = (&'static str, &'static [Harm], fn(&mut Machine) -> Result<()>);

/// Those that need the pool come last, so that it starts once.
pub fn all() -> impl Iterator<Item = Scenario> {
    let groups = [
        commands::ALL,
        health::ALL,
        admin::ALL,
        capabilities::ALL,
        faults::ALL,
        hostile::PLAIN,
        pausing::ALL,
        restarts::ALL,
        resumes::ALL,
        unseen::ALL,
        lossless::ALL,
        slowing::PLAIN,
        rations::ALL,
        bystanders::ALL,
        memory::ALL,
        memory_use::ALL,
        many_cpus::ALL,
        disk::ALL,
        disk_use::ALL,
        escapes::PLAIN,
        blame::ALL,
        gate::ALL,
        asks::ALL,
        innocent::ALL,
        verdicts::ALL,
        crowd::ALL,
        site::PLAIN,
        grid::PLAIN,
        views::PLAIN,
        compatibility::PLAIN,
        service::ALL,
        packages::ALL,
        stock::WITH_SYSTEMD,
        condor::ALL,
        slowing::WITH_HTCONDOR,
        views::WITH_HTCONDOR,
        hostile::WITH_HTCONDOR,
        startd::ALL,
        slot_shapes::ALL,
        escapes::WITH_HTCONDOR,
        real_programs::ALL,
        site::WITH_HTCONDOR,
        grid::WITH_HTCONDOR,
        compatibility::WITH_HTCONDOR,
        stock::WITH_HTCONDOR,
    ];
    groups.into_iter().flatten().copied()
}
