//! Takes the readings that a step asks for.

use std::fs;
use std::time::SystemTime;

use anyhow::Result;
use tracing::debug;

use crate::enforce::Enforcer;
use crate::guard::{Input, Read};
use crate::measure::job_cgroups::JobCgroups;
use crate::measure::node_memory::{MemoryMeter, Precision};
use crate::measure::{confinements, filesystem, job_memory, node_memory};
use crate::model::{ActivityReading, Cgroup, Filesystem, JobReadings, NodeReading};
use crate::probes::Counters;
use crate::scheduler::Scheduler;
use crate::state::if_readable;

pub struct Reader {
    memory: MemoryMeter,
    job_cgroups: JobCgroups,
    /// The cgroups above the jobs that had a limit at the last step.
    confining: Vec<Cgroup>,
}

impl Reader {
    pub fn new(memory: MemoryMeter) -> Self {
        Self { memory, job_cgroups: JobCgroups::default(), confining: Vec::new() }
    }

    /// As of the last listing.
    pub fn bases(&self) -> &[Cgroup] {
        self.job_cgroups.bases()
    }

    pub fn containers(&self) -> &[Cgroup] {
        self.job_cgroups.containers()
    }

    pub fn read(
        &mut self,
        read: Read,
        counters: &Counters,
        enforcer: &mut Enforcer,
        scheduler: &dyn Scheduler,
    ) -> Result<Input> {
        let precision = if enforcer.restrains_any() { Precision::Fine } else { Precision::Rough };
        Ok(match read {
            Read::Stops => {
                let counts_before = Box::new(counters.node()?);
                let mut stopped = enforcer.collect(counts_before.notes_made);
                stopped.reservations.counts_before = counts_before;
                Input::Stops(stopped)
            }
            Read::Cgroups(base) => {
                let is_job = |cgroup: &Cgroup| scheduler.is_job(cgroup);
                Input::Cgroups(self.job_cgroups.list(
                    base,
                    counters.enrolled(),
                    scheduler.containers(),
                    is_job,
                ))
            }
            Read::Counts(job, cgroups) => Input::Counts(job, counters.jobs(&cgroups)?),
            Read::Glance(partitions) => {
                Input::Glance(self.node(&partitions, counters, precision)?)
            }
            Read::Node { partitions, cgroups, execute, with_paging } => {
                self.confining = confinements::find(self.bases())?;
                let node = self.node(&partitions, counters, precision)?;
                let modified = |path| fs::metadata(path).and_then(|found| found.modified()).ok();
                let major_faults = node.counts.total.major_faults;
                let activity = ActivityReading {
                    counts: counters.jobs(&cgroups)?,
                    execute_modified: execute.into_iter().map(modified).collect(),
                    paging: if with_paging { node_memory::paging(major_faults) } else { None },
                    scheduler_listens: scheduler.listens(),
                };
                Input::Node(node, activity)
            }
            Read::Jobs { memory, scratches } => Input::Jobs(JobReadings {
                memory: memory
                    .into_iter()
                    .map(|(job, cgroups)| Ok((job, job_memory::read(&cgroups)?)))
                    .collect::<Result<_>>()?,
                scratch_mounts: scratches
                    .into_iter()
                    .map(|(job, path)| Ok((job, if_readable(filesystem::mount_id(&path))?)))
                    .collect::<Result<_>>()?,
            }),
        })
    }

    fn node(
        &mut self,
        partitions: &[Filesystem],
        counters: &Counters,
        precision: Precision,
    ) -> Result<Box<NodeReading>> {
        let counts = counters.node()?;
        let space = |partition| {
            filesystem::space(partition)
                .inspect_err(|error| debug!("keeping the last figures: {error:#}"))
                .ok()
        };
        let spaces = partitions.iter().map(space).collect();
        let memory = self.memory.read(precision)?;
        let confinements = self.confining.iter().map(confinements::read);
        let confinements = confinements.filter_map(Result::transpose).collect::<Result<_, _>>()?;
        Ok(Box::new(NodeReading { clock: SystemTime::now(), counts, spaces, memory, confinements }))
    }
}
