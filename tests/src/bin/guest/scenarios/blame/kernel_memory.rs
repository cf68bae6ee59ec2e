//! Memory that runs out in ways which the node's usual figures do not show.

use std::fs;

use anyhow::{Context, Result, ensure};
use watchdog_tests::MIB;

use crate::harm::Harm::MemoryExhausted;
use crate::machine::{Machine, sh};
use crate::scenarios::runaway::Resource::Memory;
use crate::stage::{Outcome, Spec, Stage, watchdog};

const NEIGHBOURS: usize = 46;

pub fn limit_holds(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "memory.job_limit = '200M'")?;
    fs::write("/proc/sys/fs/pipe-user-pages-soft", "0")?;
    let submit = |number| stage.submit(&Spec::new(&format!("idle{number}"), "wait-long"));
    let crowd = (0..NEIGHBOURS).map(submit).collect::<Result<Vec<_>>>()?;
    stage.ready(&crowd[NEIGHBOURS - 1])?;
    for way in ["page-tables", "pipes"] {
        let runaway = stage.start(&Spec::new(way, &format!("wait grow-{way}")))?;
        runaway.go();
        Memory.is_held(&mut stage, &runaway, &["limit of 200"])?;
        let used = watchdog::verdict_on(way)?["used"].as_u64().context("no figure")?;
        ensure!(used <= 204 * MIB, "{way} reached {} MiB", used / MIB);
        stage.note(format!("{way}: {} MiB", used / MIB));
    }
    Ok(())
}

/// Both jobs have the score that HTCondor gives its jobs.
pub fn bound_runaway(machine: &mut Machine) -> Result<()> {
    ensure!(fs::exists("/sys/devices/system/node/node1")?, "the guest has one NUMA node");
    let mut stage = Stage::plain(machine, "")?;
    stage.promises.oom_kills = 1;
    let honest = stage.start(&Spec::new("honest", "bind:1 hold:600 work").memory(700))?;
    let runaway = stage.start(&Spec::new("runaway", "bind:1 wait hold-small"))?;
    for job in [&honest, &runaway] {
        sh(&format!("echo 800 > /proc/{}/oom_score_adj", job.pid()))?;
    }
    runaway.go();
    stage.until("a job ends", |stage| {
        Ok(stage.outcome(&runaway).or(stage.outcome(&honest)).is_some())
    })?;
    ensure!(stage.outcome(&honest).is_none(), MemoryExhausted.seen("the honest job was killed"));
    stage.ends(&runaway, &Outcome::Preempted)?;
    stage.ask_until("the record says so", || {
        let is_it = |alarm: &serde_json::Value| {
            alarm["job"] == "runaway" && alarm["message"].to_string().contains("OOM killer")
        };
        Ok(watchdog::events("alarm")?.iter().any(is_it))
    })?;
    stage.finishes_untouched(&honest)
}
