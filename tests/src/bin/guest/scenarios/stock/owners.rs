//! An owner learns from her job's ad what it has used, and the one figure to request.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use watchdog_tests::MIB;

use crate::machine::{EXECUTE, Machine, sh};
use crate::scenarios::runaway::Resource::Memory;
use crate::stage::{Job, Spec, Stage, as_owner};

fn json(printed: Result<String>) -> Result<Value> {
    Ok(serde_json::from_str(&printed?)?)
}

/// As its owner, once it has left the queue.
fn from_the_history(stage: &mut Stage, job: &Job) -> Result<Value> {
    let is_there =
        || Ok(!sh(&format!("condor_history {} -limit 1 -af ProcId", job.id))?.is_empty());
    stage.ask_until("it is in the history", is_there)?;
    json(as_owner(&format!("condor-watchdog explain {} --json", job.id)))
}

pub fn one_figure(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, "", "memory.job_limit = '3x'")?;
    // No other scenario's job has this executable.
    sh("ln -sf workload /usr/local/bin/held-once")?;
    let job = stage.start(&Memory.runaway().submit("executable = /usr/local/bin/held-once"))?;
    job.go();
    let reason = Memory.is_held(&mut stage, &job, &[])?;
    let in_the_reason =
        reason.rsplit_once(" MiB, or it").and_then(|(before, _)| before.rsplit(' ').next());
    let figure: u64 = in_the_reason.context("the reason has no figure")?.parse()?;

    let explain = format!("condor-watchdog explain {}", job.id);
    let told = as_owner(&explain)?.replace('\n', " ");
    let edit = format!("condor_qedit {} RequestMemory {figure} ", job.id);
    let has_it_all = [&edit, "Why: Error from", "past this node's limit", "request 128 MiB"]
        .iter()
        .all(|it| told.contains(it));
    ensure!(has_it_all, "its owner reads: {told}");
    let on_the_node = json(sh(&format!("{explain} --json")))?;
    as_owner(&format!("condor_rm {}", job.id))?;
    let removed = from_the_history(&mut stage, &job)?;

    let pool = json(sh("condor-watchdog report --pool --since 30d --json"))?;
    let mut programs = pool["programs"].as_array().into_iter().flatten();
    let program = programs.find(|it| it["executable"] == "/usr/local/bin/held-once");
    let memory = &program.with_context(|| format!("the report is {pool}"))?["memory"];
    let figures =
        [&on_the_node["fix"]["request"], &removed["fix"]["request"], &memory["suggested"]];
    ensure!(
        figures.iter().all(|it| **it == figure * MIB),
        "against {figure} MiB, they say {figures:?}"
    );
    ensure!(memory["suggested_is_lower_bound"] == true, "the report has {memory}");
    let an_hour_ago = sh("date -u -d '1 hour ago' +%FT%TZ")?;
    ensure!(pool["since"].as_str() > Some(&an_hour_ago), "the report claims {}", pool["since"]);
    Ok(())
}

pub fn accounts_arrive(stage: &mut Stage, spec: &Spec) -> Result<Value> {
    let job = stage.submit(spec)?;
    stage.while_running(&job, "works", || job.is_ready())?;
    stage.deadline = Duration::from_secs(90);
    let in_the_queue = || sh(&format!("condor_q {} -af WatchdogMemoryUsage", job.id));
    stage.ask_until("its account is in its ad", || {
        Ok(in_the_queue()?.parse().is_ok_and(|it: f64| it >= 50.0))
    })?;
    let status = crate::stage::watchdog::job_status(&job.id)?;
    stage.finishes_untouched(&job)?;
    let explained = from_the_history(stage, &job)?;
    let fix = explained["fix"]["request"].as_u64().unwrap_or_default() / MIB;
    ensure!((60..70).contains(&fix), "its owner reads {explained}");
    Ok(status)
}

pub fn accounts_arrive_under_1777(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    sh(&format!("chmod 1777 {EXECUTE}"))?;
    let outcome = accounts_arrive(&mut stage, &Spec::new("job", "hold:50 work"));
    sh(&format!("chmod 755 {EXECUTE}")).and(outcome).map(drop)
}
