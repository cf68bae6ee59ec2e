//! Taking a job's processor time away harms no neighbour, holds the job, and gives way to the freeze
//! where it cannot.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, available_parallelism};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use watchdog_tests::MIB;

use super::Scenario;
use super::pausing::{BALLAST, large_caller, leave_free, waits_at_the_gate};
use crate::harm::NO_HARM;
use crate::machine::{LOGS, Machine, sh};
use crate::stage::monitor::{entries, figure};
use crate::stage::watchdog::{self, ACCOUNTS, has_event};
use crate::stage::{Job, Outcome, PARENT, Spec, Stage};

pub const PLAIN: &[Scenario] = &[
    ("slowing_stalls_no_neighbour", NO_HARM, |it| stalls_nobody(Stage::plain(it, "")?)),
    ("slowing_stalls_no_reader_of_a_locked_memory_map", NO_HARM, inside_a_long_call),
    // An emulated tick of 4 ms can come late. Four in a second are 1.6%, and 25 are 10%.
    ("slowing_holds_32_threads", NO_HARM, |it| holds_32_threads(it, "touch-again", 5.0)),
    ("slowing_holds_32_threads_that_queue", NO_HARM, |it| {
        holds_32_threads(it, "touch-and-free", 20.0)
    }),
    ("slowing_keeps_the_sites_own_quota", NO_HARM, keeps_the_sites_quota),
    ("slowing_lets_a_killed_job_die", NO_HARM, lets_a_killed_job_die),
    ("slowing_gives_way_without_the_controller", NO_HARM, |it| gives_way(it, false)),
    ("slowing_gives_way_for_a_real_time_thread", NO_HARM, |it| gives_way(it, true)),
];
pub const WITH_HTCONDOR: &[Scenario] =
    &[("condor_daemons_do_not_stall_on_a_slowed_job", NO_HARM, |it| {
        stalls_nobody(Stage::condor(it)?)
    })];

const LONGEST_STALL: Duration = Duration::from_secs(2);

pub fn take_the_cpu_controller_away() -> Result<()> {
    Ok(fs::write(format!("{PARENT}/cgroup.subtree_control"), "-cpu")?)
}

/// Starts a job whose one process waits at the gate until `BALLAST` goes, while the threads of
/// another repeat `step`.
fn busy_and_waiting(stage: &mut Stage, threads: usize, step: &str) -> Result<Job> {
    let line = format!(
        "PATH=/usr/local/bin; workload threads:{threads}:{step} & \
         workload wait fallocate:300 work; wait $!"
    );
    let job = stage.start(&Spec::shell("job", &line).memory(1400).disk(450))?;
    job.go();
    stage.while_running(&job, "is at work", || job.is_waiting() && job.rounds() > 0)?;
    // Beside busy threads, the start of each further one takes long, and makes them all queue.
    let listed = job.cgroup()?.join("cgroup.threads");
    let has_them_all =
        || fs::read_to_string(&listed).is_ok_and(|it| it.lines().count() > threads + 2);
    stage.while_running(&job, "has all its threads", has_them_all)?;
    leave_free(stage, 200)?;
    stage.pass(Duration::from_secs(2))?;
    job.go();
    stage.while_running(&job, "is slowed", || job.is_slowed()).map(|()| job)
}

/// The job's threads are nearly always inside the filesystem, or changing their memory map.
fn stalls_nobody(mut stage: Stage) -> Result<()> {
    let job = busy_and_waiting(&mut stage, 8, "take-locks")?;
    measure_the_stalls(stage, &job)
}

/// Each call has the memory map locked for all of its length, and the other thread waits for that.
fn inside_a_long_call(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let job = busy_and_waiting(&mut stage, 2, "populate-and-free:48")?;
    measure_the_stalls(stage, &job)
}

fn measure_the_stalls(mut stage: Stage, job: &Job) -> Result<()> {
    let (processes, is_over) = (job.cgroup()?.join("cgroup.procs"), AtomicBool::new(false));
    let mut own = File::create("/scratch/neighbour")?;
    let sync = || Ok(own.write_all(&[0; 4096]).and_then(|()| own.sync_all())?);
    // HTCondor reads these of every process.
    let look = || {
        for pid in fs::read_to_string(&processes)?.lines() {
            for file in ["stat", "environ", "smaps_rollup"] {
                fs::read(format!("/proc/{pid}/{file}"))?;
            }
        }
        Ok(())
    };
    let (in_a_daemon, syncs, looks) = thread::scope(|scope| {
        let syncs = scope.spawn(|| slowest(sync, &is_over));
        let looks = scope.spawn(|| slowest(look, &is_over));
        let in_a_daemon = longest_stall_of_a_daemon(&mut stage, job);
        is_over.store(true, Relaxed);
        (in_a_daemon, syncs.join().ok(), looks.join().ok())
    });
    let stalls = [syncs.context("it panicked")??, looks.context("it panicked")??, in_a_daemon?];
    let [sync, look, daemon] = stalls.map(|stall| stall.as_secs_f64());
    let figures = format!("fsync {sync:.2} s, /proc {look:.2} s, a daemon {daemon:.2} s");
    ensure!(stalls.iter().all(|&stall| stall <= LONGEST_STALL), "the longest stalls: {figures}");
    stage.note(figures);
    fs::remove_file(BALLAST)?;
    fs::remove_file("/scratch/neighbour")?;
    stage.finishes(job)
}

fn slowest(mut act: impl FnMut() -> Result<()>, is_over: &AtomicBool) -> Result<Duration> {
    let mut longest = Duration::ZERO;
    while !is_over.load(Relaxed) {
        let start = Instant::now();
        act()?;
        longest = longest.max(start.elapsed());
        thread::sleep(Duration::from_millis(100));
    }
    Ok(longest)
}

/// That is the longest uninterruptible sleep of HTCondor's daemons, or of the watchdog's loop.
fn longest_stall_of_a_daemon(stage: &mut Stage, job: &Job) -> Result<Duration> {
    let is_a_daemon = |process: &std::path::PathBuf| {
        fs::read_to_string(process.join("comm")).is_ok_and(|name| name.starts_with("condor"))
    };
    let daemons: Vec<_> = entries("/proc").filter(is_a_daemon).collect();
    let (start, mut asleep, mut longest) = (Instant::now(), BTreeMap::new(), Duration::ZERO);
    stage.until("time has passed", |_| {
        ensure!(!job.is_frozen() && job.resumptions() == 0, "the job no longer just waits");
        for status in daemons.iter().map(|daemon| daemon.join("status")) {
            if fs::read_to_string(&status).is_ok_and(|text| text.contains("State:\tD")) {
                let name = fs::read_to_string(status.with_file_name("comm")).unwrap_or_default();
                let place = fs::read_to_string(status.with_file_name("stack")).unwrap_or_default();
                let sleep = (figure(&status, "\nvoluntary_ctxt_switches:"), status);
                longest = longest.max(asleep.entry(sleep).or_insert_with(Instant::now).elapsed());
                ensure!(longest <= LONGEST_STALL, "{name} is stalled in {place}");
            }
        }
        Ok(start.elapsed() > Duration::from_secs(20))
    })?;
    Ok(longest)
}

fn holds_32_threads(machine: &mut Machine, step: &str, most_percent: f64) -> Result<()> {
    const WATCHED_FOR: Duration = Duration::from_secs(10);
    let mut stage = Stage::plain(machine, "")?;
    let job = busy_and_waiting(&mut stage, 32, step)?;
    let file = job.cgroup()?.join("cpu.stat");
    let microseconds = || figure(&file, "usage_usec").context("no cpu.stat");
    let (time_before, mib_before) = (microseconds()?, job.rounds());
    stage.pass(WATCHED_FOR)?;
    let time = Duration::from_micros(microseconds()? - time_before);
    let (mib, cpus) = (job.rounds() - mib_before, available_parallelism()?.get().min(32));
    let percent = 100.0 * time.div_duration_f64(WATCHED_FOR) / cpus as f64;
    let figures = format!("{percent:.1}% of each of {cpus} CPUs, and {mib} MiB in 10 s");
    ensure!(percent < most_percent, "it had {figures}");
    stage.note(figures);
    fs::remove_file(BALLAST)?;
    stage.finishes(&job)
}

fn keeps_the_sites_quota(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let job = stage.start(&large_caller("job"))?;
    let quota = job.cgroup()?.join("cpu.max");
    fs::write(&quota, "150000 100000")?;
    leave_free(&stage, 200)?;
    stage.pass(Duration::from_secs(2))?;
    job.go();
    stage.while_running(&job, "is slowed", || job.is_slowed())?;
    fs::remove_file(BALLAST)?;
    stage.while_running(&job, "runs on", || job.rounds() > 0)?;
    ensure!(fs::read_to_string(&quota)? == "150000 100000\n", "its own quota was not put back");
    stage.finishes(&job)
}

/// With next to no time, it would need minutes to free its memory.
fn lets_a_killed_job_die(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let job = stage
        .start(&Spec::new("job", "hold-small:1000 wait fallocate:300").memory(1100).disk(350))?;
    leave_free(&stage, 200)?;
    stage.pass(Duration::from_secs(2))?;
    job.go();
    stage.while_running(&job, "is slowed", || job.is_slowed())?;
    let start = Instant::now();
    kill(Pid::from_raw(job.pid()), Signal::SIGKILL)?;
    stage.deadline = Duration::from_secs(10);
    stage.ends(&job, &Outcome::Preempted)?;
    ensure!(stage.headroom()?.memory > 1000 * MIB, "its memory is not back");
    stage.note(format!("gone in {:.1} s", start.elapsed().as_secs_f64()));
    Ok(())
}

fn gives_way(machine: &mut Machine, is_real_time: bool) -> Result<()> {
    let metrics = format!("{LOGS}/watchdog.prom");
    let mut stage = Stage::plain(machine, &format!("metrics.textfile = '{metrics}'"))?;
    if !is_real_time {
        take_the_cpu_controller_away()?;
    }
    let job = waits_at_the_gate(&mut stage)?;
    if is_real_time {
        sh(&format!("chrt --fifo --pid 1 {}", job.pid()))?;
    }
    stage.deadline = Duration::from_secs(40);
    stage.while_running(&job, "is frozen", || job.is_frozen() && !job.is_slowed())?;
    ensure!(watchdog::job_status(&job.id)?["state"] == "frozen", "status does not say so");
    let cause = if is_real_time { "a real-time thread" } else { "lacks the cpu controller" };
    ensure!(has_event("notice", cause)?, "no event says why");
    fs::remove_file(BALLAST)?;
    let says = |file: &str, phrase| fs::read_to_string(file).is_ok_and(|it| it.contains(phrase));
    stage.while_running(&job, "has it counted", || {
        says(&metrics, "\ncondor_watchdog_freezes_total 1\n") && says(ACCOUNTS, "\"freezes\":1")
    })?;
    stage.finishes(&job)
}
