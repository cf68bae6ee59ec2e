//! Walks that take time. Each sees a job as it was at the walk's start, which is the worst case.

use super::job::{Phase, TrueJob};
use super::story::{Fault, Kind};
use super::world::World;
use crate::model::{CgroupId, DiskUse, WalkId, WalkReport, WalkRequest};

const REPORT_EVERY: u64 = 1000;

struct Walk {
    id: WalkId,
    job: usize,
    writer: CgroupId,
    begun: u64,
    used: [u64; 3],
}

#[derive(Default)]
pub struct Walker(Vec<Walk>);

impl Walker {
    pub fn start(&mut self, request: &WalkRequest, world: &World) {
        let job = TrueJob::named(request.scratch.to_str().unwrap());
        self.0.push(Walk {
            id: request.id,
            job,
            writer: world.jobs[job].first_cgroup(),
            begun: world.time,
            used: world.jobs[job].findable(),
        });
    }

    pub fn abandon(&mut self, id: WalkId) {
        self.0.retain(|walk| walk.id != id);
    }

    /// Those that are due at this tick, each with the index of its job.
    pub fn reports(&mut self, world: &World) -> Vec<(usize, WalkId, WalkReport)> {
        let mut reports = Vec::new();
        self.0.retain(|walk| {
            let Some(report) = walk.report(world) else { return true };
            let goes_on = !report.is_last();
            reports.push((walk.job, walk.id, report));
            goes_on
        });
        reports
    }
}

impl Walk {
    fn report(&self, world: &World) -> Option<WalkReport> {
        let job = &world.jobs[self.job];
        let (elapsed, takes) = (world.time - self.begun, job.plan.walk_takes);
        if !job.is_on_the_node() || world.has(Fault::WalksFail) {
            Some(WalkReport::Failed)
        } else if job.phase != Phase::Running {
            // The names of its files go before their blocks do.
            Some(WalkReport::Complete(self.part(0)))
        } else if elapsed < takes {
            // The large files tend to be met early.
            let percent = (200 * elapsed / takes).min(100);
            elapsed.is_multiple_of(REPORT_EVERY).then(|| WalkReport::Progress(self.part(percent)))
        } else if world.has(Fault::WalksAreCutShort) {
            Some(WalkReport::CutShort(self.part(30)))
        } else {
            Some(WalkReport::Complete(self.part(100)))
        }
    }

    fn part(&self, percent: u64) -> DiskUse {
        let [bytes, inodes] =
            [Kind::Disk, Kind::Inodes].map(|kind| self.used[kind as usize] * percent / 100);
        let mut found = DiskUse { bytes, inodes, ..DiskUse::default() };
        let written = found.by_writer.entry(self.writer).or_default();
        (written.bytes, written.inodes) = (bytes, inodes);
        found
    }
}
