//! What the daemon and the probes cost on a node with many quiet jobs.

use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::cost::{self, TURNS, WRITES};
use super::crowd::{Crowd, start_plain};
use super::{Spread, against, daemon_time, guard, print_heading, resident_mib, unguarded};
use crate::machine::Machine;
use crate::stage::{Stage, watchdog};

const CROWDS: [usize; 2] = [256, 2560];
/// The longest of the daemon's usual periods.
const WINDOW: Duration = Duration::from_secs(30);
const WINDOWS: usize = 3;

struct Figures {
    percent_of_a_core: Spread,
    resident_mib: f64,
    added_to_writes: Spread,
}

pub fn run(machine: &mut Machine) -> Result<()> {
    let (few, many) = (measure(machine, CROWDS[0])?, measure(machine, CROWDS[1])?);
    print_heading(&["Measure", "256 quiet jobs", "Target", "2,560 quiet jobs", "Ratio", "Target"]);
    let row = |name, [few, many]: [(String, f64); 2], target, unit| {
        let ratio = many.1 / few.1;
        let (of_few, of_ratio) = (against(few.1, target, unit), against(ratio, 12.0, ""));
        println!("| {name} | {} | {of_few} | {} | {ratio:.1} | {of_ratio} |", few.0, many.0);
    };
    let time = |it: &Figures| (it.percent_of_a_core.show(2, "%"), it.percent_of_a_core.median);
    let memory = |it: &Figures| (format!("{:.1} MiB", it.resident_mib), it.resident_mib);
    row("The daemon's share of a core", [&few, &many].map(time), 0.1, "%");
    row("Its resident memory", [&few, &many].map(memory), 10.0, " MiB");
    let [few, many] = [few, many].map(|it| it.added_to_writes.show(1, "%"));
    println!("| The probes' cost for 4 KiB writes | {few} | | {many} | | |");
    Ok(())
}

fn measure(machine: &mut Machine, jobs: usize) -> Result<Figures> {
    let mut stage = unguarded(machine, "")?;
    let _crowd = Crowd::of(jobs, start_plain)?;
    guard_all(&mut stage, jobs)?;
    thread::sleep(WINDOW);
    let window = |_| {
        let before = daemon_time(&stage)?;
        thread::sleep(WINDOW);
        Ok(100.0 * (daemon_time(&stage)? - before).div_duration_f64(WINDOW))
    };
    let percent_of_a_core = Spread::of((0..WINDOWS).map(window).collect::<Result<Vec<_>>>()?);
    let resident_mib = resident_mib(&stage)?;
    let (mut bare, mut guarded) = (Vec::new(), Vec::new());
    for _ in 0..TURNS {
        if stage.watchdog.is_none() {
            guard_all(&mut stage, jobs)?;
        }
        guarded.extend(cost::in_a_job(&mut stage, &WRITES)?);
        stage.watchdog = None;
        bare.extend(cost::in_a_job(&mut stage, &WRITES)?);
    }
    let added_to_writes = cost::added(&bare, &guarded, |run| run.own);
    Ok(Figures { percent_of_a_core, resident_mib, added_to_writes })
}

fn guard_all(stage: &mut Stage, jobs: usize) -> Result<()> {
    guard(stage)?;
    stage.ask_until("every job is known", || {
        Ok(watchdog::status()?["jobs"].as_array().map(Vec::len) == Some(jobs))
    })
}
