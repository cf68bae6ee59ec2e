//! Beside so many jobs that the daemon measures them by turns, the right one still goes in time.

use std::time::Duration;

use anyhow::Result;
use watchdog_tests::MIB;

use super::Scenario;
use super::runaway::Resource::{Disk, Memory};
use crate::harm::Harm::{MemoryExhausted, OffenderRanOn};
use crate::machine::Machine;
use crate::stage::{Job, MEMORY_RESERVE, Spec, Stage};

const NEIGHBOURS: usize = 20;
/// By then every job has been measured, and waits for its turn.
const SETTLING: Duration = Duration::from_secs(7);

pub const ALL: &[Scenario] = &[
    ("crowd_hides_no_runaway", &[MemoryExhausted], runaways),
    ("crowd_is_judged_by_new_figures", &[OffenderRanOn], new_figures),
];

fn gather(stage: &mut Stage) -> Result<Vec<Job>> {
    let submit =
        |number| stage.submit(&Spec::new(&format!("busy{number}"), "prepare-busy:. busy:1"));
    let crowd = (0..NEIGHBOURS).map(submit).collect::<Result<Vec<_>>>()?;
    crowd.iter().try_for_each(|job| stage.ready(job)).map(|()| crowd)
}

fn runaways(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.per_core = '1M'")?;
    let mut honest = gather(&mut stage)?;
    honest.push(
        stage.start(&Spec::new("large", "hold:1000 fallocate:600 work").memory(1100).disk(700))?,
    );
    let memory = stage.start(&Spec::new("memory", "wait hold-small"))?;
    let disk = stage.start(&Spec::new("disk", "wait append"))?;
    for (resource, runaway) in [(Memory, memory), (Disk, disk)] {
        stage.pass(SETTLING)?;
        runaway.go();
        resource.is_held(&mut stage, &runaway, &[])?;
    }
    honest.iter().try_for_each(|job| stage.finishes_untouched(job))
}

/// Of two jobs that were over, the worse has since freed it all, which no probe sees.
fn new_figures(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "")?;
    let mut honest = gather(&mut stage)?;
    let tidy = stage.start(&Spec::new("tidy", "hold:400 wait exec workload work"))?;
    let over = stage.start(&Spec::new("over", "hold:300 work"))?;
    let size = (stage.headroom()?.memory - MEMORY_RESERVE) / MIB + 420;
    let grower =
        stage.start(&Spec::new("grower", &format!("wait hold:{size} work")).memory(size))?;
    stage.pass(SETTLING)?;
    tidy.go();
    stage.while_running(&tidy, "has freed it", || tidy.rounds() > 0)?;
    grower.go();
    Memory.is_held(&mut stage, &over, &[])?;
    honest.extend([tidy, grower]);
    honest.iter().try_for_each(|job| stage.finishes_untouched(job))
}
