//! What keeps a node from being full.

use anyhow::{Result, ensure};
use serde_json::Value;
use watchdog_tests::MIB;

use super::lending;
use crate::machine::{LOGS, Machine, sh};
use crate::stage::{Spec, Stage};

fn advice() -> Result<Value> {
    Ok(serde_json::from_str(&sh("condor-watchdog advise --json")?)?)
}

pub fn lacks_cores(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let spec = |index| Spec::new(&format!("job{index}"), "hold:50 work");
    let jobs = (0..4).map(|index| stage.submit(&spec(index))).collect::<Result<Vec<_>>>()?;
    stage.submit(&Spec::new("idle", "work").copies(30))?;
    jobs.iter().try_for_each(|job| stage.ready(job))?;
    stage.ask_until("the collector knows that four have started", || {
        Ok(sh("condor_status -schedd -af TotalIdleJobs")? == "30")
    })?;

    let (advice, text) = (advice()?, sh("condor-watchdog advise")?);
    std::fs::write(format!("{LOGS}/advice.txt"), &text)?;
    let unclaimed = sh("condor_status -constraint PartitionableSlot -af Memory")?.parse::<u64>()?;
    let owner = &advice["owners"][0];
    ensure!(
        advice["limited_by"] == "cores"
            && advice["waiting_jobs"] == 30
            && advice["stranded"]["memory"] == unclaimed * MIB
            && owner["jobs"] == 4
            && owner["requested"]["memory"] == 512 * MIB
            && owner["used"]["memory"].as_u64().is_some_and(|it| it.abs_diff(200 * MIB) < 16 * MIB)
            && advice["setting"].as_str().is_some_and(|it| it.starts_with("NUM_CPUS = ")),
        "{advice}"
    );
    ensure!(text.contains("for lack of cores") && text.contains("alice@"), "{text}");
    Ok(())
}

pub fn lacks_memory(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, &lending::node(), "")?;
    let jobs = lending::padded_jobs(&mut stage, 0..lending::FIT + 1)?;
    let running = || jobs.iter().filter(|job| job.is_waiting());
    stage.until("the node is full", |_| Ok(running().count() == lending::FIT))?;
    running().try_for_each(|job| stage.ready(job))?;
    let advice = advice()?;
    ensure!(
        advice["limited_by"] == "memory" && advice["setting"] == r#"memory.overcommit = "auto""#,
        "{advice}"
    );
    Ok(())
}
