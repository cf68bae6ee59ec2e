//! A pilot loses the one payload that is to blame, and goes whole only if that does not help.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use watchdog_tests::MIB;

use super::{inner_job, outcome_of, script};
use crate::machine::{EXECUTE, Machine, sh};
use crate::scenarios::runaway::Resource::{Disk, Memory};
use crate::scenarios::views::says;
use crate::stage::watchdog::{events, has_event, job_status, verdict_on};
use crate::stage::{Job, Outcome, PARENT, Spec, Stage};

const SETTINGS: &str = "pilots.users = ['atlas']\ndisk.per_core = '1M'\n";
const CLEANS_UP: &str = "rm -r wild";

struct Pilot {
    job: Job,
    steady: Job,
    wild: Job,
}

impl Pilot {
    /// `steps` are the wild payload's, and must have a `wait`.
    fn start(stage: &mut Stage, steps: &str, clearing_up: &str, disk: u64) -> Result<Self> {
        let (steady, wild) = (inner_job("steady")?, inner_job("wild")?);
        let spec = script("pilot", include_str!("pilot.sh"), &[steps, clearing_up])?;
        let job = stage.submit(&spec.disk(disk).submit("owner = 'atlas'"))?;
        stage.while_running(&job, "has both payloads", || steady.is_ready() && wild.is_ready())?;
        if stage.watchdog.is_some() {
            let listed = || anyhow::Ok(job_status("pilot")?["payloads"].as_array().map(Vec::len));
            stage.ask_until("status has the payloads", || Ok(listed()? == Some(2)))?;
        }
        Ok(Self { job, steady, wild })
    }

    fn loses_the_wild_payload(&self, stage: &mut Stage, phrase: &str) -> Result<()> {
        // The kernel counts the process twice: by itself, and with its cgroup.
        stage.promises.oom_kills = if stage.watchdog.is_some() { 2 } else { 0 };
        self.wild.go();
        let exit_code =
            || fs::read_to_string(format!("{EXECUTE}/pilot/exit-code")).unwrap_or_default();
        stage.while_running(&self.job, "sees its payload end", || !exit_code().is_empty())?;
        ensure!(exit_code() == "137\n", "the payload ended with {}", exit_code());
        let verdict = verdict_on("pilot")?;
        let names_it = verdict["payload"] == "wild" && verdict["action"] == "end_payload";
        let reason = verdict["message"].as_str().unwrap_or_default();
        ensure!(names_it && reason.contains(phrase), "the verdict is {verdict}");
        ensure!(outcome_of(stage, &self.job, 1)?["outcome"] == "payload_ended");
        let after = sh(&format!(
            "cd {PARENT}/pilot/wild; cat memory.max memory.swap.max memory.oom.group
             grep '^oom_kill' memory.events"
        ))?;
        ensure!(
            after.starts_with("max\nmax\n0\noom_kill") && !after.ends_with(" 0"),
            "its cgroup has {after}"
        );
        Ok(())
    }

    fn completes(&self, stage: &mut Stage) -> Result<()> {
        // By then the room counts as back, and a second verdict would have come.
        stage.pass(Duration::from_secs(5))?;
        let before = self.steady.rounds();
        stage.while_running(&self.job, "works on", || self.steady.rounds() > before)?;
        self.steady.progress.should_finish.store(true, Relaxed);
        stage.ends(&self.job, &Outcome::Completed)?;
        ensure!(events("verdict")?.len() == 1, "there was a further verdict");
        let resumes = events("resume")?;
        let longest =
            resumes.iter().filter_map(|it| it["paused_seconds"].as_f64()).fold(0.0, f64::max);
        stage.note(format!("the sibling paused for {longest:.1} s"));
        Ok(())
    }
}

pub fn memory(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, SETTINGS)?;
    stage.promises.no_swap_at_all = true;
    let honest = stage.start(&Memory.large_honest())?;
    let pilot = Pilot::start(&mut stage, "wait hold", CLEANS_UP, 50)?;
    pilot.loses_the_wild_payload(&mut stage, "of memory, against an equal share of 6")?;
    says("condor-watchdog status", &["PAYLOAD", "steady"])?;
    stage.ask_until("explain has the outcome", || {
        Ok(sh("condor-watchdog explain pilot")?.contains("lost its payload wild at"))
    })?;
    pilot.completes(&mut stage)?;
    stage.finishes_untouched(&honest)
}

/// It has requested 128 MiB, and gives each payload a slot of 120.
pub fn overloaded(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, &format!("{SETTINGS}memory.job_limit = '1x'"))?;
    let pilot = Pilot::start(&mut stage, "wait hold-small:110 work", CLEANS_UP, 50)?;
    let set_the_slots = |size| {
        sh(&format!("cd {PARENT}/pilot; echo {size} | tee steady/memory.max wild/memory.max"))
    };
    set_the_slots("120M")?;
    let has_them = || Ok(job_status("pilot")?["payloads"][1]["memory_limit"].is_u64());
    stage.ask_until("status has their limits", has_them)?;
    stage.promises.oom_kills = 2;
    pilot.wild.go();
    let exit_code = || fs::read_to_string(format!("{EXECUTE}/pilot/exit-code")).unwrap_or_default();
    stage.while_running(&pilot.job, "loses that payload", || exit_code() == "137\n")?;
    pilot.completes(&mut stage)
}

pub fn disk(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, SETTINGS)?;
    let honest = stage.start(&Disk.large_honest())?;
    let pilot = Pilot::start(&mut stage, "wait append", CLEANS_UP, 50)?;
    pilot.loses_the_wild_payload(&mut stage, "of disk, against an equal share of 2")?;
    pilot.completes(&mut stage)?;
    stage.finishes_untouched(&honest)
}

/// The pilot is over only once the partition is nearly at its floor, and a call takes it there.
pub fn at_the_floor(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, SETTINGS)?;
    stage.promises.lowest.disk = 8 * MIB;
    let request = (stage.headroom()?.disk / MIB - 20) * 10 / 11;
    let steps = format!("fallocate:{} wait append", request - 20);
    let pilot = Pilot::start(&mut stage, &steps, CLEANS_UP, request)?;
    pilot.loses_the_wild_payload(&mut stage, "of disk")?;
    stage.note_lowest_disk();
    pilot.completes(&mut stage)
}

pub fn goes_whole(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, &format!("{SETTINGS}pilots.deadline = '5s'"))?;
    let honest = stage.start(&Disk.large_honest())?;
    let untidy = Pilot::start(&mut stage, "wait append", "true", 50)?;
    untidy.loses_the_wild_payload(&mut stage, "of disk")?;
    Disk.is_held(&mut stage, &untidy.job, &[])?;
    ensure!(has_event("notice", "has not given back")?, "it went before its deadline");

    let in_one_cgroup = stage.start(&Spec::new("flat", "wait append").submit("owner = 'atlas'"))?;
    in_one_cgroup.go();
    Disk.is_held(&mut stage, &in_one_cgroup, &[])?;
    stage.finishes_untouched(&honest)
}

pub fn observed(machine: &mut Machine) -> Result<()> {
    let mut stage =
        Stage::plain(machine, &format!("{SETTINGS}mode = 'observe'\nmemory.job_limit = '2x'"))?;
    let pilot = Pilot::start(&mut stage, "wait hold:300 work", "true", 50)?;
    pilot.wild.go();
    stage.ask_until("it is reported", || Ok(verdict_on("pilot").is_ok()))?;
    says("condor-watchdog events", &["would end", "job pilot of atlas: ", "payload wild took"])?;
    says("condor-watchdog explain pilot", &["would have lost its payload wild"])?;
    let before = pilot.wild.rounds();
    stage.while_running(&pilot.job, "keeps its payload", || pilot.wild.rounds() > before + 20)
}
