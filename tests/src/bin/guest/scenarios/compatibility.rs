//! What a site has kept from the released build still works, and all that its scripts read is
//! still there. The part that needs no daemon is in `watchdog/tests`, beside the fixtures.
//!
//! The released lists have one fact a line, such as `status.jobs[].memory.used: number`. When a scenario
//! misses one, `interface.txt` among its logs has all that it saw.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use serde_json::Value;
use watchdog_tests::MIB;

use super::Scenario;
use super::health::{ADDRESS, scrape};
use super::pausing::{BALLAST, waits_at_the_gate};
use super::runaway::Resource::{Disk, Memory};
use crate::harm::Harm::PartitionFull;
use crate::harm::NO_HARM;
use crate::machine::{DROP_IN, LOGS, Machine, NO_MEMORY_LIMIT, sh};
use crate::stage::watchdog::{self, STATE};
use crate::stage::{DISK_RESERVE, Kind, Setup, Spec, Stage};

const JOURNAL: &str = include_str!("../../../../../watchdog/tests/released/journal.jsonl");
const SAVED_DROP_IN: &str = include_str!("../../../../../watchdog/tests/released/drop-in.conf");
const DAEMON_INTERFACE: &str =
    include_str!("../../../../../watchdog/tests/released/daemon-interface.txt");
const HTCONDOR_INTERFACE: &str =
    include_str!("../../../../../watchdog/tests/released/htcondor-interface.txt");

/// Fields and labels whose values are keywords, which scripts compare with.
const KEYWORDS: [&str; 11] = [
    "Action",
    "Resource",
    "WatchdogHealth",
    "action",
    "cause",
    "enforced",
    "limited_by",
    "mode",
    "resource",
    "standing",
    "state",
];

pub const PLAIN: &[Scenario] =
    &[("compatible_journal_fields_and_metrics", NO_HARM, journal_fields_and_metrics)];

pub const WITH_HTCONDOR: &[Scenario] =
    &[("compatible_drop_in_and_attributes", &[PartitionFull], drop_in_and_attributes)];

/// What a script could rely on, one fact a line, so that an addition only adds lines.
#[derive(Default)]
struct Interface(BTreeSet<String>);

impl Interface {
    /// Adds the path of each field, and its type or keyword.
    fn add_json(&mut self, path: &str, value: &Value) {
        let is_keyword = KEYWORDS.iter().any(|keyword| path.ends_with(&format!(".{keyword}")));
        let kind = match value {
            Value::Object(fields) => {
                for (name, field) in fields {
                    self.add_json(&format!("{path}.{name}"), field);
                }
                return;
            }
            Value::Array(items) => {
                for item in items {
                    self.add_json(&format!("{path}[]"), item);
                }
                None
            }
            Value::Null => None,
            Value::Bool(_) => Some("boolean".into()),
            Value::Number(_) => Some("number".into()),
            Value::String(_) if is_keyword => Some(value.to_string()),
            Value::String(_) => Some("string".into()),
        };
        self.0.insert(path.into());
        self.0.extend(kind.map(|kind| format!("{path}: {kind}")));
    }

    fn add_command(&mut self, command: &str, argument: &str) -> Result<()> {
        for answer in json_lines(&sh(&format!("condor-watchdog {command} {argument} --json"))?)? {
            self.add_json(command, &answer);
        }
        Ok(())
    }

    /// Adds each metric's type, its series and their labels.
    fn add_metrics(&mut self, page: &str) {
        for line in page.lines().filter(|line| !line.starts_with("# HELP")) {
            if let Some(declaration) = line.strip_prefix("# TYPE ") {
                self.0.insert(format!("metric {}", declaration.replace(' ', ": ")));
                continue;
            }
            let mut parts = line.split(['{', ',', '}', ' ']);
            let name = parts.next().unwrap_or_default();
            self.0.insert(format!("metric {name}"));
            for (label, value) in parts.filter_map(|part| part.split_once('=')) {
                self.0.insert(if KEYWORDS.contains(&label) {
                    format!("metric {name}{{{label}={value}}}")
                } else {
                    format!("metric {name}{{{label}}}")
                });
            }
        }
    }

    fn add_machine_ad(&mut self) -> Result<()> {
        let ads = sh("condor_status -constraint PartitionableSlot -json")?;
        let ads: Value = serde_json::from_str(&ads)?;
        for (name, value) in ads[0].as_object().context("the collector has no ad")? {
            if name.starts_with("Watchdog") {
                self.add_json(&format!("ad.{name}"), value);
            }
        }
        Ok(())
    }

    fn lacks<'a>(&self, released: &'a str) -> Vec<&'a str> {
        released.lines().filter(|fact| !self.0.contains(*fact)).collect()
    }

    fn has_all_of(&self, released: &str) -> Result<()> {
        let lines: String = self.0.iter().map(|fact| format!("{fact}\n")).collect();
        fs::write(format!("{LOGS}/interface.txt"), lines)?;
        ensure!(!released.is_empty(), "the released build's list is empty");
        let gone = self.lacks(released);
        ensure!(gone.is_empty(), "the released build had: {}", gone.join("; "));
        Ok(())
    }
}

fn json_lines(text: &str) -> Result<Vec<Value>> {
    Ok(text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

/// Checks that `events` begins with the whole of the released journal, and returns the rest.
fn events_after_the_released_ones() -> Result<Vec<Value>> {
    let mut shown = json_lines(&sh("condor-watchdog events --json")?)?.into_iter();
    for saved in json_lines(JOURNAL)? {
        let entry = shown.next().with_context(|| format!("`events` ends before {saved}"))?;
        let fields = saved.as_object().context("an entry is no object")?;
        let is_whole = fields.iter().all(|(name, value)| entry[name] == *value);
        ensure!(is_whole, "{saved} is shown as {entry}");
    }
    Ok(shown.collect())
}

fn journal_fields_and_metrics(machine: &mut Machine) -> Result<()> {
    let settings =
        &format!("memory.job_limit = '2x'\ndisk.per_core = '1M'\nmetrics.listen = '{ADDRESS}'");
    let mut stage =
        Stage::new(machine, &Setup { settings, starts_no_daemon: true, ..Setup::default() })?;
    fs::create_dir_all(STATE)?;
    fs::write(format!("{STATE}/events.jsonl"), JOURNAL)?;
    ensure!(events_after_the_released_ones()?.is_empty(), "`events` shows more than was saved");
    stage.start_watchdog()?;
    let mut interface = Interface::default();
    provoke_each_kind_of_event(&mut stage, &mut interface)?;

    let new_events = events_after_the_released_ones()?;
    let last_saved = json_lines(JOURNAL)?.last().and_then(|entry| entry["sequence"].as_u64());
    let first_new = new_events.first().and_then(|entry| entry["sequence"].as_u64());
    ensure!(
        first_new == last_saved.map(|last| last + 1),
        "the journal goes from {last_saved:?} to {first_new:?}"
    );
    for event in &new_events {
        let kind = event["kind"].as_str().context("an event has no kind")?;
        interface.add_json(&format!("events({kind})"), event);
    }
    stage.watchdog = None;
    let saved = events_after_the_released_ones()?;
    ensure!(saved.starts_with(&new_events), "the new events were not all saved: {saved:?}");
    interface.has_all_of(DAEMON_INTERFACE)
}

/// The released journal has each kind already, so this looks only at what follows it.
fn until_event(stage: &mut Stage, kind: &str) -> Result<()> {
    stage.ask_until(&format!("there is a new {kind}"), || {
        Ok(events_after_the_released_ones()?.iter().any(|event| event["kind"] == kind))
    })
}

fn provoke_each_kind_of_event(stage: &mut Stage, interface: &mut Interface) -> Result<()> {
    // Only then does a pause show the state `frozen`.
    super::slowing::take_the_cpu_controller_away()?;
    let paused = waits_at_the_gate(stage)?;
    interface.add_command("status", "")?;
    fs::remove_file(BALLAST)?;
    stage.finishes(&paused)?;

    let job_of_alice = |name, steps: &str| Spec::new(name, steps).submit("owner = 'alice@node'");
    let hungry = stage.start(&job_of_alice("hungry", "wait hold:300 work"))?;
    hungry.go();
    Memory.is_held(stage, &hungry, &[])?;
    interface.add_command("explain", &hungry.id)?;

    // The leak has 50 s to go, which is long enough for a warning.
    let head_start = (stage.headroom()?.disk - DISK_RESERVE) / MIB - 150;
    let steps = format!("fallocate:{head_start} wait slowly:3:4096:append");
    let leak = stage.start(&job_of_alice("leak", &steps))?;
    leak.go();
    until_event(stage, "warning")?;
    interface.add_command("status", "")?;
    interface.add_command("explain", &leak.id)?;
    interface.add_metrics(&scrape()?);
    Disk.is_held(stage, &leak, &[])?;
    interface.add_command("explain", &leak.id)?;
    until_event(stage, "recovery")?;

    fs::write(format!("{LOGS}/config.toml"), "no_such_key = 1")?;
    stage.signal_watchdog(Signal::SIGHUP)?;
    until_event(stage, "alarm")?;
    sh("condor-watchdog disarm")?;
    // A disarmed daemon is not guarding, so `status` fails, but it still answers.
    interface.add_json("status", &watchdog::status()?);
    sh("condor-watchdog arm").map(drop)
}

fn drop_in_and_attributes(machine: &mut Machine) -> Result<()> {
    // The drop-in names the program where the packages put it.
    sh("ln -sf /mnt/condor-watchdog /usr/bin/condor-watchdog")?;
    let setup = Setup {
        kind: Kind::Condor,
        pool_settings: NO_MEMORY_LIMIT,
        drop_in: Some(SAVED_DROP_IN),
        ..Setup::default()
    };
    let mut stage = Stage::new(machine, &setup)?;
    ensure!(fs::read_to_string(DROP_IN)? == SAVED_DROP_IN, "the pool has another drop-in");
    let honest = stage.submit(&Disk.honest())?;
    let runaway = stage.start(&Spec::new("runaway", "wait fallocate:2048"))?;
    stage.ready(&honest)?;
    runaway.go();
    // This proves the attributes of a verdict, which are in a slot's ad only for a moment.
    Disk.is_held(&mut stage, &runaway, &["asked for 2.0 GiB more at once"])?;

    let mut interface = Interface::default();
    interface.add_command("explain", &runaway.id)?;
    // The verdict and some of the figures take a while to reach the collector.
    stage.deadline = Duration::from_secs(90);
    let waited = stage.ask_until("each field and attribute has been seen", || {
        interface.add_command("pool", "")?;
        interface.add_command("advise", "")?;
        interface.add_machine_ad()?;
        Ok(interface.lacks(HTCONDOR_INTERFACE).is_empty())
    });
    let compared = interface.has_all_of(HTCONDOR_INTERFACE);
    if let (Err(cause), Err(gone)) = (&waited, &compared) {
        bail!("{cause:#}; {gone}");
    }
    waited.and(compared)?;
    stage.finishes_untouched(&honest)
}
