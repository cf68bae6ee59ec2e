//! What an admin does to a running daemon: disarm it, reload it, exempt jobs, slow its verdicts.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use watchdog_tests::MIB;

use super::Scenario;
use super::commands::fails;
use super::pausing::{BALLAST, waits_at_the_gate};
use super::runaway::Resource::{Disk, Memory};
use super::runaway::canary_is_caught;
use crate::harm::Harm::{CanaryNotCaught, OffenderRanOn};
use crate::harm::NO_HARM;
use crate::machine::{LOGS, Machine, sh};
use crate::stage::watchdog::{self, has_event};
use crate::stage::{Outcome, PARENT, Spec, Stage};

pub const ALL: &[Scenario] = &[
    ("admin_disarms", NO_HARM, disarms),
    ("admin_reloads", NO_HARM, reloads),
    ("admin_reloads_a_limit_onto_an_idle_job", &[OffenderRanOn], limits_an_idle_job),
    ("admin_exempts_a_user", &[CanaryNotCaught], exempts),
    ("admin_limits_the_verdicts", &[OffenderRanOn], limits_verdicts),
];

fn swap_limit() -> Result<String> {
    sh(&format!("cat {PARENT}/memory.swap.max"))
}

fn disarms(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.job_limit = '2x'")?;
    // The call that is let go takes what there is, and fails.
    stage.promises.lowest.disk = 0;
    let paused = waits_at_the_gate(&mut stage)?;
    fails("setpriv --reuid alice condor-watchdog disarm", &["takes root"])?;
    ensure!(paused.is_paused(), "a user could disarm");
    sh("condor-watchdog disarm --for 2h")?;
    ensure!(!paused.is_paused() && swap_limit()? == "max", "not everything was undone");
    stage.finishes(&paused)?;
    fs::remove_file(BALLAST)?;

    stage.restart_watchdog()?;
    fails("condor-watchdog status", &["not guarding", "disarmed until 20"])?;
    let offender = stage.submit(&Spec::new("offender", "append:150 work-appending"))?;
    stage.while_running(&offender, "works on past its limit", || offender.rounds() > 40)?;
    ensure!(offender.pauses() == 0, "a disarmed watchdog paused a job");

    let start = Instant::now();
    sh("condor-watchdog disarm --for 6s")?;
    Disk.is_held(&mut stage, &offender, &["past this node's limit"])?;
    ensure!(start.elapsed() > Duration::from_secs(5), "it was armed after {:?}", start.elapsed());
    ensure!(swap_limit()? == "0", "the jobs may still swap");
    sh("condor-watchdog disarm; condor-watchdog arm; condor-watchdog status")?;
    canary_is_caught(&mut stage)
}

fn reloads(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "mode = 'observe'")?;
    let reload = |stage: &Stage, text: &str| {
        fs::write(format!("{LOGS}/config.toml"), text)?;
        stage.signal_watchdog(Signal::SIGHUP)
    };
    let job = stage.start(&Spec::new("job", "append:200 work-appending"))?;
    let plain = "scheduler.kind = 'cgroup'\ndisk.job_limit = '3x'";
    for (text, cause) in [
        (format!("{plain}\nmod = 'enforce'"), "line 3: unknown field `mod`"),
        (format!("{plain}\ndisk.reserve = '3 GiB'"), "line 3: a reserve of 3.0 GiB"),
        ("disk.job_limit = '3x'".into(), "[scheduler] takes a restart"),
    ] {
        reload(&stage, &text)?;
        stage.ask_until("the file is refused", || has_event("alarm", cause))?;
    }
    let status = watchdog::status()?;
    ensure!(status["mode"] == "observe" && status["config_error"].is_string(), "{status}");
    ensure!(job.pauses() == 0 && stage.outcome(&job).is_none(), "a refused file took effect");

    let typed = "\u{feff}mode = 'Enforce'\r\n[disk]\r\njob_limit = '3X'\r\nreserve = '10 %'\r\n\
                 [scheduler]\r\nkind = 'cgroup'\r\n";
    reload(&stage, typed)?;
    Disk.is_held(&mut stage, &job, &["limit of 150 MiB"])?;
    let status = watchdog::status()?;
    let reserve = status["resources"][1]["reserve"].as_u64().unwrap_or(0) / MIB;
    ensure!((85..103).contains(&reserve) && status["config_error"].is_null(), "{status}");
    Ok(())
}

/// Nothing on the node moves, so nothing but the new limit can prompt a measurement.
fn limits_an_idle_job(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let job = stage.start(&Spec::new("job", "hold:300 wait"))?;
    stage.pass(Duration::from_secs(12))?;
    fs::write(format!("{LOGS}/config.toml"), stage.settings.clone() + "memory.job_limit = '2x'")?;
    stage.signal_watchdog(Signal::SIGHUP)?;
    stage.deadline = Duration::from_secs(20);
    Memory.is_held(&mut stage, &job, &["limit of 256 MiB"]).map(drop)
}

/// The exempt job takes the partition past its reserve, beside a job that is a little over.
fn exempts(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(
        machine,
        "exempt.users = ['ops']\ndisk.per_core = '1M'\ndisk.job_limit = '3x'",
    )?;
    let over = stage.start(&Spec::new("over", "append:70 work"))?;
    let size = stage.headroom()?.disk / MIB - 40;
    let spec =
        Spec::new("exempt", &format!("wait append:{size} work")).submit("owner = 'ops@node'");
    let exempt = stage.start(&spec)?;
    exempt.go();
    stage.while_running(&exempt, "has written it all", || exempt.rounds() > 0)?;
    stage.pass(Duration::from_secs(5))?;
    stage.finishes_untouched(&over)?;
    stage.finishes_untouched(&exempt)?;
    canary_is_caught(&mut stage)?;
    ensure!(has_event("alarm", "(exempt job exempt uses ")?, "no alarm names the exempt job");
    Ok(())
}

fn limits_verdicts(machine: &mut Machine) -> Result<()> {
    let settings = "max_verdicts_per_minute = 1\nmax_pause = '10s'\ndisk.job_limit = '20M'";
    let mut stage = Stage::plain(machine, settings)?;
    let spec = |name| Spec::new(name, "wait append:30 work-appending");
    let (first, second) = (stage.start(&spec("first"))?, stage.start(&spec("second"))?);
    stage.deadline = Duration::from_secs(75);
    first.go();
    stage.ends(&first, &Outcome::Preempted)?;
    let start = Instant::now();
    second.go();
    stage.while_running(&second, "is paused", || second.is_paused())?;
    stage.while_running(&second, "runs on", || second.rounds() > 20)?;
    let paused_for = start.elapsed().as_secs();
    stage.ends(&second, &Outcome::Preempted)?;
    let judged_after = start.elapsed().as_secs();
    ensure!(
        (10..25).contains(&paused_for) && judged_after >= 55,
        "it was paused for {paused_for} s, and judged after {judged_after} s"
    );
    ensure!(has_event("alarm", "max_verdicts_per_minute is 1")?, "there was no alarm");
    Ok(())
}
