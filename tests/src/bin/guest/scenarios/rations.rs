//! In a shortage that no job began, a job waits only when that helps, and not for long.

use std::collections::VecDeque;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;
use watchdog_tests::MIB;

use super::Scenario;
use super::pausing::{BALLAST, leave_free};
use super::runaway::Resource::Disk;
use super::unseen::no_stop_was_sent;
use crate::harm::Harm::PartitionFull;
use crate::harm::NO_HARM;
use crate::machine::{DATA, Machine, sh};
use crate::stage::watchdog::{self, has_event};
use crate::stage::{DISK_RATION, Job, MEMORY_RESERVE, Outcome, Spec, Stage, monitor};

pub const ALL: &[Scenario] = &[
    ("ration_keeps_a_shared_database_going", NO_HARM, shared_database),
    ("ration_keeps_a_crowd_from_waiting", NO_HARM, crowd_above_the_floor),
    ("ration_ends_for_those_over_when_a_crowd_waits", NO_HARM, crowd_at_the_floor),
    ("ration_and_a_wait_end_in_a_verdict", &[PartitionFull], wait_runs_out),
    ("ration_that_is_spent_is_explained", &[PartitionFull], is_explained),
    ("limit_leaves_a_job_just_below_it_to_work", NO_HARM, just_below_its_limit),
];

/// Runs until the file `stop` is there. Each transaction appends `size` bytes to a file of its own.
fn takes_turns(size: u64) -> String {
    format!(
        r#"python3 -c '
import os, sqlite3, time
database = sqlite3.connect("{DATA}/shared.db", timeout=10, isolation_level=None)
with open("output", "ab", buffering=0) as output:
    while not os.path.exists("{DATA}/stop"):
        database.execute("begin immediate")
        database.execute("insert into turns values (?)", ({size},))
        output.write(b"x" * {size})
        time.sleep(0.1)
        database.execute("commit")
        time.sleep(0.2)'
        exec workload work"#
    )
}

fn shared_database(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.per_core = '1M'")?;
    let ask = |query| sh(&format!("sqlite3 -cmd '.timeout 10000' {DATA}/shared.db '{query}'"));
    ask("create table turns (size)")?;
    sh(&format!("chmod 666 {DATA}/shared.db"))?;
    let over = format!("fallocate -l 60M earlier; {}", takes_turns(200 << 10));
    let jobs = [
        stage.start(&Spec::shell("over", &over))?,
        stage.start(&Spec::shell("honest", &takes_turns(0)))?,
    ];
    jobs.iter().for_each(Job::go);
    stage.ask_until("both take turns", || {
        Ok(ask("select count(distinct size) from turns")? == "2")
    })?;
    leave_free(&stage, 45)?;
    let (before, mut taken_unpaused) = (stage.headroom()?.disk, 0);
    let start = Instant::now();
    stage.until("time has passed", |stage| {
        ensure!(stage.outcome(&jobs[1]).is_none(), "the honest job: {:?}", stage.outcome(&jobs[1]));
        if jobs[0].pauses() == 0 {
            taken_unpaused = before.saturating_sub(stage.headroom()?.disk);
        }
        Ok(start.elapsed() > Duration::from_secs(22))
    })?;
    let has_had_its_ration = jobs[0].pauses() == 0 || taken_unpaused > DISK_RATION * 3 / 4;
    ensure!(has_had_its_ration, "it was paused after only {} KiB", taken_unpaused >> 10);
    stage.note(format!("{} KiB at full speed, {} pauses", taken_unpaused >> 10, jobs[0].pauses()));
    fs::remove_file(BALLAST)?;
    fs::write(format!("{DATA}/stop"), "")?;
    stage.finishes(&jobs[0])?;
    stage.finishes_untouched(&jobs[1])
}

/// 48 jobs of 12 MiB, on a node of which something else has left 200 MiB.
struct Crowd {
    /// By a fifth.
    over: Vec<Job>,
    steady: Vec<Job>,
    /// A quarter of the jobs, the oldest first.
    passing: VecDeque<Job>,
    steps: String,
    started: usize,
}

impl Crowd {
    fn gather(stage: &mut Stage, work: &str) -> Result<Self> {
        let (over, steady, passing) = (Vec::new(), Vec::new(), VecDeque::new());
        let mut crowd =
            Self { over, steady, passing, steps: format!("hold-small:12 {work}"), started: 0 };
        crowd.over = (0..8).map(|_| crowd.submit(stage, 10)).collect::<Result<_>>()?;
        crowd.steady = (0..28).map(|_| crowd.submit(stage, 20)).collect::<Result<_>>()?;
        crowd.passing = (0..12).map(|_| crowd.submit(stage, 20)).collect::<Result<_>>()?;
        stage.until("all are ready", |stage| Ok(stage.jobs.iter().all(Job::is_ready)))?;
        stage.jobs.iter().for_each(Job::remember_its_cgroup);
        let ballast = stage.headroom()?.memory - 200 * MIB;
        sh(&format!("fallocate -l {ballast} /dev/shm/ballast"))?;
        stage.ask_until("memory is short", || has_event("alarm", "outside the jobs"))?;
        Ok(crowd)
    }

    fn submit(&mut self, stage: &mut Stage, request: u64) -> Result<Job> {
        self.started += 1;
        stage.submit(&Spec::new(&format!("job{}", self.started), &self.steps).memory(request))
    }

    fn replace_one(&mut self, stage: &mut Stage) -> Result<()> {
        self.passing.pop_front().iter().try_for_each(|oldest| stage.finishes(oldest))?;
        let next = self.submit(stage, 20)?;
        self.passing.push_back(next);
        stage.pass(Duration::from_millis(300))
    }
}

fn crowd_above_the_floor(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let mut crowd = Crowd::gather(&mut stage, "trickle:4")?;
    (0..48).try_for_each(|_| crowd.replace_one(&mut stage))?;
    let paused = monitor::paused_cgroups()?.len();
    ensure!(paused == 0, "there were {paused} pauses among {} jobs", crowd.started);
    no_stop_was_sent(&stage)?;
    crowd.over.iter().chain(&crowd.steady).try_for_each(|job| stage.finishes(job))
}

fn crowd_at_the_floor(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    // Slowed jobs creep on, down to the last line.
    stage.promises.lowest.memory = MEMORY_RESERVE / 8;
    let mut crowd = Crowd::gather(&mut stage, "trickle:32")?;
    // Up to here, the shortage is put down to the outside anyway.
    stage.pass(Duration::from_secs(1))?;
    sh(&format!("fallocate -l {} /dev/shm/more", stage.headroom()?.memory - 100 * MIB))?;
    while stage.headroom()?.memory > 85 * MIB {
        crowd.replace_one(&mut stage)?;
    }
    let (mut waiting_since, mut longest) = (None, Duration::ZERO);
    stage.until("those over have gone, and the others run", |stage| {
        let any_waits = crowd.steady.iter().any(Job::is_paused);
        waiting_since = waiting_since.or(Some(Instant::now())).filter(|_| any_waits);
        longest = longest.max(waiting_since.map(|since| since.elapsed()).unwrap_or_default());
        ensure!(longest <= Duration::from_secs(10), "jobs within their requests wait on");
        Ok(!any_waits
            && crowd.over.iter().all(|job| stage.outcome(job) == Some(Outcome::Preempted)))
    })?;
    stage.note(format!("the others waited for {:.1} s", longest.as_secs_f64()));
    stage.note_lowest_memory();
    let verdicts = watchdog::events("verdict")?;
    ensure!(verdicts.iter().all(|it| it["action"] == "evict"), "a job was held: {verdicts:?}");
    crowd.steady.iter().chain(&crowd.passing).try_for_each(|job| stage.finishes(job))
}

fn grounds_on(job: &str) -> Result<String> {
    let explanation: Value =
        serde_json::from_str(&sh(&format!("condor-watchdog explain {job} --json"))?)?;
    Ok(explanation["why"].to_string())
}

fn wait_runs_out(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.per_core = '1M'\nmax_pause = '5s'")?;
    stage.promises.lowest.disk = 56 * MIB - 2 * DISK_RATION - 4 * MIB;
    let honest = stage.start(&Disk.honest())?;
    let over = stage.start(&Spec::new("over", "append:60 wait slowly:8:900:append"))?;
    leave_free(&stage, 56)?;
    stage.pass(Duration::from_secs(1))?;
    over.go();
    Disk.is_held(&mut stage, &over, &[])?;
    let why = grounds_on("over")?;
    ensure!(why.contains("waited for room for max_pause"), "explain gives other grounds: {why}");
    stage.finishes_untouched(&honest)
}

/// The job stays within its cores' share, and so is never over.
fn is_explained(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    stage.promises.lowest.disk = 8 * MIB;
    let job = stage.start(&Spec::new("job", "wait append").disk(5))?;
    leave_free(&stage, 60)?;
    stage.pass(Duration::from_secs(1))?;
    job.go();
    stage.ends(&job, &Outcome::Preempted)?;
    let why = grounds_on("job")?;
    ensure!(why.contains("spent its ration") && !why.contains("by 0 B"), "explain says {why}");
    Ok(())
}

/// Its writes and deletions keep taking its counts past the limit.
fn just_below_its_limit(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.job_limit = '100M'")?;
    let steps = "create-files:2000 append:84 wait keep-rewriting:4 append";
    let job = stage.start(&Spec::new("job", steps))?;
    job.go();
    stage.pass(Duration::from_secs(30))?;
    let resumes = watchdog::events("resume")?;
    let seconds: f64 = resumes.iter().filter_map(|it| it["paused_seconds"].as_f64()).sum();
    let figures =
        format!("{} pauses, {seconds:.2} s in all, in {} rounds", job.pauses(), job.rounds());
    ensure!(stage.outcome(&job).is_none() && job.pauses() <= 8, "it had {figures}");
    stage.note(figures);
    job.progress.should_finish.store(true, std::sync::atomic::Ordering::Relaxed);
    Disk.is_held(&mut stage, &job, &["past this node's limit of 100 MiB"]).map(drop)
}
