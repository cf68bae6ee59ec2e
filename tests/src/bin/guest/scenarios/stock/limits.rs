//! HTCondor's own limits stay what they were, and the watchdog says where they come first.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::owners::accounts_arrive;
use crate::machine::{DATA, Machine, sh};
use crate::scenarios::health::{self, ADDRESS};
use crate::scenarios::packages::with_a_pool;
use crate::scenarios::service::install_deb;
use crate::scenarios::views::says;
use crate::stage::condor::slot_ads;
use crate::stage::{Kind, Setup, Spec, Stage, watchdog};

/// That is stock until 24.7.
pub fn hard_limit_with_swap(machine: &mut Machine) -> Result<()> {
    let setup = Setup {
        kind: Kind::Condor,
        pool_settings: "DISABLE_SWAP_FOR_JOB = false",
        drop_in: Some(&sh("condor-watchdog condor-config")?),
        settings: &format!("metrics.listen = '{ADDRESS}'"),
        ..Setup::default()
    };
    let mut stage = Stage::new(machine, &setup)?;
    stage.promises.jobs_may_swap = true;
    let job = stage.start(&Spec::new("job", "wait hold-small:200 work"))?;
    job.go();
    stage.while_running(&job, "works", || job.rounds() > 0)?;
    ensure!(job.swapped() > 0, "HTCondor's limit has not bound it");

    let is_named = || Ok(watchdog::status()?["capped_jobs"][0] == *job.id);
    stage.ask_until("status names the job", is_named)?;
    says("condor-watchdog status", &["Memory is left to HTCondor", "condor-watchdog enable"])?;
    ensure!(
        health::value(&health::scrape()?, "scheduler_limit_first") == Some(1),
        "no metric says so"
    );
    stage.deadline = Duration::from_secs(30);
    stage.ask_until("the machine ad says so", || {
        Ok(slot_ads("WatchdogSchedulerLimitFirst")?.contains("true"))
    })?;
    stage.finishes_untouched(&job)
}

/// The volume group is four times the execute partition.
pub fn volumes(machine: &mut Machine) -> Result<()> {
    machine.prepare_for_volumes()?;
    let pool = format!(
        "STARTD_ENFORCE_DISK_LIMITS = true\nLVM_BACKING_FILE = {DATA}/.volumes.img\nLVM_BACKING_FILE_SIZE_MB = 4096"
    );
    let mut stage = with_a_pool(machine, &pool, "")?;
    install_deb()?;
    let printed = says("condor-watchdog enable", &["The watchdog guards this node"])?;
    ensure!(!printed.contains("RESERVED_DISK"), "it advises: {printed}");
    let status =
        accounts_arrive(&mut stage, &Spec::new("job", "hold:50 append:200 work").disk(300))?;
    ensure!(status["disk"]["used"].is_null(), "status has {status}");
    says("condor-watchdog status", &["HTCondor's to guard"]).map(drop)
}
