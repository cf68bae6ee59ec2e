//! How soon a real pool gets through a queue of padded jobs, with and without lending.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use watchdog_tests::PROGRESS_VARIABLE;

use super::print_heading;
use crate::machine::{LOGS, Machine, sh};
use crate::stage::{Kind, Setup, Spec, Stage, as_owner};

const CORES: u64 = 40;
const REAL_MIB: u64 = 3072;
const RESERVE_MIB: u64 = 256;
const REQUEST_MIB: u64 = 256;
const JOBS: u64 = 240;
/// This one grows without end.
const RUNAWAY: u64 = 100;
const TARGET: f64 = 1.8;

struct Run {
    took: Duration,
    /// Between the start of the 48th job and that of the last, when the queue is empty.
    jobs_at_once: f64,
    evicted: usize,
    evicted_though_guaranteed: usize,
    held: Vec<u64>,
    pages_swapped: u64,
    oom_kills: u64,
}

pub fn run(machine: &mut Machine) -> Result<()> {
    // The last two put HTCondor's own defaults back.
    let node = format!(
        "NUM_CPUS = {CORES}\nRESERVED_MEMORY = $(DETECTED_MEMORY) - {REAL_MIB}\n\
         NEGOTIATOR_INTERVAL = 60\nNEGOTIATOR_CYCLE_DELAY = 20"
    );
    let unguarded = Setup {
        kind: Kind::Condor,
        pool_settings: &node,
        drop_in: Some(""),
        starts_no_daemon: true,
        ..Setup::default()
    };
    let stock = work_off_the_queue(Stage::new(machine, &unguarded)?)?;
    let forecast = forecast()?;
    let mut with = |overcommit: &str| {
        let settings = format!("memory.overcommit = {overcommit}");
        work_off_the_queue(Stage::as_enabled_with(machine, &node, &settings)?)
    };
    let (auto, twice) = (with("'auto'")?, with("2")?);

    print_heading(&[
        "",
        "Time",
        "Against stock",
        "Jobs at once",
        "Forecast",
        "Evicted (guaranteed)",
        "Held",
        "Pages swapped",
        "OOM kills",
        "Target",
    ]);
    let speed = |run: &Run| stock.took.div_duration_f64(run.took);
    let harms = auto.evicted_though_guaranteed as u64 + auto.pages_swapped + auto.oom_kills;
    let outcome = if speed(&auto) >= TARGET && harms == 0 { "met" } else { "**missed**" };
    let target = format!("{TARGET} times as fast, with no harm: {outcome}");
    for (name, run, forecast, target) in [
        ("Stock HTCondor", &stock, &forecast["stock"], ""),
        ("`overcommit = 2`", &twice, &Value::Null, ""),
        ("`overcommit = \"auto\"`", &auto, &forecast["borrowing"], &target),
    ] {
        let Run { jobs_at_once, evicted, evicted_though_guaranteed, pages_swapped, .. } = run;
        let forecast = forecast["jobs_at_once"].as_f64().map(|it| format!("{it:.1}"));
        println!(
            "| {name} | {} s | {:.2} | {jobs_at_once:.1} | {} | {evicted} ({evicted_though_guaranteed}) \
             | {} | {pages_swapped} | {} | {target} |",
            run.took.as_secs(),
            speed(run),
            forecast.unwrap_or_default(),
            if run.held == [RUNAWAY] {
                "the runaway".into()
            } else {
                format!("**{:?}**", run.held)
            },
            run.oom_kills
        );
    }
    Ok(())
}

/// Most use a third of their request, and one in sixteen all of it. Each takes 2 to 3 minutes.
fn steps_of(job: u64) -> String {
    let rest = 45 + job * 37 % 50;
    match job {
        RUNAWAY => "slowly:1:85:hold-small hold-small".into(),
        _ if job % 16 == 7 => format!("slowly:3:250:hold-small rest:{rest}"),
        _ => format!("slowly:1:85:hold-small rest:{rest}"),
    }
}

fn work_off_the_queue(stage: Stage) -> Result<Run> {
    let shared = Spec::new("queue", "");
    shared.new_progress()?;
    let description = format!(
        "executable = /usr/local/bin/workload
         transfer_executable = false
         environment = {PROGRESS_VARIABLE}={}
         log = {LOGS}/queue.log
         initialdir = {LOGS}
         should_transfer_files = no
         request_memory = {REQUEST_MIB}
         request_disk = 1M
         queue arguments from (\n{}\n)\n",
        shared.progress_file().display(),
        Vec::from_iter((0..JOBS).map(steps_of)).join("\n")
    );
    fs::write(format!("{LOGS}/queue.submit"), description)?;
    let start = Instant::now();
    as_owner(&format!("condor_submit {LOGS}/queue.submit"))?;
    let (mut log, mut at_once) = (Log::default(), Vec::new());
    while log.completed + log.held.len() < JOBS as usize {
        ensure!(start.elapsed() < Duration::from_hours(2), "the queue is stuck");
        thread::sleep(Duration::from_secs(2));
        log = Log::read()?;
        if (48..JOBS as usize).contains(&log.started.len()) {
            at_once.push(log.running.len());
        }
    }
    Ok(Run {
        took: start.elapsed(),
        jobs_at_once: at_once.iter().sum::<usize>() as f64 / at_once.len() as f64,
        evicted: log.evicted.len(),
        evicted_though_guaranteed: log.evicted.iter().filter(|(_, was)| *was).count(),
        held: log.held,
        pages_swapped: stage.monitor.pages_swapped()?,
        oom_kills: stage.monitor.oom_kills()?,
    })
}

/// What the queue's event log says so far. It owes nothing to the watchdog's own records.
#[derive(Default)]
struct Log {
    started: BTreeSet<u64>,
    /// In the order of their starts.
    running: Vec<u64>,
    /// Each with whether it fitted into real memory beside the older ones.
    evicted: Vec<(u64, bool)>,
    held: Vec<u64>,
    completed: usize,
}

impl Log {
    fn read() -> Result<Self> {
        let mut log = Self::default();
        for event in fs::read_to_string(format!("{LOGS}/queue.log"))?.split_terminator("...\n") {
            // Such as `001 (007.042.000)`.
            let Some(job) = event.split('.').nth(1).and_then(|it| it.parse().ok()) else {
                continue;
            };
            let place = log.running.iter().position(|running| *running == job);
            let fits = place.is_some_and(|place| (place as u64) < REAL_MIB / REQUEST_MIB);
            match &event[..3] {
                "001" => {
                    log.started.insert(job);
                    log.running.push(job);
                    continue;
                }
                "004" if job != RUNAWAY => log.evicted.push((job, fits)),
                "005" => log.completed += 1,
                "012" => log.held.push(job),
                _ => continue,
            }
            log.running.retain(|running| *running != job);
        }
        Ok(log)
    }
}

/// From the history that the stock pool has left.
fn forecast() -> Result<Value> {
    let answer = sh(&format!(
        "echo \"memory.reserve = '{RESERVE_MIB}M'\" > /run/reserve.toml
         condor-watchdog capacity --config /run/reserve.toml --cores {CORES} --memory {}M --json",
        REAL_MIB + RESERVE_MIB
    ))?;
    serde_json::from_str(&answer).context("reading the forecast")
}
