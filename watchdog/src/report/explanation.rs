//! One job as `explain` shows it. That of a verdict is saved, since the job is soon gone.

use serde::{Deserialize, Serialize};

use super::grounds::Standing;
use super::status::{JobStatus, ResourceStatus};
use crate::model::{Action, Cause, LargestFew, Outcome, Text};

#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub time: String,
    #[serde(flatten)]
    pub status: JobStatus,
    pub verdict: Option<Sentence>,
    pub resources: Vec<ResourceStatus>,
    /// That of its verdict, its pause or its ration, or else the one of whose allowance the job uses most.
    pub resource: String,
    pub history: Histories,
    pub why: String,
    /// The top of the ranking, and the job itself.
    pub ranking: Vec<Rival>,
    pub jobs_not_listed: usize,
    pub largest_files: Vec<Item>,
    pub largest_processes: Vec<Item>,
    pub fix: Fix,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Sentence {
    pub action: Action,
    pub cause: Cause,
    pub enforced: bool,
    pub reason: String,
    /// The one that was ended in its pilot's place.
    pub payload: Option<Text>,
    /// `None` until it is known.
    pub outcome: Option<Outcome>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Histories {
    pub memory: Vec<Point>,
    pub disk: Vec<Point>,
    pub inodes: Vec<Point>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Point {
    pub seconds_before: f64,
    pub used: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Rival {
    pub job: Text,
    pub owner: Option<Text>,
    pub standing: Standing,
    pub used: u64,
    pub asked: u64,
    pub allowance: Option<u64>,
    pub excess_per_core: u64,
    pub cores: Option<u32>,
    pub run_seconds: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Item {
    pub name: Text,
    pub size: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Fix {
    pub advice: String,
    pub request: Option<u64>,
    pub commands: Vec<String>,
}

impl Item {
    pub fn list(few: &LargestFew) -> Vec<Self> {
        few.0.iter().map(|it| Self { name: it.name.clone(), size: it.size.0 }).collect()
    }
}

/// By its name or its slot's, with or without the host. A cluster stands for its jobs.
pub fn is_meant(typed: &str, job: &Text, slot: Option<&Text>) -> bool {
    let is_it = |name: &Text, separator| {
        let rest = name.as_str().strip_prefix(typed);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(separator))
    };
    is_it(job, '.') || slot.is_some_and(|slot| is_it(slot, '@'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_named_by_its_id_its_cluster_or_its_slot() {
        let means = |typed| is_meant(typed, &Text::new("17.10"), Some(&Text::new("slot1_12@node")));
        assert_eq!(["17.10", "17", "slot1_12", "slot1_12@node"].map(means), [true; 4]);
        assert_eq!(["17.1", "1", "slot1_1", "slot1", ""].map(means), [false; 5]);
    }
}
