//! An 8-core job gets its turn in a flood of one-core jobs.

use anyhow::{Result, ensure};

use super::{Reconfigured, recipe};
use crate::harm::Harm::TooMuchAdmitted;
use crate::machine::{Machine, sh};
use crate::stage::condor::event_log;
use crate::stage::{Job, Spec, Stage};

const FLOOD: usize = 40;
const CAP: i32 = 2;

pub fn on_a_node(machine: &mut Machine) -> Result<()> {
    let settings = recipe(machine, "Access point: one-core jobs on each node")?;
    in_a_flood(machine, settings)
}

pub fn in_the_pool(machine: &mut Machine) -> Result<()> {
    let limit =
        recipe(machine, "Central manager: one-core jobs")?.replace("5000", &CAP.to_string());
    let settings = limit + recipe(machine, "Access point: one-core jobs across the pool")?;
    in_a_flood(machine, &settings)
}

fn most_at_once(flood: &Job) -> i32 {
    let log = event_log(flood);
    let running = log.lines().scan(0, |running, line| {
        *running += i32::from(line.starts_with("001 (")) - i32::from(line.starts_with("005 ("));
        Some(*running)
    });
    running.max().unwrap_or(0)
}

/// The node's own cap binds only the jobs that request it, so one pool serves both recipes.
fn in_a_flood(machine: &mut Machine, settings: &str) -> Result<()> {
    let node = format!("NUM_CPUS = 10\n{}", recipe(machine, "Execute node: one-core jobs")?);
    let mut stage = Stage::condor_with(machine, &node, "")?;
    let _pool = Reconfigured::new(&stage, settings)?;
    let flood = Spec::new("flood", "exec /bin/sleep 10").copies(FLOOD);
    let flood = stage.submit(&flood)?;
    let ended = || event_log(&flood).matches("Job terminated.").count();
    let is_capped = || {
        let most = most_at_once(&flood);
        ensure!(most <= CAP, TooMuchAdmitted.seen(format!("{most} one-core jobs ran at once")));
        Ok(())
    };
    stage.until("the flood is under way", |_| is_capped().map(|()| ended() >= 2))?;
    let kinds = sh("condor_q -allusers -idle -af AutoClusterId | sort -u | wc -l")?;
    ensure!(kinds == "1", "the negotiator takes the idle jobs for {kinds} kinds");
    // HTCondor 25 offers the negotiator only the first 20 jobs of each submitter.
    let large = Spec::new("large", "work").cores(8).submit("accounting_group = group_other");
    let large = stage.start(&large)?;
    let before = ended();
    ensure!(before < FLOOD / 2, "the large job started only after {before} of the flood");
    stage.until("the flood goes on beside it", |_| Ok(ended() > before))?;
    stage.finishes_untouched(&large)?;
    stage.note(format!("started with {} of {FLOOD} one-core jobs still to end", FLOOD - before));
    is_capped()
}
