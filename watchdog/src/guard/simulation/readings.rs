//! What the daemon's readings show of the node.

use std::time::{Duration, SystemTime};

use super::job::{Phase, TrueJob};
use super::scheduler;
use super::story::Fault;
use super::world::World;
use crate::guard::{Input, Read};
use crate::model::{
    ActivityReading, Bytes, Cgroup, CgroupListing, JobReadings, MemoryReading, MountId, NodeMemory,
    NodeReading, Payload, Resource,
};

impl World<'_> {
    pub fn payloads_in(&self, cgroups: &[Cgroup]) -> Vec<Payload> {
        cgroups.first().map(|it| self.jobs[TrueJob::owner_of(it.id)].payloads()).unwrap_or_default()
    }

    pub fn read(&self, read: Read) -> Input {
        let World { kernel, jobs, .. } = self;
        match read {
            Read::Stops => Input::Stops(kernel.stopped()),
            Read::Cgroups(_) => {
                let cgroups =
                    jobs.iter().filter(|job| job.is_on_the_node()).flat_map(TrueJob::cgroups);
                Input::Cgroups(Some(CgroupListing {
                    found: cgroups.map(|cgroup| (cgroup.id, cgroup)).collect(),
                    enrolled: kernel.job_counts.keys().copied().collect(),
                }))
            }
            Read::Counts(job, cgroups) => Input::Counts(
                job,
                cgroups.iter().map(|cgroup| kernel.job_counts.get(cgroup).copied()).collect(),
            ),
            Read::Glance(partitions) => Input::Glance(self.read_node(partitions.len())),
            Read::Node { partitions, cgroups, execute, .. } => {
                let changes = jobs.iter().map(|job| {
                    u64::from(job.phase != Phase::Queued) + u64::from(job.phase == Phase::Gone)
                });
                let modified = SystemTime::UNIX_EPOCH + Duration::from_secs(changes.sum());
                let activity = ActivityReading {
                    counts: cgroups
                        .iter()
                        .map(|cgroup| kernel.job_counts.get(cgroup).copied())
                        .collect(),
                    execute_modified: vec![Some(modified); execute.len()],
                    paging: None,
                    scheduler_listens: !self.has(Fault::SchedulerIsDown),
                };
                Input::Node(self.read_node(partitions.len()), activity)
            }
            Read::Jobs { memory, scratches } => {
                let mut readings = JobReadings::default();
                for (key, cgroups) in memory {
                    let job = &jobs[TrueJob::owner_of(cgroups[0].id)];
                    let amounts = cgroups
                        .iter()
                        .map(|cgroup| job.is_on_the_node().then(|| job.memory_in(cgroup.id)));
                    let is_populated = job.phase == Phase::Running;
                    readings.memory.insert(
                        key,
                        MemoryReading {
                            amounts: amounts.collect(),
                            shareable: Default::default(),
                            is_populated,
                        },
                    );
                }
                for (key, path) in scratches {
                    let job = &jobs[TrueJob::named(path.to_str().unwrap())];
                    readings
                        .scratch_mounts
                        .insert(key, job.is_on_the_node().then_some(MountId(job.partition as u64)));
                }
                Input::Jobs(readings)
            }
        }
    }

    pub fn read_node(&self, partitions: usize) -> Box<NodeReading> {
        let pages = self.pages();
        Box::new(NodeReading {
            clock: SystemTime::UNIX_EPOCH + Duration::from_millis(self.time),
            confinements: Vec::new(),
            counts: self.kernel.counts,
            spaces: (0..partitions).map(|index| Some(scheduler::space(self, index))).collect(),
            memory: NodeMemory {
                total: Bytes(self.total(Resource::Memory)),
                available: Bytes(self.headroom(Resource::Memory)),
                gauge: pages.available as i64,
                held: pages.held,
                locked_files: 0,
                low_watermark: Bytes(0),
                cpus: self.story.size.cpus,
            },
        })
    }
}
