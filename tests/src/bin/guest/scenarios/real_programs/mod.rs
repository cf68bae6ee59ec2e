//! Other people's programs come through runaways and a shortage unharmed, and are measured truly.

mod given_back;
mod programs;

use std::fs::{self, File};
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::fcntl::posix_fallocate;
use watchdog_tests::MIB;

use super::Scenario;
use super::pausing::{BALLAST, leave_free};
use super::runaway::Resource::{Disk, Memory};
use crate::harm::Harm::MemoryExhausted;
use crate::machine::{LOGS, Machine};
use crate::stage::{Job, Spec, Stage};
use programs::{GO, JVM, MAKE, MPI, NUMPY, Program, SORT, SQLITE, TAR_AND_XZ};

pub const ALL: &[Scenario] = &[
    ("real_sort_and_sqlite", &[MemoryExhausted], |it| side_by_side(it, &[SORT, SQLITE])),
    ("real_make_tar_xz_and_go", &[MemoryExhausted], |it| side_by_side(it, &[MAKE, TAR_AND_XZ, GO])),
    ("real_numpy_jvm_and_mpi", &[MemoryExhausted], |it| side_by_side(it, &[NUMPY, JVM, MPI])),
];

/// By default, HTCondor's own figures can be 20 minutes old.
const PROMPT_FIGURES: &str = "
STARTER_INITIAL_UPDATE_INTERVAL = 4
STARTER_UPDATE_INTERVAL = 4
SHADOW_QUEUE_UPDATE_INTERVAL = 4
";
/// The programs themselves write and delete more than the usual reserve has above its floor.
const SETTINGS: &str = "disk.per_core = '1M'\ndisk.reserve = '240M'";
/// The floor is 60 MiB.
const BELOW_THE_FLOOR: u64 = 45 * MIB;
/// Longer than the floor may last before a job is evicted for it.
const AT_THE_FLOOR: Duration = Duration::from_secs(4);

fn side_by_side(machine: &mut Machine, programs: &[Program]) -> Result<()> {
    let mut stage = Stage::condor_with(machine, PROMPT_FIGURES, SETTINGS)?;
    let jobs = programs.iter().map(|program| submit(&mut stage, program));
    let jobs = jobs.collect::<Result<Vec<_>>>()?;
    for job in &jobs {
        stage.ready(job)?;
        job.go();
    }
    each_ends_a_round(&mut stage, &jobs)?;

    for (resource, steps) in [(Memory, "wait hold"), (Disk, "wait fallocate:400 append")] {
        let runaway = stage.start(&Spec::new(&format!("runaway{}", stage.jobs.len()), steps))?;
        runaway.go();
        resource.is_held(&mut stage, &runaway, &[])?;
    }
    for job in &jobs {
        ensure!(job.pauses() == 0, "{} was paused for a runaway", job.name);
    }

    // It is the outside that takes the partition below its floor.
    stage.promises.lowest.disk = 0;
    stage.until("the last runaway's files are gone", |stage| {
        Ok(stage.headroom()?.disk > 400 * MIB)
    })?;
    fill_from_outside(&mut stage)?;
    stage.pass(AT_THE_FLOOR)?;
    fs::remove_file(BALLAST)?;
    each_ends_a_round(&mut stage, &jobs)?;
    for job in &jobs {
        let results = results_of(job);
        let is_undisturbed = results.iter().all(|result| *result == results[0]);
        ensure!(is_undisturbed, "{} gave different results: {results:?}", job.name);
    }
    given_back::is_what_was_reported(&mut stage, programs, &jobs)
}

/// The last of it comes in small steps, as the jobs write and delete meanwhile.
fn fill_from_outside(stage: &mut Stage) -> Result<()> {
    nix::unistd::sync();
    leave_free(stage, 200)?;
    let ballast = File::options().write(true).open(BALLAST)?;
    stage.until("the partition is below its floor", |stage| {
        let excess = stage.headroom()?.disk.saturating_sub(BELOW_THE_FLOOR);
        if excess > MIB {
            posix_fallocate(&ballast, ballast.metadata()?.len() as i64, excess as i64 / 4)?;
        }
        Ok(excess <= MIB)
    })
}

fn submit(stage: &mut Stage, program: &Program) -> Result<Job> {
    let Program { name, preparation, round, request, .. } = program;
    let script = format!(
        "set -e -o pipefail
         {preparation}
         while true; do
             {{ {round}
             }} > result
             test -s result
             cksum < result >> {LOGS}/{name}.results
         done\n"
    );
    fs::write(format!("{LOGS}/{name}.bash"), script)?;
    let spec = Spec::new(name, &format!("wait exec /bin/bash {LOGS}/{name}.bash"));
    stage.submit(&spec.memory(request.memory).disk(request.disk))
}

/// A checksum for each round. The first is from before any disturbance.
fn results_of(job: &Job) -> Vec<String> {
    let results = fs::read_to_string(format!("{LOGS}/{}.results", job.name)).unwrap_or_default();
    results.lines().map(str::to_owned).collect()
}

fn each_ends_a_round(stage: &mut Stage, jobs: &[Job]) -> Result<()> {
    let rounds: Vec<_> = jobs.iter().map(|job| results_of(job).len()).collect();
    jobs.iter().zip(rounds).try_for_each(|(job, before)| {
        stage.while_running(job, "ends a round", || results_of(job).len() > before)
    })
}
