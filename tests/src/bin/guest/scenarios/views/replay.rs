//! `run --record` and `replay`.

use std::fs;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use serde_json::Value;

use super::{HOSTILE_OWNER, json, says};
use crate::machine::{LOGS, Machine, sh};
use crate::scenarios::commands::fails;
use crate::scenarios::runaway::Resource::{Disk, Memory};
use crate::scenarios::runaway::canary_is_caught;
use crate::stage::watchdog::{self, Watchdog, has_event};
use crate::stage::{Setup, Spec, Stage};

const SETTINGS: &str = "disk.per_core = '100M'";
const AS_A_USER: &str = "setpriv --reuid alice --regid alice --clear-groups";

fn stage(machine: &mut Machine) -> Result<Stage<'_>> {
    Stage::new(machine, &Setup { settings: SETTINGS, starts_no_daemon: true, ..Setup::default() })
}

fn record(stage: &mut Stage, file: &str) -> Result<()> {
    stage.watchdog = Some(Watchdog::start_with(&stage.settings, &["--record", file])?);
    stage.until_guarding()
}

fn columns<const N: usize>(rows: &Value, names: [&str; N]) -> Vec<[Value; N]> {
    rows.as_array().into_iter().flatten().map(|row| names.map(|it| row[it].clone())).collect()
}

pub fn a_recording(machine: &mut Machine) -> Result<()> {
    let mut stage = stage(machine)?;
    let (file, other) = (format!("{LOGS}/day.jsonl"), format!("{LOGS}/other.toml"));
    record(&mut stage, &file)?;
    let greedy = stage.start(&Spec::new("greedy", "append:200 work").submit(HOSTILE_OWNER))?;
    Memory.catches(&mut stage, &Memory.runaway(), &[])?;
    canary_is_caught(&mut stage)?;
    // The daemon acts first and writes beside its loop, so a kill in that instant loses the entry.
    let has_both = |file: &str, field: &str| {
        fs::read_to_string(file).is_ok_and(|text| text.matches(field).count() >= 2)
    };
    let journal = format!("{}/events.jsonl", watchdog::STATE);
    stage.until("both verdicts are stored", |_| {
        Ok(has_both(&journal, r#""kind":"verdict""#) && has_both(&file, r#""verdicts""#))
    })?;
    stage.watchdog.take().context("no daemon")?.crash()?;

    record(&mut stage, &file)?;
    let limited = format!("{}\nmemory.job_limit = '2x'\nmode = 'observe'", stage.settings);
    let observed = stage.start(&Spec::new("observed", "hold:300 work"))?;
    fs::write(format!("{LOGS}/config.toml"), limited)?;
    stage.signal_watchdog(Signal::SIGHUP)?;
    stage.ask_until("it is reported", || Ok(watchdog::verdict_on("observed").is_ok()))?;
    let verdicts = watchdog::events("verdict")?;
    ensure!(verdicts.len() == 3, "the verdicts are {verdicts:?}");
    let explained = says("condor-watchdog explain observed", &["it has a bug, request"])?;
    ensure!(explained.starts_with("Job observed would have been held"), "{explained}");
    stage.finishes_untouched(&observed)?;
    stage.finishes(&greedy)?;
    let passed = Value::from(watchdog::events("verdict")?);
    stage.watchdog = None;

    fails(&format!("{AS_A_USER} condor-watchdog replay {file}"), &["Permission denied"])?;
    sh(&format!("chown alice {file}"))?;
    let replay = format!("{AS_A_USER} condor-watchdog replay {file}");
    let same = json(&format!("{replay} --json"))?;
    let fields = ["job", "slot", "resource", "action", "cause", "asked", "requested", "headroom"];
    ensure!(columns(&same["verdicts"], fields) == columns(&passed, fields), "{same} {passed}");
    let is_timely = columns(&same["verdicts"], ["time", "recorded"]).iter().all(|[a, b]| a == b);
    ensure!(is_timely && same["runs"] == 2 && same["only_recorded"][0].is_null(), "{same}");

    fs::write(&other, "action = 'evict'\ndisk.job_limit = '3x'")?;
    let phrases = ["greedy e?]0;x??[2J??ve evict disk job_limit", "never", "not by then here: 1"];
    says(&format!("{replay} --config {other}"), &phrases)?;

    let text = fs::read_to_string(&file)?;
    let cut = text.match_indices("\"verdicts\"").nth(1).context("no second verdict")?.0;
    fs::write(format!("{LOGS}/cut.jsonl"), &text[..cut])?;
    let part = json(&format!("{AS_A_USER} condor-watchdog replay {LOGS}/cut.jsonl --json"))?;
    ensure!(
        part["cut_off"] == true && columns(&part["verdicts"], ["job"]) == [["runaway"]],
        "{part}"
    );
    stage.note(format!("{} steps in {} KiB", same["steps"], text.len() / 1024));
    fails(&format!("condor-watchdog run --record {other}"), &["not a recording"])
}

pub fn up_to_a_full_disk(machine: &mut Machine) -> Result<()> {
    let mut stage = stage(machine)?;
    sh("mkdir -p /run/small; mount -t tmpfs -o size=32k none /run/small")?;
    record(&mut stage, "/run/small/day.jsonl")?;
    canary_is_caught(&mut stage)?;
    Disk.catches(&mut stage, &Disk.runaway(), &[])?;
    stage.ask_until("there is an alarm", || has_event("alarm", "recording has stopped"))?;
    stage.watchdog = None;
    fs::copy("/run/small/day.jsonl", format!("{LOGS}/day.jsonl"))?;
    sh("umount /run/small")?;
    says(&format!("condor-watchdog replay {LOGS}/day.jsonl"), &["cut off", "canary - hold"])
        .map(drop)
}
