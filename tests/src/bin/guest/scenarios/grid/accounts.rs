//! The record says what happened, and each job's figures reach its ad and the reports.

use anyhow::{Result, ensure};
use watchdog_tests::MIB;

use super::{json, outcome_of};
use crate::machine::{Machine, sh};
use crate::scenarios::runaway::Resource::Memory;
use crate::scenarios::views::says;
use crate::stage::condor::Stalled;
use crate::stage::watchdog::{EXPLANATIONS, job_status, verdict_on};
use crate::stage::{Outcome, Spec, Stage, as_owner};

pub fn history(machine: &mut Machine) -> Result<()> {
    let mut stage =
        Stage::condor_with(machine, "", "memory.job_limit = '3x'\ndisk.job_limit = '3x'")?;
    let since = sh("date -u +%FT%TZ")?;
    // Its memory is long freed when it ends. Its call is held, as its counts pass its limit of disk.
    let mut spec = Spec::new("job", "fallocate:40 wait remove:allocated fallocate:120 work");
    spec.arguments.insert(1, "shell:/usr/local/bin/workload hold:200 wait".into());
    let (job, runaway) = (stage.submit(&spec)?, stage.submit(&Memory.runaway())?);
    stage.ready(&runaway)?;
    runaway.go();
    Memory.is_held(&mut stage, &runaway, &[])?;
    let outcome = outcome_of(&mut stage, &runaway, 1)?;
    let global_id = sh(&format!("condor_q {} -af GlobalJobId", runaway.id))?;
    ensure!(
        outcome["outcome"] == "held"
            && outcome["message"] == "it was held"
            && outcome["global_job_id"] == *global_id,
        "{outcome}"
    );
    as_owner(&format!("condor_rm {}", runaway.id))?;

    let has = |resource: &str, mib| {
        anyhow::Ok(job_status(&job.id)?[resource]["used"].as_u64() >= Some(mib * MIB))
    };
    stage.ask_until("it is measured", || Ok(has("memory", 200)? && has("disk", 40)?))?;
    job.go();
    stage.while_running(&job, "has freed its memory", || job.is_waiting())?;
    stage.restart_watchdog()?;
    stage.until_guarding()?;
    stage.ready(&job)?;
    job.go();
    stage.ask_until("its new file is measured", || has("disk", 120))?;
    stage.finishes(&job)?;

    let figures =
        "WatchdogMemoryUsage WatchdogDiskUsage WatchdogPauseCountUsage WatchdogPauseSecondsUsage";
    let in_history = || sh(&format!("condor_history {} -limit 1 -af {figures}", job.id));
    stage.ask_until("it is in the history", || Ok(!in_history()?.is_empty()))?;
    let printed = in_history()?;
    let figures: Vec<f64> = printed.split(' ').flat_map(str::parse).collect();
    let is_right =
        matches!(figures[..], [200.0..210.0, 122_880.0..124_000.0, 1.0..10.0, 0.001..30.0]);
    ensure!(is_right, "the history has {printed}");
    stage.note(format!("the history has {printed}"));

    let node = || json("condor-watchdog report --since 1d --json");
    stage.ask_until("the node has closed both accounts", || {
        let report = node()?;
        ensure!(report["owners"][1].is_null(), "there is another owner: {report}");
        Ok(report["owners"][0]["jobs"].as_u64() >= Some(2))
    })?;
    let pool = json(&format!("condor-watchdog report --pool --since {since} --json"))?;
    for totals in [&node()?["owners"][0], &pool["owners"][0]] {
        let counts =
            ["jobs", "over_and_left_alone", "verdicts", "held"].map(|name| totals[name].as_u64());
        ensure!(
            counts == [2, 1, 1, 1].map(Some) && totals["pauses"].as_u64() > Some(0),
            "{totals}"
        );
        ensure!(totals["lost_core_seconds"].as_u64() > Some(0), "{totals}");
    }
    let memory = &pool["programs"][0]["memory"];
    ensure!(
        memory["requested"] == 128 * MIB && memory["suggested"].as_u64() > Some(240 * MIB),
        "{pool}"
    );
    says(
        &format!("condor-watchdog report --pool --since {since}"),
        &["alice@", "SUGGESTED", "bin/workload"],
    )?;
    says("condor-watchdog report --csv", &["\"owner\",\"jobs\"", "\"alice@node\",2,1,1,"])?;

    // That is what a reboot leaves.
    stage.watchdog = None;
    sh(&format!("rm -r {EXPLANATIONS}"))?;
    says(&format!("condor-watchdog explain {}", runaway.id), &["was held at"]).map(drop)
}

/// The job is already on its way out when the startd hears of the verdict.
pub fn hold_turns_into_an_eviction(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, "", "memory.job_limit = '3x'")?;
    let job = stage.start(&Memory.runaway())?;
    let relay = Stalled::new("-U condor -x condor-watchdog")?;
    job.go();
    stage.ask_until("it has its verdict", || Ok(verdict_on(&job.id).is_ok()))?;
    sh(&format!("condor_vacate_job -fast {}", job.id))?;
    stage.ends(&job, &Outcome::Preempted)?;
    drop(relay);
    let outcome = outcome_of(&mut stage, &job, 1)?;
    ensure!(outcome["outcome"] == "evicted", "the outcome is {outcome}");
    stage.ask_until("explain says so", || {
        let text = sh(&format!("condor-watchdog explain {}", job.id))?.replace('\n', " ");
        Ok(text.contains("was to be held at") && text.contains("but was only evicted"))
    })
}
