//! No process of a job sees another one stop, and a resume mends what it can if one has.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use watchdog_tests::MIB;

use super::Scenario;
use super::pausing::{BALLAST, feign_a_full_partition, leave_free};
use crate::harm::NO_HARM;
use crate::machine::{Machine, sh};
use crate::stage::{Job, Outcome, Spec, Stage, watchdog};

pub const ALL: &[Scenario] = &[
    ("unseen_by_a_shell_with_job_control", NO_HARM, job_control),
    ("unseen_while_a_job_writes_and_deletes_under_a_limit", NO_HARM, writes_and_deletes),
    ("unseen_by_any_parent_in_100_pauses", NO_HARM, a_hundred_pauses),
    ("harmless_to_most_parents_in_100_stops", NO_HARM, a_hundred_stops),
];

pub const PAUSES: u64 = 100;
/// Below the floor of 16 MiB.
const LITTLE_MIB: u64 = 12;
/// `status` takes a step of its own if the last one is older.
const OLDEST_STATUS: Duration = Duration::from_secs(1);

/// Each runs `workload work-appending`, and exits with 0 only if that has run to its end.
struct Parent {
    name: &'static str,
    line: &'static str,
    /// Whether it ends as it would have, even if it has seen its child stop.
    outlives_a_stop: bool,
}

const JOB_CONTROL: Parent = Parent {
    name: "job-control",
    line: "exec bash -c 'set -m; workload work-appending; exit $?'",
    outlives_a_stop: false,
};

const PARENTS: [Parent; 9] = [
    JOB_CONTROL,
    Parent {
        name: "waitpid",
        line: r#"exec perl -MPOSIX -e 'fork or exec "workload", "work-appending";
                 waitpid -1, WUNTRACED; exit(${^CHILD_ERROR_NATIVE} != 0)'"#,
        outlives_a_stop: false,
    },
    Parent {
        name: "gdb",
        line: "exec gdb -nx -batch -return-child-result -ex run --args workload work-appending",
        outlives_a_stop: false,
    },
    Parent {
        name: "script",
        line: "exec script -qec 'exec workload work-appending' /dev/null",
        outlives_a_stop: true,
    },
    Parent {
        name: "sudo",
        line: "exec sudo -E /usr/local/bin/workload work-appending",
        outlives_a_stop: true,
    },
    Parent {
        name: "timeout",
        line: "exec timeout 1h workload work-appending",
        outlives_a_stop: true,
    },
    Parent {
        name: "make",
        line: "echo 'one two: ; mkdir $@ && cd $@ && workload work-appending' > Makefile
               exec make -j 2 one two",
        outlives_a_stop: true,
    },
    Parent {
        name: "mpirun",
        line: "exec mpirun -n 2 workload work-appending",
        outlives_a_stop: true,
    },
    Parent {
        name: "strace",
        line: "exec strace -f -o /dev/null workload work-appending",
        outlives_a_stop: true,
    },
];

pub fn stage(machine: &mut Machine) -> Result<Stage<'_>> {
    sh("echo 'alice ALL = (ALL) NOPASSWD: SETENV: ALL' > /etc/sudoers.d/alice")?;
    let mut stage = Stage::plain(machine, "")?;
    // It is the outside that takes the partition below its floor.
    stage.promises.lowest.disk = 0;
    Ok(stage)
}

fn start<'a>(stage: &mut Stage, parents: impl Iterator<Item = &'a Parent>) -> Result<Vec<Job>> {
    let submit = |parent: &Parent| stage.submit(&Spec::shell(parent.name, parent.line));
    let jobs = parents.map(submit).collect::<Result<Vec<_>>>()?;
    for job in &jobs {
        stage.ready(job)?;
        job.go();
    }
    all_work_on(stage, &jobs)?;
    stage.deadline = Duration::from_secs(30);
    Ok(jobs)
}

fn all_work_on(stage: &mut Stage, jobs: &[Job]) -> Result<()> {
    let rounds: Vec<_> = jobs.iter().map(Job::rounds).collect();
    let mut pairs = jobs.iter().zip(rounds);
    pairs.try_for_each(|(job, before)| stage.while_running(job, "works", || job.rounds() > before))
}

pub fn no_stop_was_sent(stage: &Stage) -> Result<()> {
    let signals = stage.monitor.stop_signals()?;
    ensure!(signals.is_empty(), "{} SIGSTOPs were sent, the first: {}", signals.len(), signals[0]);
    Ok(())
}

/// Keeps the partition below its floor until every job is paused, and then for `time`.
pub fn pause_all(stage: &mut Stage, jobs: &[Job], time: Duration) -> Result<()> {
    leave_free(stage, LITTLE_MIB)?;
    let paused =
        jobs.iter().try_for_each(|job| stage.while_running(job, "is paused", || job.is_paused()));
    let free = stage.headroom()?.disk / MIB;
    paused.with_context(|| format!("with {free} MiB free"))?;
    stage.pass(time)?;
    fs::remove_file(BALLAST)?;
    all_work_on(stage, jobs)?;
    until_the_daemon_has_seen_the_room(stage)
}

/// The probes see no deletion. Until the daemon has seen all of it, the next ballast would count as
/// filling the partition, at which they stop a writer at once.
fn until_the_daemon_has_seen_the_room(stage: &mut Stage) -> Result<()> {
    // btrfs gives a deleted file's room back in parts, and the next ballast is sized by that room.
    nix::unistd::sync();
    stage.pass(Duration::from_millis(150))?;
    let start = Instant::now();
    stage.until("the daemon has seen the room", |stage| {
        // On btrfs, its figure need never equal ours.
        let will_be_new = start.elapsed() > OLDEST_STATUS;
        let seen = watchdog::status()?["resources"][1]["headroom"].as_u64().unwrap_or(0);
        Ok(will_be_new || seen + 4 * MIB >= stage.headroom()?.disk)
    })
}

fn job_control(machine: &mut Machine) -> Result<()> {
    let mut stage = stage(machine)?;
    let jobs = start(&mut stage, [JOB_CONTROL].iter())?;
    pause_all(&mut stage, &jobs, Duration::from_secs(8))?;
    stage.finishes(&jobs[0])?;
    no_stop_was_sent(&stage)
}

/// The daemon has the last eighth of the limit in which to slow the job. With a smaller one, that is less
/// time than a host can take a guest's core away for.
fn writes_and_deletes(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.job_limit = '400M'")?;
    let job =
        stage.start(&Spec::new("job", &format!("wait {}", "write-deleted:200 ".repeat(20))))?;
    job.go();
    stage.ends(&job, &Outcome::Completed)?;
    stage.note(format!("paused {} times", job.pauses()));
    no_stop_was_sent(&stage)
}

fn a_hundred_pauses(machine: &mut Machine) -> Result<()> {
    let mut stage = stage(machine)?;
    let jobs = start(&mut stage, PARENTS.iter())?;
    // A debugger stops its own child as it starts it.
    let own_stops = stage.monitor.stop_signals()?.len();
    (0..PAUSES).try_for_each(|_| pause_all(&mut stage, &jobs, Duration::ZERO))?;
    let stops = stage.monitor.stop_signals()?.split_off(own_stops);
    ensure!(stops.is_empty(), "{} SIGSTOPs were sent, the first: {}", stops.len(), stops[0]);
    for job in &jobs {
        stage.finishes(job)?;
        ensure!(job.pauses() >= PAUSES, "{} was paused only {} times", job.name, job.pauses());
    }
    Ok(())
}

fn a_hundred_stops(machine: &mut Machine) -> Result<()> {
    let mut stage = stage(machine)?;
    let jobs = start(&mut stage, PARENTS.iter().filter(|parent| parent.outlives_a_stop))?;
    let mut rounds = 0;
    while jobs.iter().any(|job| job.resumptions() < PAUSES) {
        rounds += 1;
        ensure!(rounds <= 2 * PAUSES, "the jobs are not stopped");
        stage.signal_watchdog(Signal::SIGSTOP)?;
        feign_a_full_partition(&stage)?;
        for job in &jobs {
            stage.while_running(job, "is stopped", || job.is_stopped() || job.is_paused())?;
        }
        stage.signal_watchdog(Signal::SIGCONT)?;
        all_work_on(&mut stage, &jobs)?;
    }
    jobs.iter().try_for_each(|job| stage.finishes(job))
}
