//! A page is charged to the job that touched it first, which need not be the one that keeps it.

use anyhow::Result;
use watchdog_tests::MIB;

use crate::machine::{DATA, Machine, sh};
use crate::scenarios::runaway::Resource::Memory;
use crate::stage::{Job, MEMORY_RESERVE, Spec, Stage};

fn start_working(stage: &mut Stage, spec: &Spec) -> Result<Job> {
    let job = stage.start(spec)?;
    job.go();
    stage.while_running(&job, "is at work", || job.rounds() > 0)?;
    Ok(job)
}

/// One job reads a file of 1,000 MiB, and one with this request then locks it.
fn reader_and_locker(stage: &mut Stage, request: u64) -> Result<[Job; 2]> {
    sh(&format!("truncate -s 1000M {DATA}/shared"))?;
    let line = format!("cat {DATA}/shared > /dev/null; exec workload work");
    let reader = start_working(stage, &Spec::shell("reader", &line))?;
    let locker = Spec::new("locker", &format!("wait lock-file:{DATA}/shared work"));
    Ok([reader, start_working(stage, &locker.memory(request))?])
}

fn only_a_runaway_goes(stage: &mut Stage, innocents: [Job; 2]) -> Result<()> {
    let runaway = stage.start(&Memory.runaway())?;
    runaway.go();
    Memory.is_held(stage, &runaway, &[])?;
    innocents.iter().try_for_each(|job| stage.finishes_untouched(job))
}

pub fn reader_stays(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let innocents = reader_and_locker(&mut stage, 1100)?;
    only_a_runaway_goes(&mut stage, innocents)
}

pub fn locker_goes(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let [reader, locker] = reader_and_locker(&mut stage, 128)?;
    let size = (stage.headroom()?.memory - MEMORY_RESERVE) / MIB + 40;
    let honest = stage.start(&Spec::new("honest", &format!("hold:{size} work")).memory(size))?;
    Memory.is_held(&mut stage, &locker, &[])?;
    stage.finishes_untouched(&reader)?;
    stage.finishes_untouched(&honest)
}

pub fn sharers_stay(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let line =
        "head -c 800M /dev/zero > /dev/shm/table; exec workload map-file:/dev/shm/table work";
    let maker = start_working(&mut stage, &Spec::shell("maker", line))?;
    let user = Spec::new("user", "wait map-file:/dev/shm/table work").memory(900);
    let user = start_working(&mut stage, &user)?;
    only_a_runaway_goes(&mut stage, [maker, user])
}
