//! The access point's defaults, and its limit on run time.

use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::{Reconfigured, recipe};
use crate::harm::Harm::TooMuchAdmitted;
use crate::machine::{Machine, sh};
use crate::stage::{Job, Outcome, Spec, Stage};

const WEEK: u64 = 7 * 24 * 3600;

fn asking_for(name: &str, seconds: u64) -> Spec {
    Spec::new(name, "work").submit(&format!("+RequestRuntime = {seconds}"))
}

fn is_held_after(stage: &mut Stage, job: &Job, seconds: u64) -> Result<()> {
    stage.ends(job, &Outcome::Preempted)?;
    let query = format!(
        "condor_q {} -af 'EnteredCurrentStatus - JobCurrentStartDate > {seconds}' HoldReason",
        job.id
    );
    let expected = format!(
        "true The job ran past its {seconds} seconds. Ask for more with +RequestRuntime = SECONDS, \
         up to {WEEK}."
    );
    stage.ask_until("the reason says so", || Ok(sh(&query)? == expected))
}

pub fn strict(machine: &mut Machine) -> Result<()> {
    let settings = [
        recipe(machine, "Access point: default requests")?,
        &recipe(machine, "Access point: run time")?.replace("3 * 3600", "20"),
        recipe(machine, "Execute node: run time")?,
        "PERIODIC_EXPR_INTERVAL = 3",
    ];
    let mut stage = Stage::condor(machine)?;
    let _pool = Reconfigured::new(&stage, &settings.concat())?;
    let Err(refusal) = stage.submit(&asking_for("too_long", WEEK + 1)) else {
        bail!(TooMuchAdmitted.seen("a job that asks for more than a week was accepted"));
    };
    let is_clear = refusal.to_string().contains("RequestRuntime must be from 1 to 604800 seconds.");
    ensure!(is_clear, "more than a week gave {refusal}");

    let week = stage.submit(&asking_for("week", WEEK))?;
    let longer = stage.submit(&asking_for("longer", 45))?;
    let usual = stage.submit(&Spec::new("usual", "work"))?;
    let bare = Spec::new("bare", "work").submit("hold = true\nrequest_memory =\nrequest_disk =");
    let bare = stage.submit(&bare)?;
    let requests = sh(&format!("condor_q {} -af RequestMemory RequestDisk", bare.id))?;
    ensure!(requests == "1500 3145728", "the default requests are {requests}");
    stage.deadline = Duration::from_secs(120);
    is_held_after(&mut stage, &usual, 20)?;
    is_held_after(&mut stage, &longer, 45)?;
    stage.finishes_untouched(&week)
}
