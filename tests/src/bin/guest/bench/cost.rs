//! How many instructions the probes and the daemon add to a job's own.

use std::fs;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use watchdog_tests::PROGRESS_VARIABLE;

use super::{Spread, against, daemon_time, guard, print_heading, unguarded};
use crate::machine::{DATA, Machine, sh};
use crate::stage::{Outcome, Spec, Stage};

/// On the execute partition, but no job's.
const OUTSIDE: &str = "/scratch/outside";
/// With and without the probes take turns, as what a write takes drifts with the state of the
/// filesystem and of memory.
pub const TURNS: usize = 3;
const WITHOUT_THE_GATE: usize = 2;

pub struct Work {
    name: &'static str,
    steps: &'static [&'static str],
    /// In percent.
    target: f64,
    target_includes_daemon: bool,
    /// In each turn.
    runs: usize,
}

const fn only(name: &'static str, steps: &'static [&'static str], target: f64) -> Work {
    Work { name, steps, target, target_includes_daemon: false, runs: 3 }
}

pub const WRITES: Work = only("4 KiB buffered writes", &["timed-append-small:128"], 7.0);
const fn works(has_error_injection: bool) -> [Work; 4] {
    [
        only("4 KiB page faults", &["timed-hold-small:256"], 1.0),
        WRITES,
        only(
            "4 KiB cached reads",
            &["append:8", "timed-read-small:512"],
            if has_error_injection { 0.5 } else { 10.0 },
        ),
        Work {
            name: "Unpack, compress, sort",
            steps: &[
                "timed-shell:tar xf /data/texts.tar; cat texts/* | gzip > all.gz; sort texts/* > sorted",
            ],
            target: 0.4,
            target_includes_daemon: true,
            // Its noise is as large as its target.
            runs: 9,
        },
    ]
}

/// In nanoseconds of processor time.
pub struct Run {
    pub own: f64,
    daemon: f64,
}

/// The runs of one work under one setting.
#[derive(Default)]
struct Runs {
    in_a_job: Vec<Run>,
    outside: Vec<Run>,
}

pub fn run(machine: &mut Machine, has_error_injection: bool) -> Result<()> {
    let works = works(has_error_injection);
    let mut stage = unguarded(machine, "")?;
    pack_texts()?;
    let mut measured = works.each_ref().map(|_| <[Runs; 3]>::default());
    let usual = stage.settings.clone();
    let settings = [None, Some(usual.clone()), Some(format!("{usual}gate = false"))];
    for (place, settings) in (0..TURNS).flat_map(|_| settings.iter().enumerate()) {
        stage.watchdog = None;
        if let Some(settings) = settings {
            stage.settings.clone_from(settings);
            guard(&mut stage)?;
        }
        for (work, runs) in works.iter().zip(&mut measured) {
            runs[place].in_a_job.extend(in_a_job(&mut stage, work)?);
            if place != WITHOUT_THE_GATE {
                runs[place].outside.extend(outside(work)?);
            }
        }
    }

    print_heading(&[
        "Work",
        "Noise",
        "Probes",
        "With the daemon",
        "Target",
        "Probes, outside any job",
        "Probes, with `gate = false`",
    ]);
    for (work, [bare, guarded, ungated]) in works.iter().zip(measured) {
        let own = |run: &Run| run.own;
        let probes = added(&bare.in_a_job, &guarded.in_a_job, own);
        let with_daemon = added(&bare.in_a_job, &guarded.in_a_job, |run| run.own + run.daemon);
        let figure = if work.target_includes_daemon { &with_daemon } else { &probes }.median;
        let noise = added(&bare.in_a_job, &bare.in_a_job, own);
        println!(
            "| {} | {:.1}% | {} | {} | {} | {} | {} |",
            work.name,
            noise.most - noise.least,
            probes.show(1, "%"),
            with_daemon.show(1, "%"),
            against(figure, work.target, "%"),
            added(&bare.outside, &guarded.outside, own).show(1, "%"),
            added(&bare.in_a_job, &ungated.in_a_job, own).show(1, "%"),
        );
    }
    Ok(())
}

/// In percent of the median bare run.
pub fn added(bare: &[Run], guarded: &[Run], cost: fn(&Run) -> f64) -> Spread {
    let usual = Spread::of(bare.iter().map(cost)).median;
    Spread::of(guarded.iter().map(|run| 100.0 * (cost(run) / usual - 1.0)))
}

/// The first run warms the caches, and does not count.
fn repeated(work: &Work, mut run: impl FnMut() -> Result<Run>) -> Result<Vec<Run>> {
    run()?;
    (0..work.runs).map(|_| run()).collect()
}

fn spec(work: &Work, first_step: &str) -> Spec {
    let mut spec = Spec::new("measured", first_step).memory(500).disk(300);
    spec.arguments.extend(work.steps.iter().map(|&step| step.into()));
    spec
}

pub fn in_a_job(stage: &mut Stage, work: &Work) -> Result<Vec<Run>> {
    repeated(work, || {
        let job = stage.start(&spec(work, "wait"))?;
        let before = daemon_time(stage)?;
        job.go();
        stage.ends(&job, &Outcome::Completed)?;
        let daemon = (daemon_time(stage)? - before).as_nanos() as f64;
        ensure!(job.pauses() == 0, "the job was paused");
        Ok(Run { own: job.progress.timed_nanoseconds.load(Relaxed) as f64, daemon })
    })
}

fn outside(work: &Work) -> Result<Vec<Run>> {
    repeated(work, || {
        let spec = spec(work, "");
        let progress = spec.new_progress()?;
        fs::create_dir(OUTSIDE)?;
        let mut workload = Command::new("workload");
        workload.args(&spec.arguments).env(PROGRESS_VARIABLE, spec.progress_file());
        ensure!(workload.current_dir(OUTSIDE).status()?.success(), "the workload failed");
        fs::remove_dir_all(OUTSIDE)?;
        Ok(Run { own: progress.timed_nanoseconds.load(Relaxed) as f64, daemon: 0.0 })
    })
}

/// 200 files of about 20 KiB, with lines of eight words out of 2,000.
fn pack_texts() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(6);
    let word = |_| (0..random.usize(2..10)).map(|_| random.lowercase()).collect();
    let words: Vec<String> = (0..2000).map(word).collect();
    fs::create_dir(format!("{DATA}/texts"))?;
    for file in 0..200 {
        let line = |_| [(); 8].map(|()| &*words[random.usize(..words.len())]).join(" ") + "\n";
        fs::write(format!("{DATA}/texts/{file}"), (0..400).map(line).collect::<String>())?;
    }
    sh(&format!("cd {DATA}; tar cf texts.tar texts")).map(drop)
}
