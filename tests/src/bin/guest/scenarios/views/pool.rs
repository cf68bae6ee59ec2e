//! `pool`, on a collector that has this node's real ad and 1,999 made-up ones.

use std::fs;
use std::time::{Instant, UNIX_EPOCH};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::says;
use crate::machine::{LOGS, Machine, sh};
use crate::scenarios::commands::fails;
use crate::scenarios::runaway::Resource::Disk;
use crate::stage::{Spec, Stage, as_owner};

/// Of every ten, five guard, and one each is closed, observes, is down, hung or has no watchdog.
fn made_up_ad(number: u64, now: u64) -> String {
    let with = |health: &str, is_closed: bool, heartbeat: u64| {
        format!(
            "WatchdogHealth = \"{health}\"\nWatchdogPressure = {is_closed}\n\
             WatchdogHeartbeat = {heartbeat}\nWatchdogVerdicts = 0\n\
             WatchdogMemoryHeadroom = 9000\nWatchdogMemoryReserve = 256\n"
        )
    };
    // Sending them all may take longer than a heartbeat lasts.
    let fresh = now + 600;
    let watchdog = match number % 10 {
        1 => with("guarding", true, fresh),
        2 => with("observing", false, fresh),
        3 => with("down", false, fresh),
        4 => with("guarding", true, now - 300),
        5 => "WatchdogHealth = 7\nWatchdogVerdicts = 1\nWatchdogLastVerdict = [Time = 1; Action = \"hold\"; \
              Enforced = true; Job = \"\x1b[2J\x07\"; Resource = \"disk\"]\n".into(),
        _ => with("guarding", false, fresh),
    };
    format!(
        "MyType = \"Machine\"\nName = \"slot1@wn{number}\"\nMachine = \"wn{number}\"\nSlotID = 1\n\
         MyAddress = \"<127.0.0.1:9>\"\nState = \"Owner\"\nRequirements = false\n{watchdog}\n"
    )
}

fn own_row() -> Result<Value> {
    let pool = super::json("condor-watchdog pool --json")?;
    let mut nodes = pool["nodes"].as_array().into_iter().flatten();
    Ok(nodes.find(|it| it["node"] == "node").cloned().unwrap_or_default())
}

pub fn of_2000_nodes(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let job = stage.submit(&Spec::new("runaway", "fallocate:100000"))?;
    Disk.is_held(&mut stage, &job, &[])?;
    stage.ask_until("the collector has the verdict", || Ok(own_row()?["verdicts"] == 1))?;
    stage.watchdog = None;
    stage.ask_until("the node is silent", || Ok(own_row()?["silence"] == "daemon_down"))?;
    stage.start_watchdog()?;
    stage.ask_until("the node guards again", || Ok(own_row()?["state"] == "guarding"))?;
    stage.ask_until("its partition follows", || Ok(own_row()?["disk"].is_object()))?;
    let (row, free) = (own_row()?, stage.headroom()?.disk);
    ensure!(row["disk"]["headroom"].as_u64().unwrap_or(0).abs_diff(free) < free / 50, "{row}");
    ensure!(row["verdicts"] == 1 && row["last_verdict"]["job"] == job.id, "{row}");

    let now = UNIX_EPOCH.elapsed()?.as_secs();
    fs::write(format!("{LOGS}/ads"), (1..2000).map(|it| made_up_ad(it, now)).collect::<String>())?;
    let outcome = shows_them_all(&mut stage, &job.id);
    drop(stage);
    machine.stop_pool().and(outcome)
}

fn shows_them_all(stage: &mut Stage, job: &str) -> Result<()> {
    sh(&format!("condor_advertise -tcp -multiple UPDATE_STARTD_AD {LOGS}/ads"))?;
    stage.ask_until("the collector has them all", || {
        Ok(sh("condor_status -af Machine | sort -u | wc -l")? == "2000")
    })?;
    let start = Instant::now();
    let pool: Value = serde_json::from_str(&as_owner("condor-watchdog pool --json")?)?;
    stage.note(format!("read in {:.1} s", start.elapsed().as_secs_f64()));
    let counts = json!({
        "guarding": 1200, "observing": 200, "disarmed": 0, "degraded": 0, "silent": 600,
        "under_pressure": 200,
    });
    ensure!(pool["counts"] == counts, "{}", pool["counts"]);
    let verdict = format!("ago: hold {job} of alice@");
    let phrases = [
        "LAST VERDICT wn1 guarding, under pressure 8.8 GiB - 0",
        "wn4 silent: daemon down",
        "wn5 silent: no watchdog",
        "hold ?[2J? for disk",
        "Nodes: 2000 (1200 guarding, 200 observing, 600 silent, 200 under pressure)",
        &verdict,
    ];
    says("condor-watchdog pool --pool 127.0.0.1", &phrases)?;
    sh("pkill -KILL '^condor_(master|collecto|shared_p)'")?;
    fails("condor-watchdog pool", &["the collector does not answer"])
}
