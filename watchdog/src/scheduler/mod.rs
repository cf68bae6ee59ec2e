//! What the daemon needs of a batch system: where jobs live, what they requested, how they end.

mod cgroup;
pub mod htcondor;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::config::{self, SchedulerKind};
use crate::measure::cgroup::{Base, Cgroup};
use crate::model::{Action, Claim, SlotName};

/// Where jobs will appear. It is known even while the scheduler is down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub base: Base,
    pub execute: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Census {
    pub claims: Vec<Claim>,
    /// How many cores each execute directory serves.
    pub cores: Vec<(PathBuf, u32)>,
    /// The user, beside root, who may use the control socket.
    pub service_user: Option<u32>,
}

pub struct Survey {
    pub site: Site,
    pub census: Result<Census>,
}

/// A verdict, ready for the scheduler.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub slot: SlotName,
    pub run: String,
    pub action: Action,
    pub reason: String,
    pub subcode: u32,
}

pub trait Scheduler {
    /// The best guess, until the first survey.
    fn base(&self) -> Base;

    fn is_job(&self, cgroup: &Cgroup) -> bool;

    /// Matches claims to `cgroups`, which all existed before the question was put.
    fn survey(&self, cgroups: Vec<Cgroup>) -> BoxFuture<'static, Result<Survey>>;

    /// The least time between two surveys.
    fn rest(&self) -> Duration;

    /// Called again and again with every verdict whose job has yet to end.
    fn preempt(&self, pending: &[(&Order, Option<&Cgroup>)]);

    /// Why a verdict would not be carried out just now.
    fn obstacle(&self) -> Option<String>;
}

pub fn new(settings: &config::Scheduler, relay: htcondor::Outbox) -> Result<Box<dyn Scheduler>> {
    Ok(match settings.kind {
        SchedulerKind::Htcondor => Box::new(htcondor::Htcondor::new(relay)?),
        SchedulerKind::Cgroup => Box::new(cgroup::PlainCgroups::new(settings)?),
    })
}
