//! The daemon's end of `run --record`.

use std::fs::File;
use std::time::Duration;

use tokio::task::JoinHandle;

use super::job::Job;
use super::node::Node;
use crate::model::Snapshot;
use crate::recording::{self, JobFacts, Moment, Recorder, Request};
use crate::report::journal::Journal;

const LAST_WRITE_DEADLINE: Duration = Duration::from_secs(2);

/// Ends once the recorder is dropped and its last steps are written.
pub struct Writing(JoinHandle<()>);

pub fn start(file: File, journal: Journal) -> (Recorder, Writing) {
    let (recorder, steps) = Recorder::new();
    let write = move || {
        if let Err(error) = recording::write(steps, file) {
            journal.alarm(format!("the recording has stopped, and the guard goes on: {error:#}"));
        }
    };
    (recorder, Writing(tokio::task::spawn_blocking(write)))
}

impl Writing {
    pub async fn finish(self) {
        let _ = tokio::time::timeout(LAST_WRITE_DEADLINE, self.0).await;
    }
}

pub fn moment<'a>(node: &'a Node, everyone: &Snapshot) -> Moment<'a> {
    let facts = |job: &Job| JobFacts {
        name: job.name(),
        request: job.claim.as_ref().map(Request::of),
        is_exempt: job.is_exempt,
        is_sentenced: job.is_reported || job.pending_order().is_some(),
    };
    let size = |resource| (node.level(resource).0.total, node.cores(resource));
    Moment {
        config: &node.config,
        clock: node.clock,
        jobs: node.roster.jobs.iter().map(|(key, job)| (*key, facts(job))).collect(),
        snapshot: everyone.clone(),
        sizes: everyone.supplies.iter().map(|supply| size(supply.resource)).collect(),
    }
}
