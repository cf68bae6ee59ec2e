//! What the daemon costs beside many jobs that all keep allocating and writing.

use std::f64::consts::TAU;
use std::fs::{self, File};
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::fcntl::{FallocateFlags, fallocate};
use watchdog_tests::{BUSY_FILES, BUSY_WRITE, MIB, PROGRESS_VARIABLE, Progress};

use super::crowd::Crowd;
use super::{Spread, against, daemon_time, guard, print_heading, resident_mib};
use crate::machine::{EXECUTE, Machine};
use crate::stage::{DISK_RESERVE, MEMORY_RESERVE, PARENT, Setup, Spec, Stage, monitor, watchdog};

const JOBS: usize = 256;
/// The longest of the daemon's usual periods.
const WINDOW: Duration = Duration::from_secs(30);
const WINDOWS: usize = 3;
/// A headroom that hovers swings this share of the reserve above and below it, once in a window.
const SWING: f64 = 0.15;
const BALLASTS: [&str; 2] = ["/dev/shm/ballast", "/scratch/ballast"];

struct BusyNode<'a> {
    /// It goes first, as the stage would have to end each job by itself.
    _crowd: Crowd,
    stage: Stage<'a>,
    /// All the jobs share it.
    progress: &'static Progress,
}

pub fn run(machine: &mut Machine) -> Result<()> {
    print_heading(&["Measure", "Figure", "Target"]);
    let row = |name, figure: String, target| println!("| {name} | {figure} | {target} |");

    let mut node = BusyNode::with(machine, 1)?;
    let few = node.percent_of_a_core(|_| Ok(()))?;
    row(
        "256 busy jobs: the daemon's share of a core",
        few.show(2, "%"),
        against(few.median, 1.0, "%"),
    );
    let resident = resident_mib(&node.stage)?;
    row("Its resident memory", format!("{resident:.1} MiB"), against(resident, 12.0, " MiB"));
    let leak = node.seconds_to_name_a_leak()?;
    row("From a leak's start to the warning", format!("{leak:.0} s"), against(leak, 60.0, " s"));
    let hovering = node.while_it_hovers()?;
    row(
        "Its share while memory and disk hover at their reserves",
        hovering.show(2, "%"),
        against(hovering.median, 10.0, "%"),
    );
    let pauses = monitor::paused_cgroups()?.len() + node.stage.monitor.stop_signals()?.len();
    row("Pauses, in all that time", pauses.to_string(), against(pauses as f64, 0.0, ""));
    drop(node);

    let mut node = BusyNode::with(machine, 10)?;
    let many = node.percent_of_a_core(|_| Ok(()))?;
    for (name, figure, ratio) in [
        (
            "2,560 jobs, each a tenth as busy: its share",
            many.show(2, "%"),
            many.median / few.median,
        ),
        (
            "Its resident memory",
            format!("{:.1} MiB", resident_mib(&node.stage)?),
            resident_mib(&node.stage)? / resident,
        ),
    ] {
        row(name, format!("{figure}, or {ratio:.1} times as much"), against(ratio, 12.0, " times"));
    }
    Ok(())
}

impl<'a> BusyNode<'a> {
    /// It has `times` as many jobs, each of which works that much more seldom.
    fn with(machine: &'a mut Machine, times: usize) -> Result<Self> {
        let jobs = JOBS * times;
        let mkfs_options = &format!("-N {}", 3 * jobs as u64 * BUSY_FILES);
        let setup = Setup { mkfs_options, starts_no_daemon: true, ..Setup::default() };
        let mut stage = Stage::new(machine, &setup)?;
        guard(&mut stage)?;
        let spec = Spec::new("busy", "");
        let (progress, progress_file) = (spec.new_progress()?, spec.progress_file());
        let crowd = Crowd::of(jobs, move |job| {
            let scratch = format!("{EXECUTE}/{job}");
            fs::write(format!("{scratch}.toml"), "request_memory = '128M'\nrequest_disk = '50M'")?;
            let mut workload = Command::new("workload");
            workload.args(["wait-long", &format!("prepare-busy:{scratch}")]);
            workload.args(["wait-long", &format!("busy:{times}")]);
            let process = workload.env(PROGRESS_VARIABLE, &progress_file).spawn()?;
            Ok((process, format!("{PARENT}/{job}"), scratch))
        })?;
        for (what, waits) in [("has started", jobs as u64), ("has its files", 2 * jobs as u64)] {
            let have_all_come = |_: &Stage| Ok(progress.waits_reached.load(Relaxed) == waits);
            stage.until(&format!("every job {what}"), have_all_come)?;
            progress.waits_allowed.store(waits, Relaxed);
        }
        stage.pass(WINDOW)?;
        Ok(Self { _crowd: crowd, stage, progress })
    }

    /// `meanwhile` is called each second.
    fn percent_of_a_core(
        &mut self,
        mut meanwhile: impl FnMut(&Stage) -> Result<()>,
    ) -> Result<Spread> {
        let mut shares = Vec::new();
        for _ in 0..WINDOWS {
            let (start, time) = (Instant::now(), daemon_time(&self.stage)?);
            let (rounds, counted) = (self.progress.rounds.load(Relaxed), watchdog::job_counts()?);
            while start.elapsed() < WINDOW {
                meanwhile(&self.stage)?;
                self.stage.pass(Duration::from_secs(1))?;
            }
            shares
                .push(100.0 * (daemon_time(&self.stage)? - time).div_duration_f64(start.elapsed()));

            let due = JOBS as f64 * start.elapsed().as_secs_f64();
            let now = watchdog::job_counts()?;
            for (what, done) in [
                ("rounds", self.progress.rounds.load(Relaxed) - rounds),
                ("charges", (now.charged - counted.charged) / (MIB + BUSY_WRITE)),
                ("writes", (now.written - counted.written) / BUSY_WRITE),
            ] {
                ensure!(done as f64 > 0.97 * due, "the jobs' {what} come to {done} of {due:.0}");
            }
        }
        Ok(Spread::of(shares))
    }

    fn seconds_to_name_a_leak(&mut self) -> Result<f64> {
        let leak = self
            .stage
            .start(&Spec::new("leak", "wait slowly:16:2000:hold-small work").memory(32))?;
        let (start, journal) = (Instant::now(), format!("{}/events.jsonl", watchdog::STATE));
        leak.go();
        self.stage.while_running(&leak, "is named", || {
            fs::read_to_string(&journal).is_ok_and(|it| it.contains("\"warning\""))
        })?;
        let seconds = start.elapsed().as_secs_f64();
        let warning = watchdog::events("warning")?.remove(0);
        ensure!(warning["job"] == *leak.id, "the warning is {warning}");
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(leak.pid()), nix::sys::signal::SIGTERM)?;
        self.stage.until("the leak has ended", |stage| Ok(stage.outcome(&leak).is_some()))?;
        Ok(seconds)
    }

    fn while_it_hovers(&mut self) -> Result<Spread> {
        let [memory, disk] = BALLASTS.map(File::create);
        let (memory, disk, start) = (memory?, disk?, Instant::now());
        let hover = |stage: &Stage| {
            let share = 1.0 + SWING * (TAU * start.elapsed().div_duration_f64(WINDOW)).cos();
            let headroom = stage.headroom()?;
            resize(&memory, headroom.memory as f64 - share * MEMORY_RESERVE as f64)?;
            resize(&disk, headroom.disk as f64 - share * DISK_RESERVE as f64)
        };
        hover(&self.stage)?;
        self.stage.pass(Duration::from_secs(5))?;
        let shares = self.percent_of_a_core(hover)?;
        let status = watchdog::status()?;
        let resources = status["resources"].as_array().context("no status")?;
        ensure!(
            resources[..2].iter().all(|it| it["short"] == true),
            "it is not short: {resources:?}"
        );
        Ok(shares)
    }
}

fn resize(ballast: &File, by: f64) -> Result<()> {
    let size = ballast.metadata()?.len() as i64;
    match by as i64 {
        more @ 1.. => Ok(fallocate(ballast, FallocateFlags::empty(), size, more)?),
        less => Ok(ballast.set_len((size + less) as u64)?),
    }
}
