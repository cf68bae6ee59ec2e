//! Whether the daemon keeps up with 100 job starts and exits a second.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::crowd::Crowd;
use super::{daemon_time, guard, print_heading, resident_mib, unguarded};
use crate::machine::Machine;
use crate::stage::{Stage, watchdog};

const STARTS_A_SECOND: u32 = 100;
/// Each job lives for two seconds, so that a look every second finds it known at least once.
const ALIVE: usize = 200;
const STARTS_IN_A_HALF: u32 = 3000;

pub fn run(machine: &mut Machine) -> Result<()> {
    let mut stage = unguarded(machine, "")?;
    let mut crowd = Crowd::of(ALIVE)?;
    guard(&mut stage)?;
    print_heading(&[
        "Starts",
        "Starts a second",
        "Jobs missed",
        "The daemon's share of a core",
        "Resident",
        "Entries in the map of budgets",
    ]);
    let mut known = BTreeSet::new();
    for half in 0..2 {
        let (start, before) = (Instant::now(), daemon_time(&stage)?);
        let missed = churn(&mut stage, &mut crowd, &mut known)?;
        println!(
            "| {} to {} | {:.0} | {missed} | {:.1}% | {:.1} MiB | {} for {ALIVE} jobs |",
            half * STARTS_IN_A_HALF + 1,
            (half + 1) * STARTS_IN_A_HALF,
            f64::from(STARTS_IN_A_HALF) / start.elapsed().as_secs_f64(),
            100.0 * (daemon_time(&stage)? - before).div_duration_f64(start.elapsed()),
            resident_mib(&stage)?,
            watchdog::job_lines()?.keys().count(),
        );
    }
    stage.watchdog = None;
    Ok(())
}

/// Returns how many jobs ended before the daemon knew their request.
fn churn(stage: &mut Stage, crowd: &mut Crowd, known: &mut BTreeSet<String>) -> Result<usize> {
    let (start, each) = (Instant::now(), Duration::from_secs(1) / STARTS_A_SECOND);
    let mut missed = 0;
    for turn in 0..STARTS_IN_A_HALF {
        if turn % STARTS_A_SECOND == 0 {
            let status = watchdog::status()?;
            let jobs = status["jobs"].as_array().into_iter().flatten();
            let jobs = jobs.filter(|job| job["memory"]["requested"].is_u64());
            known.extend(jobs.filter_map(|job| job["job"].as_str().map(str::to_owned)));
        }
        crowd.start_one()?;
        missed += usize::from(!known.contains(&crowd.end_oldest()?));
        thread::sleep((each * turn).saturating_sub(start.elapsed()));
    }
    stage.pass(each).map(|()| missed)
}
