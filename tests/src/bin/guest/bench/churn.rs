//! Whether the daemon keeps up with 100 job starts and exits a second.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::crowd::Crowd;
use super::{against, daemon_time, guard, print_heading, resident_mib, stand_in, unguarded};
use crate::machine::Machine;
use crate::stage::watchdog;

const STARTS_A_SECOND: u32 = 100;
/// Each job lives long enough for the startd to be asked, and for `status` to be asked after that.
const ALIVE: usize = 256;
const STARTS_IN_A_SPAN: u32 = 2000;
const SPANS: u32 = 4;

pub fn run(machine: &mut Machine) -> Result<()> {
    let mut stage = unguarded(machine, "")?;
    stage.settings.clear();
    let mut relay = stand_in::install()?;
    let mut crowd = Crowd::of(ALIVE, stand_in::start_job)?;
    guard(&mut stage)?;
    print_heading(&[
        "Starts",
        "Starts a second",
        "Jobs missed",
        "Startd queries a second",
        "The daemon's share of a core",
        "Target",
        "Resident",
        "Entries in the map of budgets",
    ]);
    let mut known = BTreeSet::new();
    for span in 0..SPANS {
        let (start, time, queries) = (Instant::now(), daemon_time(&stage)?, stand_in::queries()?);
        let missed = churn(&mut crowd, &mut known)?;
        let seconds = start.elapsed().as_secs_f64();
        let share = 100.0 * (daemon_time(&stage)? - time).as_secs_f64() / seconds;
        println!(
            "| {} to {} | {:.0} | {missed} | {:.2} | {share:.1}% | {} | {:.1} MiB | {} |",
            span * STARTS_IN_A_SPAN + 1,
            (span + 1) * STARTS_IN_A_SPAN,
            f64::from(STARTS_IN_A_SPAN) / seconds,
            (stand_in::queries()? - queries) as f64 / seconds,
            against(share, 8.0, "%"),
            resident_mib(&stage)?,
            watchdog::job_lines()?.keys().count(),
        );
    }
    stage.watchdog = None;
    Ok(relay.kill()?)
}

/// Returns how many jobs ended before the daemon knew their request.
fn churn(crowd: &mut Crowd, known: &mut BTreeSet<String>) -> Result<usize> {
    let (start, each) = (Instant::now(), Duration::from_secs(1) / STARTS_A_SECOND);
    let mut missed = 0;
    for turn in 0..STARTS_IN_A_SPAN {
        if turn % STARTS_A_SECOND == 0 {
            let status = watchdog::status()?;
            let jobs = status["jobs"].as_array().into_iter().flatten();
            let jobs = jobs.filter(|job| job["memory"]["requested"].is_u64());
            known.extend(jobs.filter_map(|job| job["job"].as_str().map(str::to_owned)));
        }
        crowd.start_one()?;
        missed += usize::from(!known.contains(&crowd.end_oldest()?));
        thread::sleep((each * (turn + 1)).saturating_sub(start.elapsed()));
    }
    Ok(missed)
}
