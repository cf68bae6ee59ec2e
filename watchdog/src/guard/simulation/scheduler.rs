//! A scheduler that answers late, acts late, goes down, and loses verdicts.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::job::TrueJob;
use super::story::Fault;
use super::world::World;
use crate::guard::PendingOrder;
use crate::model::{
    Base, Bytes, Census, Cgroup, CgroupId, ExecuteDirectory, Filesystem, FilesystemKind, MountId,
    Provision, Resource, SchedulerProfile, Site, Space, Survey,
};

pub const CORES: u32 = 4;
pub const PROFILE: SchedulerProfile = SchedulerProfile {
    least_rest: Duration::from_secs(1),
    if_nothing_listens: "nothing listens",
    if_no_echo: "no echo",
    last_resort: "is forced out",
    commands_to_raise: |_, _, _, _| Vec::new(),
};

struct Question {
    began: Instant,
    answered_at: u64,
    cgroups: Vec<CgroupId>,
}

#[derive(Default)]
pub struct Scheduler {
    question: Option<Question>,
    /// When each job that has a published verdict will be ended.
    endings: BTreeMap<usize, u64>,
}

pub fn base() -> Base {
    Base::named("jobs").unwrap()
}

pub fn space(world: &World, partition: usize) -> Space {
    Space {
        bytes: world.level(Resource::Disk(partition)),
        inodes: world.level(Resource::Inodes(partition)),
    }
}

impl Scheduler {
    pub fn ask(&mut self, cgroups: &[Cgroup], began: Instant, world: &World) {
        let cgroups = cgroups.iter().map(|cgroup| cgroup.id).collect();
        self.question =
            Some(Question { began, answered_at: world.time + world.story.survey_takes, cgroups });
    }

    /// The daemon that asked has gone.
    pub fn forget_the_question(&mut self) {
        self.question = None;
    }

    pub fn answer(&mut self, world: &World) -> Option<(Instant, Survey)> {
        let Question { began, cgroups, .. } =
            self.question.take_if(|question| world.time >= question.answered_at)?;
        let partitions = 0..world.story.partitions;
        let directory = |index: usize| ExecuteDirectory {
            mount: MountId(index as u64),
            filesystem: Filesystem {
                path: index.to_string().into(),
                device: index as u32 + 1,
                kind: FilesystemKind::Plain,
                images: Vec::new(),
            },
            space: space(world, index),
        };
        let slot = |index: usize| Provision {
            execute: index.to_string().into(),
            cores: CORES,
            memory: Bytes(0),
            disk: Bytes(0),
        };
        let claim =
            |job: &TrueJob| job.claim(job.cgroup_ids().filter(|id| cgroups.contains(id)).collect());
        let has_gaps = world.has(Fault::CensusHasGaps);
        let is_listed = |job: &&TrueJob| job.is_on_the_node() && !(has_gaps && job.index % 2 == 1);
        let census = if world.has(Fault::SchedulerIsDown) {
            Err(anyhow::anyhow!("it is down"))
        } else {
            Ok(Census {
                caps: Default::default(),
                claims: world.jobs.iter().filter(is_listed).map(claim).collect(),
                slots: partitions.clone().map(slot).collect(),
                grants: world.slots.grants(world.story),
                has_echo: true,
                service_user: None,
                gaps: Vec::from_iter(has_gaps.then(|| "one part is down".into())),
            })
        };
        Some((
            began,
            Survey {
                site: Site { base: base(), execute: Vec::new(), limits: Default::default() },
                execute: partitions.map(directory).map(Ok).collect(),
                census,
            },
        ))
    }

    pub fn publish(&mut self, pending: &[PendingOrder], world: &World) {
        if world.has(Fault::VerdictsAreLost) || world.has(Fault::SchedulerIsDown) {
            return;
        }
        self.endings
            .retain(|job, _| pending.iter().any(|it| TrueJob::named(&it.order.run) == *job));
        for PendingOrder { order, .. } in pending {
            self.endings
                .entry(TrueJob::named(&order.run))
                .or_insert(world.time + world.story.verdict_takes);
        }
    }

    pub fn end_jobs(&mut self, world: &mut World) {
        if world.has(Fault::SchedulerIsDown) {
            return;
        }
        let time = world.time;
        for (job, _) in self.endings.extract_if(.., |_, due| *due <= time) {
            world.kill(job);
        }
    }
}
