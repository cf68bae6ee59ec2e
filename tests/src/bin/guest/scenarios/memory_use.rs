//! A job's memory use is what ending it would give back, whatever its mappings suggest.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use watchdog_tests::MIB;

use super::Scenario;
use super::runaway::{Resource::Memory, nobody_was_paused};
use crate::harm::Harm::{CanaryNotCaught, MemoryExhausted};
use crate::machine::Machine;
use crate::stage::{Spec, Stage, watchdog};

pub const ALL: &[Scenario] = &[
    ("use_leaves_out_lazily_freed_pages", &[CanaryNotCaught], frees_lazily),
    ("use_has_freed_pages_that_are_written_again", &[MemoryExhausted], rewrites_past_its_limit),
    ("use_of_rewritten_pages_is_no_headroom", &[MemoryExhausted], rewrites_on_a_full_node),
    ("use_has_the_rest_of_split_huge_pages", &[MemoryExhausted], splits_huge_pages),
];

const THREE_TIMES_THE_REQUEST: &str = "memory.job_limit = '3x'";
/// The memory of a job that is not charged for anything new is read this often at least.
const IDLE_READING: Duration = Duration::from_secs(7);

fn reported_mib(job: &str) -> Result<u64> {
    Ok(watchdog::job_status(job)?["memory"]["used"].as_u64().context("its use is unknown")? / MIB)
}

fn frees_lazily(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, THREE_TIMES_THE_REQUEST)?;
    let steps = format!("wait {} work", "free-lazily:80 ".repeat(8));
    let job = stage.start(&Spec::new("job", &steps))?;
    job.go();
    stage.while_running(&job, "has freed all of it", || job.rounds() > 0)?;
    stage.pass(IDLE_READING)?;
    if stage.watchdog.is_some() {
        let used = reported_mib("job")?;
        ensure!(used <= 8, "it is said to use {used} MiB");
    }
    stage.finishes_untouched(&job)?;
    nobody_was_paused(&mut stage)
}

fn rewrites_past_its_limit(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, THREE_TIMES_THE_REQUEST)?;
    // The kernel calls such pages available, until it tries to take them.
    stage.promises.no_swap_at_all = true;
    let job = stage.start(&Spec::new("runaway", "wait free-and-rewrite"))?;
    job.go();
    Memory.is_held(&mut stage, &job, &["past this node's limit of 384 MiB"])?;
    let used = watchdog::verdict_on("runaway")?["used"].as_u64().unwrap_or_default() / MIB;
    stage.note(format!("{} MiB past the limit", used - 384));
    Ok(())
}

fn rewrites_on_a_full_node(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    stage.promises.no_swap_at_all = true;
    Memory.catches(&mut stage, &Spec::new("runaway", "wait free-and-rewrite"), &[])
}

fn splits_huge_pages(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    Memory.catches(&mut stage, &Spec::new("runaway", "wait split-huge-pages:1500 work"), &[])
}
