//! What the daemon needs of a batch system: where jobs live, what they requested, how they end.

mod cgroup;
pub mod htcondor;
pub mod saved_verdicts;

use anyhow::Result;
use futures_util::future::BoxFuture;

use crate::config::{self, Config, Mode, SchedulerKind};
use crate::model::{
    Base, Census, Cgroup, Claim, Finding, MachineAd, Order, SchedulerProfile, Site,
};

pub struct Survey {
    pub site: Site,
    pub census: Result<Census>,
}

pub trait Scheduler {
    fn profile(&self) -> SchedulerProfile;

    /// The best guess, until the first survey.
    fn base(&self) -> Base;

    fn is_job(&self, cgroup: &Cgroup) -> bool;

    fn site(&self) -> BoxFuture<'static, Result<Site>>;

    /// Matches claims to `cgroups`, which all existed before the question was put.
    fn survey(&self, cgroups: Vec<Cgroup>) -> BoxFuture<'static, Result<Survey>>;

    /// Called again and again with every verdict whose job has yet to end.
    fn publish(&self, pending: Vec<(Order, Vec<Cgroup>)>, closes_admission: bool, ad: MachineAd);

    /// Whether anything is there to take what is published.
    fn listens(&self) -> bool;

    /// The last resort for a verdict that is overdue.
    fn force_out(&self, claim: &Claim) -> BoxFuture<'static, Result<()>>;

    /// Prepares for the watchdog itself to kill the job. False if that might count as its completion.
    fn allows_kill(&self, claim: &Claim) -> bool;

    /// For the start and each reload, so that the scheduler's own settings can follow.
    fn take_settings(&self, config: &Config);

    /// What `check` should say of the scheduler's own settings.
    fn audit(&self, mode: Mode) -> BoxFuture<'static, Result<Vec<Finding>>>;
}

pub fn new(settings: &config::Scheduler, relay: htcondor::Outbox) -> Result<Box<dyn Scheduler>> {
    Ok(match settings.kind {
        SchedulerKind::Htcondor => {
            Box::new(htcondor::Htcondor::new(settings.further_configs.clone(), relay)?)
        }
        SchedulerKind::Cgroup => Box::new(cgroup::PlainCgroups::new(settings)?),
    })
}
