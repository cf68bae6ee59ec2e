//! The finished jobs that a forecast draws from, in little memory.

use super::forecast::NodeSize;
use crate::model::Footprint;
use crate::scheduler::htcondor::job_record::JobRecord;

/// Of a longer history, this many are drawn at random.
const MOST_JOBS: usize = 200_000;

pub struct Sample {
    node: NodeSize,
    random: fastrand::Rng,
    pub jobs: Vec<Footprint>,
    /// These are all of the whole history.
    pub usable: u64,
    pub skipped: u64,
    pub too_large: u64,
    pub first_end: Option<u64>,
    requested_seconds: f64,
    peak_seconds: f64,
}

impl Sample {
    pub fn for_a_node_of(node: NodeSize) -> Self {
        Self {
            node,
            random: fastrand::Rng::with_seed(1),
            jobs: Vec::new(),
            usable: 0,
            skipped: 0,
            too_large: 0,
            first_end: None,
            requested_seconds: 0.0,
            peak_seconds: 0.0,
        }
    }

    pub fn take(&mut self, record: &JobRecord) {
        self.first_end = self.first_end.into_iter().chain(record.ended()).min();
        let Some(job) = record.footprint() else {
            self.skipped += 1;
            return;
        };
        if job.cores > self.node.cores || job.program.request.max(job.peak) > self.node.real() {
            self.too_large += 1;
            return;
        }
        self.usable += 1;
        self.requested_seconds += job.program.request as f64 * job.seconds;
        self.peak_seconds += job.peak as f64 * job.seconds;
        if self.jobs.len() < MOST_JOBS {
            self.jobs.push(job);
        } else if let Some(place) = self.jobs.get_mut(self.random.u64(..self.usable) as usize) {
            *place = job;
        }
    }

    /// The peaks as a share of the requests, with each job weighed by its time.
    pub fn share_used(&self) -> f64 {
        self.peak_seconds / self.requested_seconds
    }
}
