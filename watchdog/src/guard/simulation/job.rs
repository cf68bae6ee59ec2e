//! One job as it really is.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::story::{Act, JobPlan, Kind, Role, Story};
use crate::model::{Bytes, Cgroup, CgroupId, Claim, MemoryUse, Payload, Resource, SlotName, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Queued,
    Running,
    /// Its processes are gone, and its cgroups and its files' blocks are not.
    Dead {
        since: u64,
    },
    Gone,
}

pub struct TrueJob<'a> {
    pub plan: &'a JobPlan,
    pub index: usize,
    pub partition: usize,
    request: Bytes,
    pub phase: Phase,
    pub started_at: u64,
    /// By `Kind`, in bytes or inodes.
    pub used: [u64; 3],
    /// The part of its memory that its second cgroup pays for.
    pub memory_of_second: u64,
    /// The part of its disk that no walk finds.
    pub hidden: u64,
    /// It has been counted, and the partition has yet to lose it.
    pub unwritten: u64,
    /// It is still mapped, but is no longer use.
    pub lazily_freed: u64,
    pub next_act: usize,
    /// How far it is with that act.
    pub progress: u64,
    /// What its long call has yet to take.
    pub still_to_lock: u64,
    /// For a pilot.
    pub payload_died: Option<u64>,
}

impl<'a> TrueJob<'a> {
    pub fn new(plan: &'a JobPlan, index: usize, story: &Story) -> Self {
        Self {
            plan,
            index,
            partition: plan.partition % story.partitions,
            request: Bytes::mib(plan.request * story.size.scale),
            phase: Phase::Queued,
            started_at: 0,
            used: [0; 3],
            memory_of_second: 0,
            hidden: 0,
            unwritten: 0,
            lazily_freed: 0,
            next_act: 0,
            progress: 0,
            still_to_lock: 0,
            payload_died: None,
        }
    }

    /// The index of the job that has this cgroup.
    pub fn owner_of(cgroup: CgroupId) -> usize {
        (cgroup.0 as usize - 1) / 2
    }

    /// The index of the job that has this name, run or scratch directory.
    pub fn named(name: &str) -> usize {
        name.parse().unwrap()
    }

    pub fn first_cgroup(&self) -> CgroupId {
        CgroupId(2 * self.index as u64 + 1)
    }

    pub fn cgroup_ids(&self) -> impl Iterator<Item = CgroupId> + use<> {
        let first = self.first_cgroup().0;
        (first..=first + u64::from(self.plan.has_second_cgroup)).map(CgroupId)
    }

    pub fn cgroups(&self) -> impl Iterator<Item = Cgroup> + use<> {
        self.cgroup_ids().map(|id| Cgroup { id, path: PathBuf::new() })
    }

    /// A job with two cgroups works in them by turns.
    pub fn acting_cgroup(&self) -> CgroupId {
        CgroupId(
            self.first_cgroup().0
                + u64::from(self.plan.has_second_cgroup && self.next_act % 2 == 1),
        )
    }

    pub fn act(&self) -> Option<Act> {
        self.plan.acts.get(self.next_act).copied()
    }

    pub fn finish_act(&mut self) {
        (self.next_act, self.progress) = (self.next_act + 1, 0);
    }

    pub fn is_on_the_node(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::Dead { .. })
    }

    pub fn draws_on(&self, resource: Resource) -> bool {
        resource.partition().is_none_or(|partition| partition == self.partition)
    }

    pub fn uses(&self, resource: Resource) -> u64 {
        if self.draws_on(resource) { self.used[Kind::of(resource) as usize] } else { 0 }
    }

    /// What a walk can find, and what its end gives back.
    pub fn findable(&self) -> [u64; 3] {
        let [memory, disk, inodes] = self.used;
        [memory, disk - self.hidden, inodes]
    }

    pub fn frees(&self, resource: Resource) -> u64 {
        if self.draws_on(resource) { self.findable()[Kind::of(resource) as usize] } else { 0 }
    }

    pub fn delete_its_files(&mut self) {
        (self.used, self.unwritten) = ([0, self.hidden, 0], 0);
    }

    pub fn memory_in(&self, cgroup: CgroupId) -> MemoryUse {
        if cgroup == self.first_cgroup() {
            let used = self.uses(Resource::Memory) - self.memory_of_second;
            MemoryUse { at_least: used, at_most: used + self.lazily_freed }
        } else {
            MemoryUse::exactly(self.memory_of_second)
        }
    }

    pub fn add(&mut self, cgroup: CgroupId, kind: Kind, amount: u64) {
        self.used[kind as usize] += amount;
        if kind == Kind::Memory && cgroup != self.first_cgroup() {
            self.memory_of_second += amount;
        }
    }

    pub fn free(&mut self, kind: Kind, percent: u64) {
        let rest = |amount: u64| amount * (100 - percent) / 100;
        let kept = if kind == Kind::Disk { self.hidden } else { 0 };
        self.used[kind as usize] = kept + rest(self.used[kind as usize] - kept);
        if kind == Kind::Memory {
            self.memory_of_second = rest(self.memory_of_second);
        }
    }

    /// Its cgroup has the id of its pilot's first one.
    pub fn payloads(&self) -> Vec<Payload> {
        let payload = |cgroup: Cgroup| Payload {
            name: Text::new("payload"),
            members: vec![cgroup.id],
            cgroup,
            threads: self.cgroup_ids().map(|id| id.0 as u32).collect(),
            memory: self.uses(Resource::Memory),
            memory_limit: None,
        };
        let is_alive = self.phase == Phase::Running && self.payload_died.is_none();
        self.cgroups().take(is_alive.into()).map(payload).collect()
    }

    pub fn claim(&self, cgroups: Vec<CgroupId>) -> Claim {
        let name = self.index.to_string();
        Claim {
            name: Text::new(&name),
            owner: Some(Text::new(format!("{:?}", self.plan.role))),
            group: None,
            slot: SlotName(name.clone()),
            runs_without_a_cgroup: cgroups.is_empty() && self.phase == Phase::Running,
            cgroups,
            scratch: Some(name.clone().into()),
            run: name,
            cores: 1,
            memory: self.request,
            disk: self.request,
            started: SystemTime::UNIX_EPOCH + Duration::from_millis(self.started_at),
            starts: None,
            global_id: None,
            layer: None,
            deserves_grace: self.plan.role == Role::Checkpointer,
        }
    }
}
