//! The startd and the watchdog each fail, stall or act on their own, and the other copes.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use watchdog_tests::MIB;

use super::Scenario;
use super::health::check_says;
use super::pausing::{BALLAST, leave_free, waits_at_the_gate};
use super::runaway::Resource::{Disk, Memory};
use super::runaway::canary_is_caught;
use crate::harm::Harm::{MemoryExhausted, OffenderRanOn, PartitionFull};
use crate::harm::NO_HARM;
use crate::machine::{DROP_IN, LOGS, Machine, sh};
use crate::stage::condor::{Stalled, as_owner, slot_ads};
use crate::stage::watchdog::{self, has_event, has_problem};
use crate::stage::{Job, Outcome, Spec, Stage};

const RELAY: &str = "-U condor -x condor-watchdog";
const SMALL_SHARE: &str = "disk.per_core = '1M'";

pub const ALL: &[Scenario] = &[
    ("startd_is_checked", NO_HARM, is_checked),
    ("startd_admits_no_job_while_short", NO_HARM, admission),
    ("startd_names_an_exempt_group", &[OffenderRanOn], exempt_group),
    ("startd_acts_between_its_polls", &[PartitionFull], acts_between_polls),
    ("outage_of_the_daemon_during_a_verdict", NO_HARM, finishes_a_verdict),
    ("outage_of_a_hung_startd", &[PartitionFull], hangs),
    ("outage_of_a_procd_blocked_by_a_long_call", &[MemoryExhausted], blocked_procd),
    ("outage_of_a_stuck_relay", NO_HARM, relay_is_stuck),
    ("outage_of_a_reconfigured_and_restarted_startd", &[PartitionFull], restarts),
    ("startd_suspends_a_paused_job", NO_HARM, suspends_a_paused_job),
    ("startd_holds_a_suspended_job", &[OffenderRanOn], suspended_offender),
    ("startd_lacks_the_drop_in", NO_HARM, lacks_the_drop_in),
];

/// An honest job, and an offender that has yet to make its one huge call.
fn two_jobs(stage: &mut Stage) -> Result<(Job, Job)> {
    let honest = stage.submit(&Disk.honest())?;
    let offender = stage.start(&Spec::new("offender", "wait fallocate:2048"))?;
    stage.ready(&honest).map(|()| (honest, offender))
}

fn is_condemned(stage: &mut Stage, job: &Job) -> Result<()> {
    stage.ask_until("there is a verdict", || {
        Ok(watchdog::job_status(&job.id)?["state"] == "condemned")
    })
}

fn acts_between_polls(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, "POLLING_INTERVAL = 900", SMALL_SHARE)?;
    let (honest, offender) = two_jobs(&mut stage)?;
    offender.go();
    Disk.is_held(&mut stage, &offender, &["asked for 2.0 GiB more at once"])?;
    stage.finishes_untouched(&honest)
}

fn is_checked(machine: &mut Machine) -> Result<()> {
    let _stage = Stage::condor(machine)?;
    let sound = [
        "ok      The drop-in is in effect",
        "CGROUP_MEMORY_LIMIT_POLICY is \"custom\"",
        "Fix: Unless that is meant, raise RESERVED_MEMORY by 256 MiB",
        "the startd hears it through the relay",
    ];
    check_says("condor-watchdog check", 0, &sound)?;
    let later = "/etc/condor/config.d/99-zz.conf";
    fs::write(later, "PREEMPT = false\nSLOT_TYPE_1_WANT_HOLD = false\n")?;
    let overrides = [
        format!("error   PREEMPT ({later}, line 1) overrides"),
        format!("error   SLOT_TYPE_1_WANT_HOLD ({later}, line 2) overrides"),
    ];
    // By the time of the check the file is gone, so only the running startd knows of it.
    let outcome = check_says(
        &format!(
            "condor_reconfig -startd
             until condor_config_val -startd PREEMPT | grep -qx false; do sleep 1; done
             rm {later}; condor-watchdog check"
        ),
        1,
        &overrides.each_ref().map(String::as_str),
    );
    sh("condor_reconfig -startd")?;
    outcome
}

fn admission(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let is_closed = || Ok(slot_ads("WatchdogPressure")?.contains("true"));
    let outcome = (|| {
        leave_free(&stage, 60)?;
        stage.deadline = Duration::from_secs(60);
        stage.ask_until("admission closes", is_closed)?;
        let job = stage.submit(&Spec::new("job", "work").disk(1))?;
        stage.pass(Duration::from_secs(30))?;
        ensure!(job.pid() == 0, "a job started on a node that is short");
        sh("condor-watchdog disarm")?;
        stage.deadline *= 3;
        stage.finishes_untouched(&job)?;

        sh("condor-watchdog arm")?;
        stage.ask_until("admission closes again", is_closed)?;
        stage.watchdog.take().context("no daemon")?.crash()?;
        stage.deadline = Duration::from_secs(20);
        stage.ask_until("the dead daemon leaves the node open", || Ok(!is_closed()?))
    })();
    fs::remove_file(BALLAST)?;
    outcome
}

fn exempt_group(machine: &mut Machine) -> Result<()> {
    let settings = "exempt.groups = ['group_ops']\ndisk.job_limit = '20M'";
    let mut stage = Stage::condor_with(machine, "", settings)?;
    let member_of = |group: &str| {
        Spec::new(group, "wait append:60 work").submit(&format!("accounting_group = {group}"))
    };
    let exempt = stage.submit(&member_of("group_ops.probes"))?;
    let other = stage.start(&member_of("group_opsx"))?;
    stage.ready(&exempt)?;
    exempt.go();
    other.go();
    Disk.is_held(&mut stage, &other, &["limit of 20 MiB"])?;
    stage.finishes_untouched(&exempt)
}

/// The shortage is over by the time of the restart, so only the old verdict can hold the job.
fn finishes_a_verdict(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, "", SMALL_SHARE)?;
    let offender =
        stage.start(&Spec::new("offender", "wait attempt-fallocate:2048 remove:allocated work"))?;
    let stalled = Stalled::new(RELAY)?;
    offender.go();
    is_condemned(&mut stage, &offender)?;
    stage.watchdog.take().context("no daemon")?.crash()?;
    // Once let go, the call takes what there is, and fails.
    stage.promises.lowest.disk = 0;
    sh(&format!("pkill -KILL {RELAY}; condor-watchdog release"))?;
    drop(stalled);
    stage.while_running(&offender, "runs again", || offender.rounds() > 0)?;
    stage.launch_watchdog()?;
    Disk.is_held(&mut stage, &offender, &["asked for 2.0 GiB more at once"]).map(drop)
}

fn hangs(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let (honest, offender) = two_jobs(&mut stage)?;
    let stalled = Stalled::new("-x condor_startd")?;
    offender.go();
    stage.ask_until("an alarm is raised", || has_event("alarm", "not been carried out in 30 s"))?;
    stage.ask_until("status fails", || has_problem("startd does not answer"))?;
    ensure!(offender.is_frozen(), "the offender was let go");
    drop(stalled);
    Disk.is_held(&mut stage, &offender, &[])?;
    stage.finishes_untouched(&honest)
}

/// The real block takes a race with khugepaged, and reaches the startd when that next asks the
/// procd. So both are stopped until the job is gone.
fn blocked_procd(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let honest = stage.submit(&Memory.honest())?;
    let offender = stage.start(&Spec::new("offender", "wait mlock:1536 work"))?;
    stage.ready(&honest)?;
    let (cgroup, stalled) = (offender.cgroup()?, Stalled::new("-x 'condor_(procd|startd)'")?);
    offender.go();
    stage.deadline = Duration::from_secs(90);
    stage.until("the offender is gone", |_| {
        Ok(fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default().is_empty())
    })?;
    ensure!(has_event("alarm", "It is killed")?, "it was not the watchdog that ended it");
    stage.note_lowest_memory();
    drop(stalled);
    stage.ends(&offender, &Outcome::Preempted)?;
    stage.finishes_untouched(&honest)?;

    let slots = cgroup.ancestors().filter_map(|it| it.to_str()).filter(|it| it.contains("slot1_"));
    let leftover = slots.last().context("no slot's cgroup")?.replace("slot1_", "slot9_");
    fs::create_dir(&leftover)?;
    stage.restart_watchdog()?;
    let is_guarding = stage.pass(Duration::from_secs(15)).and_then(|()| stage.until_guarding());
    fs::remove_dir(leftover)?;
    is_guarding
}

fn relay_is_stuck(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let stalled = Stalled::new(RELAY)?;
    stage.deadline = Duration::from_secs(90);
    stage.ask_until("status fails", || has_problem("heartbeat does not come back"))?;
    drop(stalled);
    stage.until_guarding()
}

fn restarts(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let (honest, offender) = two_jobs(&mut stage)?;
    sh("condor_reconfig -startd")?;
    offender.go();
    Disk.is_held(&mut stage, &offender, &[])?;
    stage.finishes_untouched(&honest)?;

    sh("condor_off -fast -startd")?;
    stage.ask_until("status fails", || has_problem("startd"))?;
    sh("condor_on -startd")?;
    stage.until_guarding()?;
    canary_is_caught(&mut stage)
}

fn lacks_the_drop_in(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor(machine)?;
    let (honest, offender) = two_jobs(&mut stage)?;
    let outcome = (|| {
        sh(&format!("mv {DROP_IN} /tmp/drop-in; condor_reconfig -startd"))?;
        stage.ask_until("status fails", || has_problem("not running the relay"))?;
        let start = Instant::now();
        offender.go();
        let log = || fs::read_to_string(format!("{LOGS}/offender.log"));
        stage.until("the offender is evicted", |_| Ok(log()?.contains("Job was evicted")))?;
        let seconds = start.elapsed().as_secs();
        ensure!(seconds >= 30 && has_event("alarm", "condor_vacate -fast")?, "it took {seconds} s");
        stage.note(format!("evicted after {seconds} s"));
        stage.finishes_untouched(&honest)?;
        check_says("condor-watchdog check", 1, &["does not have the drop-in"])
    })();
    sh(&format!("mv /tmp/drop-in {DROP_IN}; condor_reconfig -startd"))?;
    outcome
}

fn tell(stage: &mut Stage, job: &Job, command: &str) -> Result<()> {
    as_owner(&format!("condor_{command} {}", job.id))?;
    let is_done = || Ok(slot_ads("Activity")?.contains("Suspended") == (command == "suspend"));
    stage.ask_until("the startd has done so", is_done)?;
    // The starter acts after the startd.
    stage.pass(Duration::from_secs(3))
}

fn suspends_a_paused_job(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, "", "max_pause = '10m'")?;
    let job = waits_at_the_gate(&mut stage)?;
    tell(&mut stage, &job, "suspend")?;
    tell(&mut stage, &job, "continue")?;
    ensure!(job.is_slowed(), "HTCondor's continue ended the watchdog's pause");

    tell(&mut stage, &job, "suspend")?;
    fs::remove_file(BALLAST)?;
    stage.ask_until("the watchdog lets go", || has_event("resume", "resumed after"))?;
    sh("condor-watchdog release")?;
    stage.pass(Duration::from_secs(3))?;
    ensure!(job.is_frozen() && job.rounds() == 0, "the watchdog thawed a suspended job");
    tell(&mut stage, &job, "continue")?;
    stage.finishes(&job)
}

fn suspended_offender(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::condor_with(machine, "", SMALL_SHARE)?;
    let size = stage.headroom()?.disk / MIB - 300 - 50;
    let honest =
        stage.submit(&Spec::new("honest", &format!("wait append:{size} work")).disk(size))?;
    let offender = stage.start(&Spec::new("offender", "fallocate:300 work"))?;
    stage.ready(&honest)?;
    tell(&mut stage, &offender, "suspend")?;
    ensure!(offender.is_frozen(), "HTCondor did not freeze the job");
    honest.go();
    stage.deadline = Duration::from_secs(60);
    Disk.is_held(&mut stage, &offender, &[])?;
    stage.finishes_untouched(&honest)
}
