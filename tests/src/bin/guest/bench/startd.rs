//! What the watchdog costs a real startd that has 256 slots.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Result;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use super::{guard, print_heading};
use crate::machine::{AS_ENABLED, DROP_IN, LOGS, Machine, sh};
use crate::stage::{Kind, Setup, Stage, as_owner};

/// All but the slots puts HTCondor's own defaults back.
const POOL: &str = "\
NUM_CPUS = 256
MEMORY = 65536
use FEATURE : StaticSlots
ENABLE_URL_TRANSFERS = true
UPDATE_INTERVAL = 300
STARTER_UPDATE_INTERVAL = 300
NEGOTIATOR_INTERVAL = 60";
const LONG_JOBS: u32 = 16;
const SPAN: Duration = Duration::from_mins(1);

pub fn run(machine: &mut Machine) -> Result<()> {
    let setup = Setup {
        kind: Kind::Condor,
        pool_settings: POOL,
        drop_in: Some(""),
        starts_no_daemon: true,
        ..Setup::default()
    };
    let mut stage = Stage::new(machine, &setup)?;
    submit(9999, &format!("queue {LONG_JOBS}"))?;
    sh(&format!("until [ $(pgrep -c -U alice -x sleep) = {LONG_JOBS} ]; do sleep 2; done"))?;
    print_heading(&[
        "",
        "Silent after a reconfig",
        "The startd's share of a core, with no job starting",
        "With a job starting every 5 s",
    ]);
    println!("| Without the watchdog | {} | {} |", silence_after_a_reconfig()?, shares()?);
    sh(&format!("condor-watchdog condor-config {AS_ENABLED} > {DROP_IN}"))?;
    let silence = silence_after_a_reconfig()?;
    guard(&mut stage)?;
    println!("| With it | {silence} | {} |", shares()?);
    let start = Instant::now();
    sh("condor_starter -classad")?;
    println!(
        "\nBy itself, `condor_starter -classad` takes {:.1} s.",
        start.elapsed().as_secs_f64()
    );
    Ok(())
}

/// Returns the cluster.
fn submit(seconds: u32, queue: &str) -> Result<String> {
    let description = format!(
        "executable = /bin/sleep\narguments = {seconds}\ninitialdir = {LOGS}\n\
         should_transfer_files = no\nrequest_memory = 1\nrequest_disk = 1\n{queue}\n"
    );
    fs::write(format!("{LOGS}/sleep.submit"), description)?;
    let range = as_owner(&format!("condor_submit -terse {LOGS}/sleep.submit"))?;
    Ok(range.split('.').next().unwrap_or_default().into())
}

/// The longest wait for an answer in the next half minute.
fn silence_after_a_reconfig() -> Result<String> {
    sh("condor_reconfig -startd")?;
    let (start, mut longest) = (Instant::now(), Duration::ZERO);
    while start.elapsed() < SPAN / 2 {
        let asked = Instant::now();
        sh("until condor_config_val -startd START; do :; done")?;
        longest = longest.max(asked.elapsed());
        thread::sleep(Duration::from_millis(500));
    }
    Ok(format!("{:.1} s", longest.as_secs_f64()))
}

fn shares() -> Result<String> {
    let at_rest = share()?;
    let cluster = submit(5, "max_materialize = 1\nqueue 1000")?;
    sh("until pgrep -U alice -f 'sleep 5$'; do sleep 1; done")?;
    let with_starts = share()?;
    sh(&format!("condor_rm {cluster}"))?;
    Ok(format!("{at_rest:.1}% | {with_starts:.1}%"))
}

fn share() -> Result<f64> {
    let clock = clock_getcpuclockid(Pid::from_raw(sh("pgrep -o -x condor_startd")?.parse()?))?;
    let before = clock.now()?;
    thread::sleep(SPAN);
    Ok(100.0 * Duration::from(clock.now()? - before).div_duration_f64(SPAN))
}
