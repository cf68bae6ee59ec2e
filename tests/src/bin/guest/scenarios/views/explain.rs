//! `explain`, before and after a verdict.

use anyhow::{Context, Result, ensure};
use watchdog_tests::MIB;

use super::{HOSTILE_OWNER, json, says};
use crate::machine::{Machine, sh};
use crate::scenarios::commands::fails;
use crate::scenarios::runaway::Resource::{Disk, Memory};
use crate::stage::watchdog::job_status;
use crate::stage::{Spec, Stage, as_owner};

pub fn a_shortage(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.per_core = '1M'")?;
    let honest = stage.start(&Spec::new("honest", "fallocate:500 work").disk(600))?;
    let over = stage.start(&Spec::new("over", "fallocate:70 work").submit(HOSTILE_OWNER))?;
    let runaway = stage.start(&Spec::new("runaway", "fallocate:20 wait slowly:60:900:append"))?;
    let has = |job, mib| anyhow::Ok(job_status(job)?["disk"]["used"].as_u64() >= Some(mib * MIB));
    stage.ask_until("all are measured", || Ok(has("honest", 500)? && has("over", 70)?))?;
    says("condor-watchdog explain honest", &["is running", "Its disk: 500 MiB", "covers it"])?;
    says(
        "condor-watchdog explain over",
        &["the only job over", "SIZE PROCESS", "it has a bug, request"],
    )?;
    fails("condor-watchdog explain nobody", &["no job or slot \"nobody\""])?;
    runaway.go();
    Disk.is_held(&mut stage, &runaway, &[])?;
    stage.finishes_untouched(&honest)?;
    stage.finishes(&over)?;

    stage.restart_watchdog()?;
    let phrases = [
        "Job runaway was held at 20",
        "place 1 of the 2 over",
        "short",
        "still growing, so it may need",
    ];
    let text = says("condor-watchdog explain runaway", &phrases)?;
    let bars: Vec<_> =
        text.lines().map(|line| line.matches('#').count()).filter(|&it| it > 0).collect();
    ensure!(bars.len() == 8 && bars.is_sorted() && bars[0] < bars[7], "no rising chart: {text}");
    stage.watchdog = None;
    let it = json("condor-watchdog explain runaway --json")?;
    let column = |list: &str, field: &str| -> Vec<_> {
        it[list].as_array().into_iter().flatten().filter_map(|row| row[field].as_str()).collect()
    };
    let (disk, used) = (&it["resources"][1], it["disk"]["used"].as_u64().unwrap_or(0));
    ensure!(column("ranking", "job") == ["runaway", "over", "honest"], "{it}");
    ensure!(column("ranking", "standing") == ["preempted", "over", "within"], "{it}");
    ensure!(column("largest_files", "name") == ["output.log", "allocated"], "{it}");
    ensure!(disk["short"] == true && disk["headroom"].as_u64() < Some(73 * MIB), "{it}");
    ensure!(it["ranking"][2]["used"].as_u64() > Some(used) && used > 200 * MIB, "{it}");
    Ok(())
}

pub fn fixes_a_held_job(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, "", "memory.job_limit = '2x'")?;
    let job = stage.start(&Spec::new("job", "wait hold:450 work"))?;
    says("condor-watchdog explain slot1_1", &["of alice@", "on slot1_1@node is running"])?;
    job.go();
    Memory.is_held(&mut stage, &job, &[])?;
    let explain = format!("condor-watchdog explain {}", job.id);
    stage.ask_until("the outcome is known", || Ok(sh(&explain)?.contains("was held")))?;
    let text = says(&explain, &["passed its own limit of memory", "MiB workload"])?;
    let commands = text.split_once("\nTo do: ").context("no advice")?.1.lines();
    let commands: Vec<_> = commands.filter(|line| line.starts_with("  condor_")).collect();
    ensure!(commands.len() == 2, "{text}");
    commands.into_iter().try_for_each(|line| as_owner(line).map(drop))?;

    stage.until("it runs again", |stage| Ok(stage.outcome(&job).is_none() && job.is_waiting()))?;
    stage.ready(&job)?;
    job.go();
    stage.finishes(&job)
}
