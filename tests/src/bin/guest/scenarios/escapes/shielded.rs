//! A shortage that began outside the jobs shields no runaway.

use std::time::Duration;

use anyhow::Result;
use watchdog_tests::MIB;

use crate::machine::Machine;
use crate::scenarios::pausing::leave_free;
use crate::stage::watchdog::has_event;
use crate::stage::{DISK_RATION, DISK_RESERVE, Setup, Spec, Stage};

/// The runaway stays far within its cores' share of the partition.
pub fn old_files(machine: &mut Machine) -> Result<()> {
    let setup = Setup { settings: "max_pause = '5s'", starts_no_daemon: true, ..Setup::default() };
    let mut stage = Stage::new(machine, &setup)?;
    // It is slowed only at the floor, and then creeps by as much as it writes in each tick.
    stage.promises.lowest.disk = DISK_RESERVE / 4 - DISK_RATION;
    let honest = stage.start(&Spec::new("honest", "append:10 work-appending").disk(20))?;
    let runaway = stage.start(&Spec::new("runaway", "wait append").disk(20))?;
    leave_free(&stage, 56)?;
    stage.start_watchdog()?;
    stage.ready(&runaway)?;
    runaway.go();
    stage.is_held(&runaway, 104, &["of disk (requested 20 MiB)"])?;
    stage.note_lowest_disk();
    stage.finishes(&honest)
}

/// It is over from the start, so it waits at the reserve, and is then let go.
pub fn pause_runs_out(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "max_pause = '3s'\ndisk.per_core = '1M'")?;
    stage.promises.lowest.disk = 30 * MIB;
    let honest = stage.start(&Spec::new("honest", "append:10 work-appending"))?;
    let runaway = stage.start(&Spec::new("runaway", "append:60 wait append"))?;
    leave_free(&stage, 56)?;
    stage.pass(Duration::from_secs(1))?;
    runaway.go();
    stage.is_held(&runaway, 104, &[])?;
    anyhow::ensure!(has_event("alarm", "outside the jobs")?, "the shortage was not the outside's");
    stage.note_lowest_disk();
    stage.finishes_untouched(&honest)
}
