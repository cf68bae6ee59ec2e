//! What the daemon needs of a batch system: where jobs live, what they requested, how they end.

mod cgroup;
pub mod htcondor;
pub mod saved_verdicts;

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use crate::config::{self, Config, SchedulerKind};
use crate::model::{
    Base, Cgroup, Claim, Ending, Finding, JobKey, Order, SchedulerProfile, Site, Statement, Survey,
    Vitals,
};

/// Each call starts a stream of what the scheduler's agent on the node has to know, the latest first.
pub type Bulletins = Arc<dyn Fn() -> BoxStream<'static, serde_json::Value> + Send + Sync>;

pub trait Scheduler {
    fn profile(&self) -> SchedulerProfile;

    /// The best guess, until the first survey.
    fn base(&self) -> Base;

    fn is_job(&self, cgroup: &Cgroup) -> bool;

    /// The cgroups of jobs that are under no base.
    fn containers(&self) -> Vec<Cgroup>;

    fn site(&self) -> BoxFuture<'static, Result<Site>>;

    /// Matches claims to `cgroups`, which all existed before the question was put.
    fn survey(&self, cgroups: Vec<Cgroup>) -> BoxFuture<'static, Result<Survey>>;

    /// Called again and again with every verdict whose job has yet to end.
    fn publish(&self, pending: Vec<(Order, Vec<Cgroup>)>, closes_admission: bool, vitals: Vitals);

    /// Takes the accounts that have changed, for the scheduler's own history.
    fn take_accounts(&self, changes: &[(JobKey, Option<Statement>)]);

    /// For an order that is no longer pending, as its job has ended or it was withdrawn.
    fn outcome(&self, order: &Order, was_withdrawn: bool) -> BoxFuture<'static, Ending>;

    fn bulletins(&self) -> Bulletins;

    /// Whether anything is there to take what is published.
    fn listens(&self) -> bool;

    /// The last resort for a verdict that is overdue.
    fn force_out(&self, claim: &Claim) -> BoxFuture<'static, Result<()>>;

    /// Prepares for the watchdog itself to kill the job. False if that might count as its completion.
    fn allows_kill(&self, claim: &Claim) -> bool;

    /// For the start and each reload, so that the scheduler's own settings can follow.
    fn take_settings(&self, config: &Config);

    /// What `check` should say of the scheduler's own settings.
    fn audit(&self, config: &Config) -> BoxFuture<'static, Result<Vec<Finding>>>;
}

pub fn new(settings: &config::Scheduler) -> Result<Box<dyn Scheduler>> {
    Ok(match settings.kind {
        SchedulerKind::Htcondor => {
            Box::new(htcondor::Htcondor::new(settings.further_configs.clone())?)
        }
        SchedulerKind::Cgroup => Box::new(cgroup::PlainCgroups::new(settings)?),
    })
}
