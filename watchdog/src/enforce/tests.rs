//! Directories of plain files stand in for cgroups. The processes are real.

use std::fs;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use procfs::process::Process;
use rustix::process::Signal;
use tempfile::TempDir;
use watchdog_ebpf::Target;

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::changes::{CPU_MAX, FREEZE, MEMORY_HIGH, Restored};
use super::slowing::{LEAST_TIME, RENEW_EVERY};
use super::*;
use crate::measure::cgroup::CgroupFiles;

/// A write does not truncate a plain file, so all quotas here are equally long.
const SITES_OWN: &str = "50000 100000";
const CONDEMNED: Restraint = Restraint { freezes: true, slows: false, throttles_memory: false };

struct Bench {
    cgroup: Cgroup,
    changes: Changes,
    restraints: Restraints,
    now: Instant,
    _root: TempDir,
}

impl Bench {
    /// The job's one thread is this process's.
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("job");
        fs::create_dir(&path).unwrap();
        let thread = std::process::id().to_string();
        let files = [
            (FREEZE, "0"),
            (CPU_MAX, SITES_OWN),
            (MEMORY_HIGH, "max"),
            ("cgroup.threads", &thread),
        ];
        files.iter().for_each(|(name, value)| fs::write(path.join(name), value).unwrap());
        let changes = Changes(root.path().join("changes"));
        let restraints = Restraints::new(changes.clone()).unwrap();
        let cgroup = Cgroup::at(&path).unwrap();
        Self { cgroup, changes, restraints, now: Instant::now(), _root: root }
    }

    /// Each call comes late enough to renew the slowing.
    fn apply(&mut self, restraint: Restraint) -> Option<Shortfall> {
        self.now += RENEW_EVERY;
        self.restraints.apply(&self.cgroup, restraint, self.now)
    }

    fn lift(&mut self) -> Result<(), JobState> {
        self.restraints.lift(self.cgroup.id).map_err(|unresumed| unresumed.state)
    }

    fn settings(&self) -> [String; 2] {
        [CPU_MAX, FREEZE].map(|name| self.cgroup.read(name).unwrap_or_default())
    }

    fn notes(&self) -> usize {
        fs::read_dir(&self.changes.0).into_iter().flatten().count()
    }

    /// Meanwhile the setting can be neither read nor written, even by root.
    fn while_broken<T>(&mut self, setting: &str, act: impl FnOnce(&mut Self) -> T) -> T {
        let file = self.cgroup.path.join(setting);
        let directory = file.with_added_extension("broken");
        // In one step: to another thread, a missing file would mean that the cgroup has gone.
        let swap = || renameat_with(CWD, &file, CWD, &directory, RenameFlags::EXCHANGE).unwrap();
        fs::create_dir(&directory).unwrap();
        swap();
        let outcome = act(self);
        swap();
        fs::remove_dir(&directory).unwrap();
        outcome
    }
}

#[test]
fn a_pause_only_slows_and_gives_the_sites_own_quota_back() {
    let mut bench = Bench::new();
    assert_eq!([bench.apply(Restraint::SLOW), bench.apply(Restraint::SLOW)], [None, None]);
    assert_eq!(bench.settings(), [LEAST_TIME, "0"]);
    assert_eq!(bench.lift(), Ok(()));
    assert_eq!((bench.settings(), bench.notes()), ([SITES_OWN, "0"].map(String::from), 0));
}

#[test]
fn a_quota_that_the_site_sets_during_a_pause_is_the_one_that_stays() {
    for is_renewed_in_between in [false, true] {
        let mut bench = Bench::new();
        bench.apply(Restraint::SLOW);
        bench.cgroup.write(CPU_MAX, "25000 100000").unwrap();
        if is_renewed_in_between {
            bench.apply(Restraint::SLOW);
            assert_eq!(bench.settings()[0], LEAST_TIME);
        }
        assert_eq!(bench.lift(), Ok(()));
        assert_eq!(bench.settings()[0], "25000 100000");
    }
}

#[test]
fn a_job_without_the_cpu_controller_is_frozen_instead() {
    let mut bench = Bench::new();
    fs::remove_file(bench.cgroup.path.join(CPU_MAX)).unwrap();
    let instead = Shortfall::FrozenInstead("its cgroup lacks the cpu controller".into());
    assert_eq!(bench.apply(Restraint::SLOW), Some(instead));
    assert_eq!(bench.settings()[1], "1");
    assert_eq!((bench.lift(), bench.settings()[1].as_str()), (Ok(()), "0"));
}

#[test]
fn a_job_that_can_be_neither_slowed_nor_frozen_is_tried_again() {
    let mut bench = Bench::new();
    let apply = |bench: &mut Bench| bench.apply(Restraint::SLOW);
    let outcome = bench.while_broken(CPU_MAX, |bench| bench.while_broken(FREEZE, apply));
    let at_once = bench.restraints.apply(&bench.cgroup, Restraint::SLOW, bench.now);
    assert_eq!((outcome, at_once), (Some(Shortfall::NotHeld), None));
    assert_eq!(bench.settings(), [LEAST_TIME, "0"]);
}

#[test]
fn a_job_that_is_condemned_or_killed_gets_its_time_back() {
    let mut bench = Bench::new();
    bench.apply(Restraint::SLOW);
    bench.apply(CONDEMNED);
    assert_eq!(bench.settings(), [SITES_OWN, "1"]);

    let (mut bench, mut process) = (Bench::new(), Sleeper::start());
    fs::write(bench.cgroup.path.join("cgroup.threads"), process.0.id().to_string()).unwrap();
    bench.apply(Restraint::SLOW);
    assert_eq!(bench.settings()[0], LEAST_TIME);
    process.0.kill().unwrap();
    process.until_in_state('Z');
    bench.apply(Restraint::SLOW);
    assert_eq!(bench.settings()[0], SITES_OWN);
}

#[test]
fn a_resume_that_fails_keeps_its_note_and_works_the_next_time() {
    let cases =
        [(Restraint::SLOW, CPU_MAX, JobState::Slowed), (CONDEMNED, FREEZE, JobState::Frozen)];
    for (restraint, setting, state) in cases {
        let mut bench = Bench::new();
        bench.apply(restraint);
        assert_eq!((bench.while_broken(setting, Bench::lift), bench.notes()), (Err(state), 1));
        assert_eq!((bench.lift(), bench.notes()), (Ok(()), 0));
        assert_eq!(bench.settings(), [SITES_OWN, "0"]);
    }
}

#[test]
fn a_release_that_fails_keeps_its_note_too() {
    let mut bench = Bench::new();
    bench.apply(Restraint::SLOW);
    let release = |bench: &mut Bench| bench.changes.restore_all(|_, _| true);
    assert!(matches!(bench.while_broken(CPU_MAX, release)[..], [Err(_)]));
    assert!(matches!(release(&mut bench)[..], [Ok(Restored::AsNoted)]));
    assert_eq!((bench.settings()[0].as_str(), bench.notes()), (SITES_OWN, 0));
}

#[test]
fn a_suspension_during_a_pause_outlasts_it() {
    for restraint in [Restraint::SLOW, CONDEMNED] {
        let mut bench = Bench::new();
        bench.apply(restraint);
        bench.cgroup.write(FREEZE, "1").unwrap();
        assert_eq!((bench.lift(), bench.notes()), (Ok(()), 0));
        assert_eq!(bench.settings(), [SITES_OWN, "1"]);
    }
}

struct Sleeper(Child);

impl Sleeper {
    fn start() -> Self {
        Self(Command::new("sleep").arg("600").spawn().unwrap())
    }

    fn stat(&self) -> procfs::process::Stat {
        Process::new(self.0.id() as i32).unwrap().stat().unwrap()
    }

    fn until_in_state(&self, state: char) {
        let is_there = |_| {
            std::thread::sleep(Duration::from_millis(2));
            self.stat().state == state
        };
        assert!((0..5000).any(is_there), "it never got to the state {state}");
    }

    /// Stops it, and gives the note that a probe would have made.
    fn stop(&self) -> (StopKey, Stop) {
        signals::send(self.0.id() as i32, Signal::STOP, |_, _| true).unwrap();
        self.until_in_state('T');
        let started = self.stat().starttime * (1_000_000_000 / procfs::ticks_per_second());
        let stop = Stop { job: 1, started, target: Target::NODE_MEMORY };
        (StopKey { pid: self.0.id(), generation: 0 }, stop)
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn only_the_process_that_was_stopped_is_continued() {
    let process = Sleeper::start();
    let (key, stop) = process.stop();
    let resume = |stop| parents::resume(key, stop, &mut Parents::default()).unwrap();
    assert!(!resume(Stop { started: 0, ..stop }), "an earlier one had the same pid");
    assert_eq!(process.stat().state, 'T');
    assert!(resume(stop));
    process.until_in_state('S');
    drop(process);
    assert!(!resume(stop));
}

/// The limit would fail the tests in other threads, so this one runs itself in a process of its own.
#[test]
fn running_out_of_descriptors_is_neither_damage_nor_a_resume() {
    const IS_ALONE: &str = "WATCHDOG_TEST_IS_ALONE";
    if std::env::var_os(IS_ALONE).is_none() {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let output = command.arg("running_out_of_descriptors_is").env(IS_ALONE, "1").output();
        let printed = String::from_utf8(output.unwrap().stdout).unwrap();
        return assert!(printed.contains("ok. 1 passed"), "{printed}");
    }
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    let (mut bench, process) = (Bench::new(), Sleeper::start());
    bench.apply(Restraint::SLOW);
    let (key, stop) = process.stop();
    let (usual, most) = getrlimit(RLIMIT_NOFILE).unwrap();

    setrlimit(RLIMIT_NOFILE, 3, most).unwrap();
    assert_eq!(bench.apply(Restraint::SLOW), None, "it is still slowed");
    assert!(matches!(bench.changes.restore_all(|_, _| true)[..], [Err(_)]));
    assert_eq!(bench.lift(), Err(JobState::Slowed));
    assert!(parents::resume(key, stop, &mut Parents::default()).is_err());

    setrlimit(RLIMIT_NOFILE, usual, most).unwrap();
    assert_eq!((bench.lift(), bench.settings()[0].as_str()), (Ok(()), SITES_OWN));
    assert!(parents::resume(key, stop, &mut Parents::default()).unwrap());
}

#[test]
fn a_payload_that_outlives_its_kill_is_thawed_however_long_that_fails() {
    let mut bench = Bench::new();
    let (changes, payload) = (bench.changes.clone(), bench.cgroup.clone());
    changes.set(&payload, FREEZE, "1").unwrap();
    let (report, reports) = std::sync::mpsc::channel();
    let kill = bench.while_broken(FREEZE, |_| {
        let kill = std::thread::spawn(move || {
            oom_kill::kill_and_restore(&changes, &payload, |it| report.send(it).unwrap());
        });
        assert!(reports.recv().unwrap().is_err());
        kill
    });
    kill.join().unwrap();
    assert_eq!((bench.settings()[1].as_str(), bench.notes()), ("0", 0));
}
