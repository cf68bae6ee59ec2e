//! How much of its time a job is paused to be measured, if it works just below its limit.

use std::time::Duration;

use anyhow::Result;

use super::{against, guard, print_heading, unguarded};
use crate::machine::Machine;
use crate::stage::{Spec, watchdog};

const LASTS: Duration = Duration::from_secs(100);
const LIMITS: &str = "memory.job_limit = '100M'\ndisk.job_limit = '100M'";
const JOBS: [(&str, &str); 3] = [
    ("Holds 95 MiB, and allocates and frees 2 more", "hold-small:95 wait populate-and-free:2"),
    ("Has 93 MiB on disk, and writes and deletes 4 more", "append:93 wait keep-rewriting:4"),
    ("The same, with 2,000 files", "create-files:2000 append:85 wait keep-rewriting:4"),
];

pub fn run(machine: &mut Machine) -> Result<()> {
    print_heading(&["The job", "Pauses", "Time lost", "Target"]);
    for (name, steps) in JOBS {
        let mut stage = unguarded(machine, LIMITS)?;
        guard(&mut stage)?;
        let job = stage.start(&Spec::new("job", steps))?;
        let on_its_way_there = watchdog::events("resume")?.len();
        job.go();
        stage.pass(LASTS)?;
        let pauses = watchdog::events("resume")?.split_off(on_its_way_there);
        let seconds = pauses.iter().filter_map(|pause| pause["paused_seconds"].as_f64());
        let percent = 100.0 * seconds.fold(0.0, |sum, each| sum + each) / LASTS.as_secs_f64();
        println!("| {name} | {} | {percent:.2}% | {} |", pauses.len(), against(percent, 1.0, "%"));
        stage.finishes(&job)?;
    }
    Ok(())
}
