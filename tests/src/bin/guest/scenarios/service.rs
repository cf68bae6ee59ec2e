//! The packaged daemon under systemd: killed, hung or restarted, it leaves no gap and no job paused.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use watchdog_tests::MIB;

use super::Scenario;
use super::pausing::{BALLAST, waits_at_the_gate};
use super::runaway::Resource::Disk;
use super::views::says;
use crate::harm::NO_HARM;
use crate::machine::{Machine, sh};
use crate::stage::watchdog::verdict_on;
use crate::stage::{Job, Outcome, PARENT, Setup, Spec, Stage};

pub const CONFIG: &str = "/etc/condor-watchdog/config.toml";
const UPGRADE: &str = "dpkg --force-confold -i /mnt/*.deb";
/// The longest that P6 lets a job stay paused with no daemon that lasts.
const FAILS_OPEN_WITHIN: Duration = Duration::from_secs(30);
/// Kills for much longer than this would count as a crash loop.
const LONGEST_SERIES: Duration = Duration::from_secs(8);

pub const ALL: &[Scenario] = &[
    ("service_resumes_jobs_when_killed", NO_HARM, |it| fails_with_a_job_paused(it, true)),
    ("service_resumes_jobs_when_hung", NO_HARM, |it| fails_with_a_job_paused(it, false)),
    ("service_resumes_jobs_when_it_keeps_crashing", NO_HARM, |it| cannot_start_again(it, false)),
    ("service_resumes_jobs_when_stopped_between_crashes", NO_HARM, |it| {
        cannot_start_again(it, true)
    }),
    ("service_says_once_why_it_cannot_start", NO_HARM, says_once),
    ("service_follows_the_hosts_name", NO_HARM, follows_the_name),
    ("service_restarts_and_upgrades_with_no_gap", NO_HARM, no_gap),
    ("service_upgrades_from_the_last_release", NO_HARM, from_the_last_release),
    ("service_is_killed_a_few_times", NO_HARM, |it| killed_at_random(it, 5)),
    ("service_is_killed_1000_times", NO_HARM, |it| killed_at_random(it, 1000)),
];

pub fn install_deb() -> Result<String> {
    sh(UPGRADE)
}

/// Does not wait until it guards.
pub fn install_service(stage: &mut Stage) -> Result<()> {
    fs::create_dir_all("/etc/condor-watchdog")?;
    fs::write(CONFIG, &stage.settings)?;
    install_deb()?;
    sh("systemctl is-active condor-watchdog")?;
    stage.has_service = true;
    Ok(())
}

fn plain_service<'a>(machine: &'a mut Machine, settings: &str) -> Result<Stage<'a>> {
    let mut stage =
        Stage::new(machine, &Setup { settings, starts_no_daemon: true, ..Setup::default() })?;
    install_service(&mut stage)?;
    stage.until_guarding().map(|()| stage)
}

fn signal(name: &str) -> Result<()> {
    sh(&format!("systemctl kill --kill-whom=main --signal={name} condor-watchdog")).map(drop)
}

fn fails_with_a_job_paused(machine: &mut Machine, is_killed: bool) -> Result<()> {
    let mut stage = plain_service(machine, "disk.per_core = '100M'")?;
    let (honest, runaway) = (stage.start(&Disk.honest())?, stage.start(&Disk.runaway())?);
    let paused = waits_at_the_gate(&mut stage)?;
    signal("STOP")?;
    fs::remove_file(BALLAST)?;
    if is_killed {
        signal("KILL")?;
    }
    let start = Instant::now();
    stage.deadline = Duration::from_secs(60);
    stage.while_running(&paused, "is resumed", || paused.rounds() > 0)?;
    stage.note(format!("resumed after {:.1} s", start.elapsed().as_secs_f64()));
    ensure!(start.elapsed() < FAILS_OPEN_WITHIN, "it was resumed too late");
    stage.finishes(&paused)?;
    // On XFS, the runaway's loans would hide the room that this job's file has just given back.
    sh("sync")?;
    stage.pass(Duration::from_secs(2))?;

    stage.until_guarding()?;
    stage.ready(&runaway)?;
    runaway.go();
    Disk.is_held(&mut stage, &runaway, &[])?;
    stage.finishes_untouched(&honest)
}

/// The ballast stays, so nothing but a release lets the job go on.
fn cannot_start_again(machine: &mut Machine, is_stopped: bool) -> Result<()> {
    let mut stage = plain_service(machine, "")?;
    // With no gate, its call takes what there is, and fails.
    stage.promises.lowest.disk = 0;
    let paused = waits_at_the_gate(&mut stage)?;
    // A mistake in its settings would end the restarts.
    let overrides = "/run/systemd/system/condor-watchdog.service.d";
    fs::create_dir_all(overrides)?;
    fs::write(format!("{overrides}/crash.conf"), "[Service]\nExecStart=\nExecStart=/bin/false\n")?;
    sh("systemctl daemon-reload")?;
    signal("KILL")?;
    let mut start = Instant::now();
    stage.pass(Duration::from_secs(4))?;
    ensure!(paused.is_paused(), "the pause did not outlive the daemon");
    if is_stopped {
        sh("systemctl stop condor-watchdog")?;
        start = Instant::now();
    }
    stage.while_running(&paused, "is resumed", || !paused.is_paused())?;
    let (took, most) =
        (start.elapsed(), if is_stopped { Duration::from_secs(3) } else { FAILS_OPEN_WITHIN });
    ensure!(took < most, "it was resumed after {took:?}");
    stage.note(format!("resumed after {:.1} s", took.as_secs_f64()));
    stage.finishes(&paused)?;
    nothing_is_left()
}

fn says_once(machine: &mut Machine) -> Result<()> {
    let mut stage = plain_service(machine, "")?;
    let since = sh("date +@%s")?;
    fs::write(CONFIG, "no_such_key = 1")?;
    ensure!(sh("systemctl restart condor-watchdog").is_err(), "it has started");
    stage.pass(Duration::from_secs(6))?;
    let log = sh(&format!("journalctl --unit condor-watchdog --since {since} --output cat"))?;
    let complaints = log.lines().filter(|line| line.contains("no_such_key")).count();
    ensure!(complaints == 1, "it has said so {complaints} times");
    fs::write(CONFIG, &stage.settings)?;
    sh("systemctl start condor-watchdog")?;
    stage.until_guarding()
}

/// HTCondor's tools are the daemon's children, and choose their settings by that name.
fn follows_the_name(machine: &mut Machine) -> Result<()> {
    let _stage = plain_service(machine, "")?;
    let seen = sh("hostname named-later
         daemon=$(systemctl show --value --property=MainPID condor-watchdog)
         nsenter --target $daemon --uts hostname; hostname node")?;
    ensure!(seen == "named-later", "the daemon's host is {seen}");
    Ok(())
}

fn nothing_is_left() -> Result<()> {
    let left = sh(&format!(
        "cd {PARENT}; grep -svH ^max memory.swap.max */memory.high */cpu.max || true
         grep -sH 1 */cgroup.freeze || true; ls -d /sys/fs/bpf/condor-watchdog/probes-* ../condor-watchdog-* 2> /dev/null || true"
    ))?;
    ensure!(left.is_empty(), "this is left: {left}");
    Ok(())
}

/// A runaway needs well under a second to reach the reserve beside it.
fn fills_most_of_the_partition(stage: &mut Stage, work: &str) -> Result<Job> {
    let size = stage.headroom()?.disk / MIB - 140;
    stage.start(&Spec::new("honest", &format!("fallocate:{size} {work}")).disk(size + 50))
}

fn no_gap(machine: &mut Machine) -> Result<()> {
    let mut stage = plain_service(machine, "disk.per_core = '1M'")?;
    let honest = fills_most_of_the_partition(&mut stage, "work-appending")?;
    runs_away_during(&mut stage, "restart", "systemctl restart condor-watchdog")?;
    runs_away_during(&mut stage, "upgrade", UPGRADE)?;
    let outside = "exec dd if=/dev/zero of=/scratch/tmp/out bs=128k";
    sh("mkdir -m 1777 /scratch/tmp")?;
    let runaway = stage.start(&Spec::shell("outside", outside))?;
    signal("KILL")?;
    runaway.go();
    Disk.is_held(&mut stage, &runaway, &["Largest file: /scratch/tmp/out"])?;
    stage.finishes_untouched(&honest)
}

/// Its probes stay on guard meanwhile, and what it has stored is read whole.
fn from_the_last_release(machine: &mut Machine) -> Result<()> {
    let setup =
        Setup { settings: "disk.per_core = '1M'", starts_no_daemon: true, ..Setup::default() };
    let mut stage = Stage::new(machine, &setup)?;
    fs::create_dir_all("/etc/condor-watchdog")?;
    fs::write(CONFIG, &stage.settings)?;
    sh("dpkg --force-confold -i /mnt/last-release.package")?;
    stage.has_service = true;
    stage.until_guarding()?;
    let honest = fills_most_of_the_partition(&mut stage, "work-appending")?;
    let before = stage.start(&Spec::new("before", "wait append"))?;
    before.go();
    Disk.is_held(&mut stage, &before, &[])?;

    runs_away_during(&mut stage, "upgrade", UPGRADE)?;
    sh("systemctl is-active condor-watchdog-keeper")?;
    verdict_on(&before.id)?;
    says(&format!("condor-watchdog explain {}", before.id), &["condor-watchdog: job used"])?;
    stage.ask_until("the totals have both verdicts", || {
        let report: Value = serde_json::from_str(&sh("condor-watchdog report --json")?)?;
        Ok(report["owners"][0]["verdicts"] == 2)
    })?;
    stage.finishes_untouched(&honest)
}

/// Lets a runaway go once that command line has ended the daemon, and waits for its hold.
fn runs_away_during(stage: &mut Stage, name: &str, line: &str) -> Result<()> {
    let runaway = stage.start(&Spec::new(name, "wait append"))?;
    let old = format!("/proc/{}", sh("systemctl show --value --property=MainPID condor-watchdog")?);
    let mut change = Command::new("sh").args(["-c", line]).stdout(Stdio::null()).spawn()?;
    stage.until("the old daemon has gone", |_| Ok(!fs::exists(&old)?))?;
    runaway.go();
    Disk.is_held(stage, &runaway, &[])?;
    ensure!(change.wait()?.success(), "`{line}` failed");
    Ok(())
}

/// One job is braked and cleared all the time, one waits slowed, and around each kill a new one runs away. After each
/// short series of kills the service is stopped, which must leave nothing behind.
fn killed_at_random(machine: &mut Machine, kills: u32) -> Result<()> {
    // The unit's own rest of a second would leave time for half as many kills.
    let overrides = "/run/systemd/system/condor-watchdog.service.d";
    fs::create_dir_all(overrides)?;
    fs::write(format!("{overrides}/rest.conf"), "[Service]\nRestartSec=100ms\n")?;
    let mut stage = plain_service(machine, "disk.job_limit = '3x'\ndisk.per_core = '1M'")?;
    // If it appended, it would be past its request after a few hundred kills.
    let honest = fills_most_of_the_partition(&mut stage, "work")?;
    let writer = stage.start(&Spec::new("writer", "threads:2:checksum-bursts").disk(1))?;
    // The gate takes its call at its word. Once that is let go, the kernel refuses it.
    let line = "ulimit -v 500000; exec workload keep-asking-in-vain:4000";
    let waiter = stage.start(&Spec::shell("waiter", line).memory(5000))?;
    waiter.go();
    let (mut random, mut killed, mut while_slowed) = (fastrand::Rng::with_seed(21), 0, 0);
    stage.deadline = Duration::from_secs(60);
    let (start, mut runaways) = (Instant::now(), 0);
    while killed < kills {
        let series = Instant::now();
        runaways += 1;
        let runaway = stage.submit(&Spec::new(&format!("runaway{killed}"), "append").disk(40))?;
        // The first kill meets a daemon at work, and the others one at any point of its start.
        let mut wait = Duration::from_millis(random.u64(..1000));
        while series.elapsed() + wait < LONGEST_SERIES {
            stage.pass(wait)?;
            // Most waits are short, or a thousand kills would take all day.
            let rest = LONGEST_SERIES.saturating_sub(series.elapsed());
            wait = rest.mul_f64(random.f64().powi(3)).max(Duration::from_millis(300));
            let was_slowed = [&runaway, &writer, &waiter].into_iter().any(Job::is_slowed);
            if kill_the_daemon()? {
                (killed, while_slowed) = (killed + 1, while_slowed + u32::from(was_slowed));
            }
        }
        stage.ends(&runaway, &Outcome::Preempted)?;
        stage.until_guarding()?;
        sh("systemctl stop condor-watchdog")?;
        nothing_is_left()?;
        for job in [&writer, &waiter] {
            let rounds = job.rounds();
            stage.while_running(job, "runs on", || job.rounds() > rounds)?;
        }
        sh("systemctl start condor-watchdog")?;
        // Until the keeper has seen this daemon, its start counts towards a crash loop too.
        stage.pass(Duration::from_millis(1500))?;
        println!("guest: {killed} kills in {} s", start.elapsed().as_secs());
    }
    stage.note(format!("{killed} kills, {while_slowed} with a job slowed, {runaways} runaways"));
    stage.note_lowest_disk();
    sh("systemctl stop condor-watchdog")?;
    stage.finishes(&waiter)?;
    stage.finishes(&writer)?;
    stage.finishes(&honest)
}

/// Returns whether there was one.
fn kill_the_daemon() -> Result<bool> {
    let processes = "/sys/fs/cgroup/system.slice/condor-watchdog.service/cgroup.procs";
    let listing = fs::read_to_string(processes).unwrap_or_default();
    let Some(pid) = listing.lines().next() else { return Ok(false) };
    Ok(kill(Pid::from_raw(pid.parse()?), Signal::SIGKILL).is_ok())
}
