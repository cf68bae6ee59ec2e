//! Format 1 of a recording: one JSON object a line. A step holds only what differs from the last.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::model::{
    Action, Ask, Bytes, Cause, Claim, JobKey, JobSummary, OnTrial, Pause, Resource, SlotName,
    Terms, Text, Usage,
};

pub const VERSION: u32 = 1;
const NO_CEILING: u64 = u64::MAX;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line {
    /// Opens a file, and each later run of the daemon in it. Nothing carries over.
    CondorWatchdogRecording {
        version: u32,
    },
    /// As a configuration file.
    Settings(String),
    Step(Step),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    pub uptime_ns: u64,
    /// Since 1970.
    pub clock_ns: u64,
    #[serde(default, skip_serializing_if = "Changes::is_empty")]
    pub jobs: Changes<JobFacts>,
    #[serde(rename = "pools")]
    pub supplies: Vec<SupplyFacts>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub verdicts: Vec<PassedVerdict>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Changes<T> {
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    pub set: Vec<(JobKey, T)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gone: Vec<JobKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobFacts {
    pub name: Text,
    pub request: Option<Request>,
    pub is_exempt: bool,
    /// It has a verdict that still stands.
    pub is_sentenced: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    slot: Text,
    owner: Option<Text>,
    group: Option<Text>,
    cores: u32,
    memory: u64,
    disk: u64,
    started_ns: u64,
    starts: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SupplyFacts {
    pub resource: Resource,
    pub total: u64,
    pub cores: u32,
    pub headroom: u64,
    pub reserve: u64,
    pub is_settled: bool,
    pub is_thrashing: bool,
    pub may_evict: bool,
    pub arriving: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_behind: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub under_way: u64,
    pub outside_growth: u64,
    pub outside_rate: f64,
    #[serde(default, skip_serializing_if = "Changes::is_empty")]
    pub users: Changes<UseFacts>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UseFacts {
    amount: u64,
    #[serde(skip_serializing_if = "is_default")]
    stays: u64,
    /// If it is not the amount. `NO_CEILING` stands for none.
    #[serde(skip_serializing_if = "is_default")]
    ceiling: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_fresh: bool,
    #[serde(skip_serializing_if = "is_default")]
    is_awaited: bool,
    #[serde(skip_serializing_if = "is_default")]
    growth: u64,
    #[serde(skip_serializing_if = "is_default")]
    rate: f64,
    #[serde(skip_serializing_if = "is_default")]
    pub terms: TermsKind,
    #[serde(skip_serializing_if = "is_default")]
    pause: Option<PauseFacts>,
    #[serde(skip_serializing_if = "is_default")]
    on_trial: Option<OnTrial>,
    #[serde(skip_serializing_if = "is_default")]
    is_a_borrower: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TermsKind {
    #[default]
    Own,
    Visitor,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct PauseFacts {
    lasted_ns: u64,
    asks_at_least: u64,
    asks_at_most: u64,
    /// If it is not `asks_at_most`.
    #[serde(default, skip_serializing_if = "is_default")]
    largest_call: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PassedVerdict {
    pub job: JobKey,
    pub resource: Resource,
    pub action: Action,
    pub cause: Cause,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn nanoseconds_since_1970(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

pub fn time_at(nanoseconds_since_1970: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds_since_1970)
}

impl<T> Default for Changes<T> {
    fn default() -> Self {
        Self { set: Vec::new(), gone: Vec::new() }
    }
}

impl<T> Changes<T> {
    fn is_empty(&self) -> bool {
        self.set.is_empty() && self.gone.is_empty()
    }
}

impl JobFacts {
    pub fn of(job: &JobSummary) -> Self {
        Self {
            name: job.name.clone(),
            request: job.claim.as_ref().map(Request::of),
            is_exempt: job.is_exempt,
            is_sentenced: job.has_verdict,
        }
    }
}

impl Request {
    fn of(claim: &Claim) -> Self {
        Self {
            slot: Text::new(&claim.slot.0),
            owner: claim.owner.clone(),
            group: claim.group.clone(),
            cores: claim.cores,
            memory: claim.memory.0,
            disk: claim.disk.0,
            started_ns: nanoseconds_since_1970(claim.started),
            starts: claim.starts,
        }
    }

    /// With all that its terms depend on.
    pub fn claim(&self, name: &Text) -> Claim {
        Claim {
            run: String::new(),
            name: name.clone(),
            owner: self.owner.clone(),
            group: self.group.clone(),
            slot: SlotName(self.slot.to_string()),
            cgroups: Vec::new(),
            scratch: None,
            cores: self.cores,
            memory: Bytes(self.memory),
            disk: Bytes(self.disk),
            started: time_at(self.started_ns),
            starts: self.starts,
            runs_without_a_cgroup: false,
            global_id: None,
            layer: None,
            deserves_grace: false,
        }
    }
}

impl UseFacts {
    pub fn of(usage: &Usage) -> Self {
        let pause = |Pause { lasted, ask, largest_call }| PauseFacts {
            lasted_ns: lasted.as_nanos() as u64,
            asks_at_least: ask.at_least,
            asks_at_most: ask.at_most,
            largest_call: Some(largest_call).filter(|&largest| largest != ask.at_most),
        };
        Self {
            amount: usage.amount,
            stays: usage.stays,
            ceiling: Some(usage.ceiling.unwrap_or(NO_CEILING))
                .filter(|&ceiling| ceiling != usage.amount),
            is_fresh: usage.is_fresh,
            is_awaited: usage.is_awaited,
            growth: usage.growth,
            rate: usage.rate,
            terms: match usage.terms {
                Some(terms) if terms.are_a_visitors() => TermsKind::Visitor,
                Some(_) => TermsKind::Own,
                None => TermsKind::Unknown,
            },
            pause: usage.pause.map(pause),
            on_trial: usage.on_trial,
            is_a_borrower: usage.is_a_borrower,
        }
    }

    pub fn usage(&self, job: JobKey, terms: Option<Terms>) -> Usage {
        let pause = |it: PauseFacts| Pause {
            lasted: Duration::from_nanos(it.lasted_ns),
            ask: Ask { at_least: it.asks_at_least, at_most: it.asks_at_most },
            largest_call: it.largest_call.unwrap_or(it.asks_at_most),
        };
        Usage {
            job,
            amount: self.amount,
            stays: self.stays,
            is_fresh: self.is_fresh,
            ceiling: Some(self.ceiling.unwrap_or(self.amount))
                .filter(|&ceiling| ceiling != NO_CEILING),
            presumed: self.ceiling.filter(|&it| it != NO_CEILING).unwrap_or(self.amount),
            // It decides only when a job waits, and the waits are as they were recorded.
            leeway: 0,
            is_awaited: self.is_awaited,
            growth: self.growth,
            rate: self.rate,
            terms,
            pause: self.pause.map(pause),
            reprieve: None,
            on_trial: self.on_trial,
            is_a_borrower: self.is_a_borrower,
        }
    }
}
