//! Prints the screen of `top`, with its colours, on a node where one job leaks and one is over.

use std::time::Duration;

use anyhow::Result;

use crate::machine::{Machine, sh};
use crate::stage::{Spec, Stage};

/// It takes 15 s to name a leak, and the charts fill meanwhile.
const WATCHED_FOR: Duration = Duration::from_secs(30);

pub fn print(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.per_core = '100M'")?;
    let job = |name, owner, steps| Spec::new(name, steps).submit(&format!("owner = '{owner}'"));
    stage.start(&job("101.0", "genomics", "hold:350 append:60 work").memory(512).disk(100))?;
    stage.start(&job("102.0", "physics", "hold:190 work"))?;
    stage.start(&job("103.0", "physics", "hold:60 work-appending"))?;
    stage.start(&job("104.0", "climate", "hold:40 append:110 wait slowly:4:700:append"))?.go();
    sh("LANG=C.UTF-8 tmux new-session -d -x 110 -y 13 condor-watchdog top")?;
    stage.pass(WATCHED_FOR)?;
    println!("{}", sh("LANG=C.UTF-8 tmux capture-pane -p -e; tmux kill-server")?);
    Ok(())
}
