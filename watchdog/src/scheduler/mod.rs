//! What the daemon needs of a batch system: where jobs live, what they requested, how they end.

mod cgroup;
pub mod htcondor;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::config::{self, Mode, SchedulerKind};
use crate::measure::cgroup::{Base, Cgroup};
use crate::model::{Action, Bytes, Claim, Finding, SlotName, Text};

/// Where jobs will appear. It is known even while the scheduler is down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub base: Base,
    pub execute: Vec<PathBuf>,
}

/// What one slot has to give, whether or not it has a job.
#[derive(Debug)]
pub struct Provision {
    pub execute: PathBuf,
    pub cores: u32,
    pub memory: Bytes,
    pub disk: Bytes,
}

#[derive(Debug)]
pub struct Census {
    pub claims: Vec<Claim>,
    pub slots: Vec<Provision>,
    /// Whether the daemon's heartbeat has made the round trip.
    pub has_echo: bool,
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

/// The node's state, for the pool to see.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vitals {
    pub health: Health,
    pub memory: Option<Room>,
    /// Of the partition with the least above its reserve.
    pub disk: Option<Room>,
    #[serde(default)]
    pub verdicts: RecentVerdicts,
}

/// Of the last 24 hours.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentVerdicts {
    pub count: u64,
    pub last: Option<LastVerdict>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastVerdict {
    /// Seconds since 1970.
    pub time: u64,
    pub action: Action,
    pub enforced: bool,
    pub job: Text,
    pub owner: Option<Text>,
    pub resource: Text,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Guarding,
    Observing,
    Disarmed,
    Degraded,
    #[default]
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Room {
    pub headroom: u64,
    pub reserve: u64,
}

pub trait Scheduler {
    /// The best guess, until the first survey.
    fn base(&self) -> Base;

    fn is_job(&self, cgroup: &Cgroup) -> bool;

    fn site(&self) -> BoxFuture<'static, Result<Site>>;

    /// Matches claims to `cgroups`, which all existed before the question was put.
    fn survey(&self, cgroups: Vec<Cgroup>) -> BoxFuture<'static, Result<Survey>>;

    /// The least time between two surveys.
    fn rest(&self) -> Duration;

    /// Called again and again with every verdict whose job has yet to end.
    fn publish(
        &self,
        pending: &[(&Order, Option<&Cgroup>)],
        closes_admission: bool,
        vitals: Vitals,
    );

    /// Whether anything is there to take what is published.
    fn listens(&self) -> bool;

    /// The last resort for a verdict that is overdue.
    fn force_out(&self, claim: &Claim) -> BoxFuture<'static, Result<()>>;

    /// Prepares for the watchdog itself to kill the job. False if that might count as its completion.
    fn allows_kill(&self, claim: &Claim) -> bool;

    /// What `force_out` does, as the end of an alarm.
    fn fallback(&self) -> &'static str;

    /// What `check` should say of the scheduler's own settings.
    fn audit(&self, mode: Mode) -> BoxFuture<'static, Result<Vec<Finding>>>;
}

pub fn new(settings: &config::Scheduler, relay: htcondor::Outbox) -> Result<Box<dyn Scheduler>> {
    Ok(match settings.kind {
        SchedulerKind::Htcondor => Box::new(htcondor::Htcondor::new(relay)?),
        SchedulerKind::Cgroup => Box::new(cgroup::PlainCgroups::new(settings)?),
    })
}
