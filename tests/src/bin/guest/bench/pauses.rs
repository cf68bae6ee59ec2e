//! How long a job stays paused if the first measurement clears it.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;
use watchdog_tests::nanoseconds_since_boot;

use super::crowd::{Crowd, start_plain};
use super::{Spread, against, guard, print_heading, unguarded};
use crate::machine::Machine;
use crate::scenarios::pausing::have_the_kernel_stop;
use crate::stage::{Job, Spec, Stage, TIGHT_LIMIT};

const PAUSES: usize = 51;

pub fn run(machine: &mut Machine) -> Result<()> {
    print_heading(&["Quiet neighbours", "Pause", "Target"]);
    for neighbours in [0, 256] {
        let mut stage = unguarded(machine, TIGHT_LIMIT)?;
        let _crowd = Crowd::of(neighbours, start_plain)?;
        guard(&mut stage)?;
        let job = stage.start(&Spec::new("job", "checksum-writes"))?;
        let pauses = (0..PAUSES).map(|_| milliseconds_to_clear(&mut stage, &job));
        let pauses = Spread::of(pauses.collect::<Result<Vec<_>>>()?);
        let target = against(pauses.median, 10.0, " ms");
        println!("| {neighbours} | {} | {target} |", pauses.show(1, " ms"));
        stage.finishes(&job)?;
        stage.watchdog = None;
    }
    Ok(())
}

/// A running daemon renews the lines before a job reaches them, so it is stopped until the job is.
fn milliseconds_to_clear(stage: &mut Stage, job: &Job) -> Result<f64> {
    have_the_kernel_stop(stage, job, |_| Ok(()))?;
    let (before, start) = (job.resumptions(), nanoseconds_since_boot());
    stage.signal_watchdog(Signal::SIGCONT)?;
    // Asleep, the observer leaves the one core to the daemon.
    while job.resumptions() == before && nanoseconds_since_boot() - start < 1_000_000_000 {
        thread::sleep(Duration::from_millis(10));
    }
    stage.while_running(job, "is resumed", || job.resumptions() > before)?;
    Ok((job.progress.last_resumed.load(Relaxed) - start) as f64 / 1e6)
}
