//! Slots and jobs of HTCondor's that are not one job in one slot of its own.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use watchdog_tests::MIB;

use super::Scenario;
use super::runaway::Resource::Disk;
use crate::harm::Harm::PartitionFull;
use crate::harm::{NO_HARM, NotApplicable};
use crate::machine::{DATA, LOGS, Machine, sh};
use crate::stage::condor::{self, event_log, slot_ads};
use crate::stage::{Kind, Outcome, Setup, Spec, Stage, watchdog};

pub const ALL: &[Scenario] = &[
    ("shape_of_a_parallel_job", NO_HARM, parallel_job),
    ("shape_of_a_backfill_slot", NO_HARM, backfill_slot),
    ("shape_of_common_input_files", &[PartitionFull], common_input),
    ("shape_of_a_second_startd", &[PartitionFull], second_startd),
    ("shape_of_a_second_master", &[PartitionFull], second_master),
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

/// It shares the partition with the first startd, and acts on a verdict only if it is told to.
const SECOND_STARTD: &str = "
STARTD2 = $(STARTD)
STARTD2.STARTD_NAME = second
STARTD2.STARTD_LOG = $(LOG)/StartLog2
STARTD2.STARTD_ADDRESS_FILE = $(LOG)/.startd2_address
STARTD2.EXECUTE = /scratch/second
STARTD2.POLLING_INTERVAL = 900
DAEMON_LIST = $(DAEMON_LIST) STARTD2
DC_DAEMON_LIST = + STARTD2
";

const SECOND_CONFIG: &str = "/run/second-master.conf";
/// These come after the first master's settings, so the second one joins its pool.
const SECOND_MASTER: &str = "
DAEMON_LIST = MASTER STARTD
MASTER_NAME = second
STARTD_NAME = second
COLLECTOR_HOST = 127.0.0.1:9618
USE_SHARED_PORT = false
SEC_USE_FAMILY_SESSION = false
LOG = /run/second-master
LOCK = /run/second-master
RUN = /run/second-master
SPOOL = /run/second-master
EXECUTE = /scratch/second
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

/// HTCondor stages the file once, links it into each job, and takes its size off each job's slot.
fn common_input(machine: &mut Machine) -> Result<()> {
    if condor::is_version_23()? {
        bail!(NotApplicable("this HTCondor has no common input files"));
    }
    let mut stage =
        Stage::condor_with(machine, "KEEP_DATA_CLAIM_IDLE = 1", "disk.per_core = '1M'")?;
    sh(&format!("head -c 40M /dev/zero > {DATA}/common"))?;
    let line = "test -s common; exec /usr/local/bin/workload append:2 work";
    let common = format!("MY.CommonInputFiles = \"{DATA}/common\"");
    let job = stage.start(&Spec::shell("job", line).disk(50).submit(&common))?;
    job.go();
    stage.while_running(&job, "is at work", || job.rounds() > 0)?;
    let runaway = stage.start(&Spec::new("runaway", "wait fallocate:700 append"))?;
    runaway.go();
    Disk.is_held(&mut stage, &runaway, &[])?;

    let status = watchdog::status()?;
    ensure!(status["guarding"] == true, "the status is {status}");
    let used = watchdog::job_status(&job.id)?["disk"]["used"].as_u64().context("no figure")?;
    ensure!(used < 8 * MIB, "the job is said to use {} MiB", used / MIB);
    ensure!(watchdog::events("verdict")?.len() == 1, "more than the runaway went");
    stage.finishes_untouched(&job)
}

fn second_startd(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, SECOND_STARTD, "")?;
    both_startds_are_guarded(&mut stage)
}

fn second_master(machine: &mut Machine) -> Result<()> {
    let settings = &format!("scheduler.further_configs = ['{SECOND_CONFIG}']");
    // The comment makes this a pool of its own, which the next scenario stops along with the master.
    let pool_settings = "# Beside a second master.";
    let setup = Setup {
        kind: Kind::Condor,
        settings,
        pool_settings,
        starts_no_daemon: true,
        ..Setup::default()
    };
    let mut stage = Stage::new(machine, &setup)?;
    sh(&format!(
        "cat /etc/condor/condor_config /etc/condor/config.d/* | grep -v ^LOCAL_CONFIG > {SECOND_CONFIG}
         echo '{SECOND_MASTER}LOCAL_CONFIG_DIR =' >> {SECOND_CONFIG}
         install -d -o condor /run/second-master
         mkdir /sys/fs/cgroup/system.slice/second.service
         echo $$ > /sys/fs/cgroup/system.slice/second.service/cgroup.procs
         CONDOR_CONFIG={SECOND_CONFIG} condor_master < /dev/null > /dev/null 2>&1"
    ))?;
    stage.start_watchdog()?;
    both_startds_are_guarded(&mut stage)
}

/// Both jobs are on a slot that their startd calls `slot1_1`. The partition is shared by eight cores.
fn both_startds_are_guarded(stage: &mut Stage) -> Result<()> {
    let eighth = stage.headroom()?.disk / MIB / 8;
    let on_the_second = r#"requirements = regexp("@second@", TARGET.Name)"#;
    let on_the_first = on_the_second.replace("= regexp", "= !regexp");
    let honest = stage.submit(&Disk.large_honest().submit(&on_the_first))?;
    let runaway = stage.start(&Disk.runaway().submit(on_the_second))?;
    stage.ready(&honest)?;
    if stage.watchdog.is_some() {
        let allowance = watchdog::job_status(&runaway.id)?["disk"]["allowance"].as_u64();
        let allowance = allowance.context("no allowance")? / MIB;
        ensure!(allowance.abs_diff(eighth) < eighth / 5, "one core is allowed {allowance} MiB");
    }
    runaway.go();
    Disk.is_held(stage, &runaway, &["Largest file: output.log"])?;
    stage.finishes_untouched(&honest)
}
