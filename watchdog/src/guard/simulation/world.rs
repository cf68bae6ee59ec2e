//! The node as it really is, and what its jobs do in one tick.

use watchdog_ebpf::Response;

use super::TICK;
use super::job::{Phase, TrueJob};
use super::kernel::{Kernel, Pages};
use super::slots::Slots;
use super::story::{Act, Fault, Kind, Story};
use crate::config::Mode;
use crate::model::{Bytes, CgroupId, Level, Reserve, Resource};

/// Sizes are in a story's units.
const MEMORY: u64 = 2048;
const PARTITION: u64 = 1024;
/// The probes look at their lines once for this much.
const BATCH: u64 = 2;
const LOCKED_PER_TICK: u64 = 10;
const WRITTEN_BACK_PER_TICK: u64 = 5;
/// A slowed job gets a moment this often, in which it takes one unit or makes one call.
const CREEPS_EVERY: u64 = 3 * TICK;

/// One look of the probes at a job's lines, for the promises to judge.
pub struct Look {
    pub job: usize,
    pub resource: Resource,
    /// What a call at the gate asks for, on top of what the job has.
    pub asked: u64,
    pub response: Response,
}

pub struct World<'a> {
    pub story: &'a Story,
    pub time: u64,
    pub jobs: Vec<TrueJob<'a>>,
    pub kernel: Kernel,
    pub slots: Slots,
    /// By `Kind`: what `Fault::OutsideTakes` has added.
    outside: [u64; 3],
    /// What the partitions have lost while nothing was counted for it.
    pub uncounted: u64,
    /// The free memory that the CPUs keep on lists of their own.
    on_cpu_lists: u64,
    /// By `Kind`.
    reserves: [Reserve; 3],
}

/// Is told of each look, and may find that it broke a promise.
pub type Witness<'w> = dyn FnMut(&World, Look) -> Result<(), String> + 'w;

impl<'a> World<'a> {
    pub fn new(story: &'a Story) -> Self {
        let plans = story.jobs.iter().chain(&story.neighbours).enumerate();
        let mut world = Self {
            story,
            time: 0,
            jobs: plans.map(|(index, plan)| TrueJob::new(plan, index, story)).collect(),
            kernel: Kernel { lacks: story.lacks, ..Kernel::default() },
            slots: Slots::default(),
            outside: [0; 3],
            uncounted: 0,
            on_cpu_lists: 0,
            reserves: [Reserve(0); 3],
        };
        let [memory, bytes, inodes] = Kind::ALL.map(|kind| world.total(kind.on(0)));
        let (config, cpus) = (story.config(Mode::Enforce), story.size.cpus);
        let of_bytes = config.disk.reserve_of(Bytes(bytes), cpus).unwrap();
        let of_memory = config.memory.reserve_of(Bytes(memory), cpus).unwrap();
        world.reserves = [of_memory, of_bytes, of_bytes.scaled(bytes, inodes)];
        world
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.story.has(fault, self.time)
    }

    pub fn resources(&self) -> impl Iterator<Item = Resource> + use<> {
        let on_disk = (0..self.story.partitions)
            .flat_map(|index| [Resource::Disk(index), Resource::Inodes(index)]);
        [Resource::Memory].into_iter().chain(on_disk)
    }

    /// What a size of 1 in the story stands for.
    pub fn unit(&self, kind: Kind) -> u64 {
        self.story.size.scale * if kind == Kind::Inodes { 16 } else { 1 << 20 }
    }

    pub fn total(&self, resource: Resource) -> u64 {
        self.unit(Kind::of(resource))
            * if resource == Resource::Memory { MEMORY } else { PARTITION }
    }

    pub fn reserve(&self, resource: Resource) -> Reserve {
        self.reserves[Kind::of(resource) as usize]
    }

    pub fn level(&self, resource: Resource) -> Level {
        let total = self.total(resource);
        let mut used = total * self.story.used_outside / 100;
        if resource.partition().is_none_or(|partition| partition == 0) {
            used += self.outside[Kind::of(resource) as usize];
        }
        used += self.jobs.iter().map(|job| job.uses(resource)).sum::<u64>();
        Level { total, free: total - used }
    }

    pub fn headroom(&self, resource: Resource) -> u64 {
        self.level(resource).free
    }

    pub fn pages(&self) -> Pages {
        let Level { total, free } = self.level(Resource::Memory);
        Pages { available: free.saturating_sub(self.on_cpu_lists), held: total - free }
    }

    /// Memory goes onto the CPUs' lists first.
    fn free(&mut self, index: usize, kind: Kind, percent: u64) {
        let before = self.headroom(Resource::Memory);
        self.jobs[index].free(kind, percent);
        let most = self.story.size.most_on_cpu_lists * self.unit(Kind::Memory);
        self.on_cpu_lists = most.min(self.on_cpu_lists + self.headroom(Resource::Memory) - before);
    }

    pub fn is_paused(&self, job: &TrueJob) -> bool {
        job.cgroup_ids().any(|cgroup| self.kernel.is_paused(cgroup))
    }

    /// What the job's call at the gate asks of this resource.
    pub fn asked(&self, job: &TrueJob, resource: Resource) -> u64 {
        let calls = job.cgroup_ids().filter_map(|cgroup| self.kernel.held_call(cgroup));
        calls.filter(|call| call.target == resource.target()).map(|call| call.length).sum()
    }

    pub fn kill(&mut self, index: usize) {
        let job = &mut self.jobs[index];
        if job.phase == Phase::Running {
            job.phase = Phase::Dead { since: self.time };
            job.lazily_freed = 0;
            job.cgroup_ids().for_each(|cgroup| self.kernel.end_threads(cgroup));
            self.free(index, Kind::Memory, 100);
        }
    }

    pub fn kill_the_payload(&mut self, index: usize) {
        let job = &mut self.jobs[index];
        (job.payload_died, job.next_act) = (Some(self.time), job.plan.acts.len());
        (job.lazily_freed, job.still_to_lock) = (0, 0);
        for cgroup in job.cgroup_ids() {
            self.kernel.end_threads(cgroup);
            self.kernel.deny_the_pass(cgroup);
        }
        self.free(index, Kind::Memory, 100);
    }

    /// The job's held call fails, and the job goes on.
    pub fn refuse(&mut self, cgroup: CgroupId) {
        self.kernel.deny_the_pass(cgroup);
        self.jobs[TrueJob::owner_of(cgroup)].finish_act();
    }

    pub fn tick(&mut self, witness: &mut Witness) -> Result<(), String> {
        self.time += TICK;
        self.kernel.loses_events = self.has(Fault::EventsAreLost);
        for fault in self.story.faults_at(self.time) {
            if let Fault::OutsideTakes(kind, size) = fault {
                let amount = (size * self.unit(kind)).min(self.headroom(kind.on(0)));
                self.outside[kind as usize] += amount;
                self.on_cpu_lists = self.on_cpu_lists.min(self.headroom(Resource::Memory));
                self.kernel.count(None, kind.on(0), amount);
                self.kernel.respond(None, kind.on(0), 0, self.pages());
            } else if let Fault::OutsideTakesUncounted(size) = fault {
                let amount = (size * self.unit(Kind::Disk)).min(self.headroom(Resource::Disk(0)));
                self.outside[Kind::Disk as usize] += amount;
                self.uncounted += amount;
            }
        }
        for index in 0..self.jobs.len() {
            self.write_back(index);
            let job = &mut self.jobs[index];
            match job.phase {
                Phase::Queued
                    if self.time >= job.plan.starts_at
                        && self.slots.admit(self.story, index, self.time) =>
                {
                    self.start(index);
                }
                Phase::Running => self.run(index, witness)?,
                Phase::Dead { since } if self.time >= since + job.plan.lingers_for => {
                    job.phase = Phase::Gone;
                    job.delete_its_files();
                    job.cgroup_ids().for_each(|cgroup| self.kernel.remove_cgroup(cgroup));
                    let next = self.jobs.iter().position(|job| job.phase == Phase::Queued);
                    if self.slots.pass_on(self.story, index, next) {
                        next.into_iter().for_each(|next| self.start(next));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn start(&mut self, index: usize) {
        let job = &mut self.jobs[index];
        (job.phase, job.started_at) = (Phase::Running, self.time);
        for cgroup in job.cgroup_ids() {
            self.kernel.make_cgroup(cgroup);
            // No process starts without a page.
            self.kernel.count(Some(cgroup), Resource::Memory, 4096);
        }
    }

    fn write_back(&mut self, index: usize) {
        let due = self.jobs[index].unwritten.min(WRITTEN_BACK_PER_TICK * self.unit(Kind::Disk));
        if due > 0 {
            let amount = due.min(self.headroom(Resource::Disk(self.jobs[index].partition)));
            self.jobs[index].unwritten -= due;
            self.jobs[index].used[Kind::Disk as usize] += amount;
            self.uncounted += amount;
        }
    }

    /// Takes batches until it has this much, or is stopped. Returns how much it got, in units.
    fn take(
        &mut self,
        index: usize,
        kind: Kind,
        size: u64,
        witness: &mut Witness,
    ) -> Result<u64, String> {
        let (cgroup, mut taken) = (self.jobs[index].acting_cgroup(), 0);
        while taken < size && !self.kernel.stands_still(cgroup) {
            let batch = BATCH.min(size - taken);
            taken += batch;
            self.take_batch(index, cgroup, kind, batch, witness)?;
        }
        Ok(taken)
    }

    fn run(&mut self, index: usize, witness: &mut Witness) -> Result<(), String> {
        let creep = u64::from(self.time.is_multiple_of(CREEPS_EVERY));
        let speed =
            |kernel: &Kernel, cgroup, usual| if kernel.is_slowed(cgroup) { creep } else { usual };
        let job = &mut self.jobs[index];
        let (first, cgroup) = (job.first_cgroup(), job.acting_cgroup());
        if job.still_to_lock > 0 && !self.kernel.is_throttled(first) {
            let size = job.still_to_lock.min(speed(&self.kernel, first, LOCKED_PER_TICK));
            job.still_to_lock -= size;
            if size > 0 {
                self.take_batch(index, first, Kind::Memory, size, witness)?;
            }
        }
        let job = &mut self.jobs[index];
        let runs = !self.kernel.stands_still(cgroup) && speed(&self.kernel, cgroup, 1) > 0;
        if runs && job.payload_died.is_some_and(|died| self.time >= died + job.plan.lingers_for) {
            // The pilot deletes its payload's files.
            job.delete_its_files();
        }
        let Some(act) = job.act().filter(|_| runs) else { return Ok(()) };
        let is_done = match act {
            Act::Take { size, per_tick, .. } | Act::Hide { size, per_tick } => {
                let kind = if let Act::Take { kind, .. } = act { kind } else { Kind::Disk };
                let wanted = (size - job.progress).min(speed(&self.kernel, cgroup, per_tick));
                self.jobs[index].progress += self.take(index, kind, wanted, witness)?;
                self.jobs[index].progress == size
            }
            Act::Churn { per_tick, time } => {
                let before = job.used[Kind::Disk as usize];
                self.take(index, Kind::Disk, speed(&self.kernel, cgroup, per_tick), witness)?;
                self.jobs[index].used[Kind::Disk as usize] = before;
                self.jobs[index].progress += TICK;
                self.jobs[index].progress >= time
            }
            Act::WriteLate { size } => {
                let (resource, amount) =
                    (Resource::Disk(job.partition), size * self.unit(Kind::Disk));
                self.jobs[index].unwritten += amount;
                self.kernel.count(Some(cgroup), resource, amount);
                true
            }
            Act::TakeAtOnce { kind, size } => self.call(index, cgroup, kind, size, witness)?,
            Act::Lock { size } => {
                job.still_to_lock += size;
                true
            }
            Act::Free { kind, percent } => {
                self.free(index, kind, percent);
                true
            }
            Act::FreeLazily => {
                job.lazily_freed += job.uses(Resource::Memory);
                job.free(Kind::Memory, 100);
                true
            }
            Act::Rest { time } => {
                job.progress += TICK;
                job.progress >= time
            }
            Act::Exit => {
                self.kill(index);
                true
            }
        };
        if is_done {
            self.jobs[index].finish_act();
        }
        Ok(())
    }

    /// The job gets no more than there is. As in the kernel, all that it asked for is counted.
    fn give(&mut self, index: usize, cgroup: CgroupId, kind: Kind, size: u64) -> Resource {
        let (resource, amount) = (kind.on(self.jobs[index].partition), size * self.unit(kind));
        let headroom = self.headroom(resource);
        self.jobs[index].add(cgroup, kind, amount.min(headroom));
        if kind == Kind::Disk && matches!(self.jobs[index].act(), Some(Act::Hide { .. })) {
            self.jobs[index].hidden += amount.min(headroom);
        }
        self.kernel.count(Some(cgroup), resource, amount);
        if kind == Kind::Memory {
            self.on_cpu_lists = self.on_cpu_lists.saturating_sub(amount);
        }
        resource
    }

    fn take_batch(
        &mut self,
        job: usize,
        cgroup: CgroupId,
        kind: Kind,
        size: u64,
        witness: &mut Witness,
    ) -> Result<(), String> {
        let resource = self.give(job, cgroup, kind, size);
        let response = self.kernel.respond(Some(cgroup), resource, 0, self.pages());
        if response == Response::Stop {
            self.kernel.stop(cgroup, resource);
        }
        witness(self, Look { job, resource, asked: 0, response })
    }

    /// Returns whether the call ran.
    fn call(
        &mut self,
        job: usize,
        cgroup: CgroupId,
        kind: Kind,
        size: u64,
        witness: &mut Witness,
    ) -> Result<bool, String> {
        let (resource, asked) = (kind.on(self.jobs[job].partition), size * self.unit(kind));
        if !self.kernel.take_pass(cgroup) {
            let response = self.kernel.respond(Some(cgroup), resource, asked, self.pages());
            witness(self, Look { job, resource, asked, response })?;
            if response == Response::Stop {
                self.kernel.hold_call(cgroup, resource, asked);
                return Ok(false);
            }
        }
        self.give(job, cgroup, kind, size);
        Ok(true)
    }
}
