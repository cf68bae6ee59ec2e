//! Slots and jobs of HTCondor's that are not one job in one slot of its own.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use watchdog_tests::MIB;

use super::Scenario;
use crate::harm::NO_HARM;
use crate::machine::{LOGS, Machine};
use crate::stage::condor::{event_log, slot_ads};
use crate::stage::{Outcome, Spec, Stage, watchdog};

pub const ALL: &[Scenario] = &[
    ("shape_of_a_parallel_job", NO_HARM, parallel_job),
    ("shape_of_a_backfill_slot", NO_HARM, backfill_slot),
];

const DEDICATED: &str = r#"
DedicatedScheduler = "DedicatedScheduler@$(FULL_HOSTNAME)"
STARTD_ATTRS = $(STARTD_ATTRS) DedicatedScheduler
RANK = Scheduler =?= $(DedicatedScheduler)
"#;

const WITH_BACKFILL: &str = "
SLOT_TYPE_1 = 100%
SLOT_TYPE_1_PARTITIONABLE = true
NUM_SLOTS_TYPE_1 = 1
SLOT_TYPE_2 = 100%
SLOT_TYPE_2_PARTITIONABLE = true
SLOT_TYPE_2_BACKFILL = true
NUM_SLOTS_TYPE_2 = 1
";

/// Two ranks have one job id. One is within its request, and the other goes for the partition.
fn parallel_job(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, DEDICATED, "disk.per_core = '1M'")?;
    let line = format!(
        "echo $_CONDOR_SLOT > {LOGS}/slot-of-rank-$_CONDOR_PROCNO; \
         test $_CONDOR_PROCNO = 0 && exec /usr/local/bin/workload fallocate:2048 work; \
         exec /usr/local/bin/workload append:40 work"
    );
    let job = stage
        .submit(&Spec::shell("ranks", &line).submit("universe = parallel\nmachine_count = 2"))?;
    stage.while_running(&job, "has two ranks", || job.progress.waits_reached.load(Relaxed) == 2)?;
    stage.deadline /= 8;
    stage.ask_until("each rank is a job of its own", || {
        let status = watchdog::status()?;
        let jobs = status["jobs"].as_array().context("no jobs")?;
        let is_a_rank = |rank: &&Value| {
            rank["job"] == job.id
                && rank["disk"]["used"].is_u64()
                && rank["memory"]["used"].is_u64()
        };
        Ok(jobs.iter().filter(is_a_rank).count() == 2)
    })?;
    stage.deadline *= 8;
    job.go();
    // HTCondor may turn the hold of one rank into an eviction of them all.
    stage.ends(&job, &Outcome::Preempted)?;
    ensure!(
        event_log(&job).contains("asked for 2.0 GiB more at once"),
        "the job's log has no reason"
    );

    let offenders_slot = fs::read_to_string(format!("{LOGS}/slot-of-rank-0"))?;
    let verdicts = watchdog::events("verdict")?;
    let slots: Vec<_> =
        verdicts.iter().filter_map(|verdict| verdict["slot"].as_str()?.split('@').next()).collect();
    ensure!(
        slots == [offenders_slot.trim()],
        "{slots:?} got verdicts, and {offenders_slot} was over"
    );
    Ok(())
}

/// The node's four cores share the partition, though its slots advertise eight.
fn backfill_slot(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, WITH_BACKFILL, "")?;
    ensure!(slot_ads("Cpus")?.split_whitespace().eq(["4", "4"]), "the pool has no backfill slot");
    let quarter = stage.headroom()?.disk / MIB / 4;
    let job = stage.start(&Spec::new("job", "work"))?;
    let allowance =
        watchdog::job_status(&job.id)?["disk"]["allowance"].as_u64().context("no allowance")? / MIB;
    ensure!(
        allowance.abs_diff(quarter) < quarter / 5,
        "one core is allowed {allowance} MiB, and a quarter of the partition is {quarter} MiB"
    );
    stage.finishes_untouched(&job)
}
