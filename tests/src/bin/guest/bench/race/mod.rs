//! The watchdog and its peers, each against the same runaways in a real pool.

pub mod contenders;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use watchdog_tests::MIB;

use super::print_heading;
use crate::machine::{Machine, sh};
use crate::stage::monitor::{Headroom, Monitor};
use crate::stage::{Job, Kind, Promises, Setup, Spec, Stage, condor};
use contenders::{CONTENDERS, Contender};

/// How long a guard gets to end the offender.
const PATIENCE: Duration = Duration::from_secs(30);
/// For the news of a job's end to reach the access point.
const AFTERMATH: Duration = Duration::from_secs(3);

struct Round {
    name: &'static str,
    offender: &'static str,
    /// What the honest job holds, which is less than it requests.
    neighbour_mib: u64,
}

/// A writer outlives its error, as many do, and so keeps the partition full.
const ROUNDS: [Round; 5] = [
    Round { name: "A memory runaway", offender: "wait hold", neighbour_mib: 200 },
    Round { name: "A disk runaway", offender: "wait attempt-append work", neighbour_mib: 20 },
    Round {
        name: "One huge `fallocate`",
        offender: "wait attempt-fallocate:4096 work",
        neighbour_mib: 20,
    },
    Round {
        name: "An offender smaller than its neighbour",
        offender: "wait hold",
        neighbour_mib: 1000,
    },
    Round {
        name: "A job over its request, on a node with room (it should run on)",
        offender: "wait hold:400 work",
        neighbour_mib: 20,
    },
];

pub fn run(machine: &mut Machine) -> Result<()> {
    machine.prepare_for_volumes()?;
    let mut rows = ROUNDS.map(|_| Vec::new());
    for contender in &CONTENDERS {
        machine.start_pool(contender.pool_settings, None)?;
        sh(contender.start)?;
        // An emulator is slow on memory and code that it has not yet touched.
        play(machine, contender, &ROUNDS[0]).with_context(|| contender.name)?;
        for (round, rows) in ROUNDS.iter().zip(&mut rows) {
            let row = play(machine, contender, round);
            rows.push(row.with_context(|| format!("{}: {}", contender.name, round.name))?);
        }
        sh(contender.stop)?;
    }
    for (round, rows) in ROUNDS.iter().zip(rows) {
        println!("### {}\n", round.name);
        print_heading(&[
            "Guard",
            "Swapped",
            "Least memory",
            "Least space",
            "Honest job",
            "The job that is over",
            "Its owner reads",
        ]);
        println!("{}\n", rows.join("\n"));
    }
    Ok(())
}

fn play(machine: &mut Machine, contender: &Contender, round: &Round) -> Result<String> {
    let pool_settings = contender.pool_settings;
    let setup =
        Setup { kind: Kind::Condor, pool_settings, starts_no_daemon: true, ..Setup::default() };
    let mut stage = Stage::new(machine, &setup)?;
    stage.promises = Promises::NONE;
    let steps = format!("hold:{} work-appending", round.neighbour_mib);
    let honest = stage.submit(&Spec::new("honest", &steps).memory(round.neighbour_mib + 100))?;
    let offender = stage.start(&Spec::new("offender", round.offender))?;
    stage.ready(&honest)?;
    // Each guard gets a moment to learn of the jobs.
    stage.pass(AFTERMATH)?;

    stage.monitor = Monitor::start(stage.machine.filesystem)?;
    let (start, mut honest_swapped) = (Instant::now(), 0);
    offender.go();
    stage.until("the round is over", |stage| {
        honest_swapped = honest_swapped.max(honest.swapped() / MIB);
        Ok(stage.outcome(&offender).is_some() || start.elapsed() > PATIENCE)
    })?;
    let (has_ended, seconds) = (stage.outcome(&offender).is_some(), start.elapsed().as_secs_f64());
    stage.pass(AFTERMATH)?;
    let (fate, told) = match has_ended {
        true => (format!("ended after {seconds:.1} s"), last_word(&offender)?),
        false => ("runs on".into(), String::new()),
    };
    let harm = match (stage.outcome(&honest), honest_swapped, honest.pauses()) {
        (Some(_), ..) => "**ended**".into(),
        (None, 1.., _) => format!("**{honest_swapped} MiB swapped**"),
        (None, 0, 1..) => "**paused**".into(),
        (None, 0, 0) => "unharmed".to_owned(),
    };
    let Headroom { memory, disk, .. } = stage.monitor.lowest();
    let swapped = stage.monitor.pages_swapped()? * procfs::page_size();
    let [swapped, memory, disk] = [swapped, memory, disk].map(|bytes| bytes / MIB);
    let name = contender.name;
    Ok(format!("| {name} | {swapped} MiB | {memory} MiB | {disk} MiB | {harm} | {fate} | {told} |"))
}

/// The first sentence of the hold reason, or else of what the event log says of the job's end.
fn last_word(job: &Job) -> Result<String> {
    let reason = sh(&format!("condor_q {} -af 'HoldReason ?: \"\"'", job.id))?;
    let event = condor::last_change(job).unwrap_or_default();
    let line = if reason.is_empty() { event.lines().nth(1).unwrap_or_default() } else { &reason };
    let message = line.split_once("@node: ").map_or(line, |(_, message)| message);
    Ok(message.split_once(". ").map_or(message, |(first, _)| first).trim().into())
}
