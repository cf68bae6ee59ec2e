//! Stands in for the real daemon: it hands the guard its inputs, and carries its effects out.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use watchdog_ebpf::{Counts, NodeLines};

use super::job::{Phase, TrueJob};
use super::kernel::Kernel;
use super::promises::{Promises, Seen};
use super::scheduler::{self, Scheduler};
use super::story::{Fault, Story};
use super::walks::Walker;
use super::world::World;
use crate::config::Config;
use crate::guard::{Effect, Guard, Input, Read, Setup};
use crate::model::{
    ActivityReading, Answer, Bytes, CgroupId, CgroupListing, InheritedOrder, JobReadings,
    LargestProcesses, MemoryReading, MemoryScan, MountId, NodeMemory, NodeReading, Order, Outcome,
    Resource, Shortfall, Unresumed,
};

struct Daemon<'a> {
    world: World<'a>,
    promises: Promises<'a>,
    scheduler: Scheduler,
    walker: Walker,
    /// The results of the scans that were started at the last tick.
    scans: Vec<Input>,
    config: Config,
    /// `None` while the daemon is down.
    guard: Option<Guard>,
    epoch: Instant,
    wake_at: Instant,
    saved_verdicts: Vec<Order>,
}

/// Returns the first promise that is broken, with its time.
pub fn live(story: &Story, seen: &mut Seen) -> Result<(), String> {
    let (world, config, epoch) = (World::new(story), story.config(), Instant::now());
    let mut daemon = Daemon {
        promises: Promises::new(&world, &config, seen),
        world,
        scheduler: Scheduler::default(),
        walker: Walker::default(),
        scans: Vec::new(),
        config,
        guard: None,
        epoch,
        wake_at: epoch,
        saved_verdicts: Vec::new(),
    };
    while daemon.world.time < story.lasts {
        daemon.tick().map_err(|broken| format!("at {} ms, {broken}", daemon.world.time))?;
    }
    Ok(())
}

impl Daemon<'_> {
    fn now(&self) -> Instant {
        self.epoch + Duration::from_millis(self.world.time)
    }

    fn tick(&mut self) -> Result<(), String> {
        match (self.world.has(Fault::DaemonIsDown), self.guard.is_some()) {
            (true, true) => self.crash(),
            (false, false) => self.start(),
            _ => {}
        }
        if self.guard.is_some() {
            self.take_news()?;
        }
        let problems = self.guard.iter().flat_map(|guard| guard.problems(self.now()));
        self.promises.after_tick(&self.world, &Vec::from_iter(problems))?;
        self.scheduler.end_jobs(&mut self.world);
        self.world.tick(&mut |world, look| self.promises.look(world, &look))
    }

    fn start(&mut self) {
        self.world.kernel.draw(Box::new(NodeLines::IDLE), false);
        let inherit = |order: &Order| InheritedOrder { order: order.clone(), age: Duration::ZERO };
        let NodeReading { memory, clock, .. } = *self.read_node(0);
        let setup = Setup {
            config: self.config.clone(),
            memory,
            clock,
            scheduler: scheduler::PROFILE,
            base: scheduler::base(),
            gate_is_live: true,
            missing: Vec::new(),
            inherited: self.saved_verdicts.iter().map(inherit).collect(),
            accounts: Vec::new(),
            predecessor_guards_for: None,
            takeover_error: None,
            is_recorded: false,
        };
        (self.guard, self.wake_at) = (Some(Guard::new(setup, self.now()).unwrap()), self.now());
    }

    fn crash(&mut self) {
        (self.guard, self.walker, self.world.kernel) = (None, Walker::default(), Kernel::default());
        self.scans.clear();
        self.scheduler.forget_the_question();
        self.promises.daemon_crashed();
    }

    fn take_news(&mut self) -> Result<(), String> {
        if std::mem::take(&mut self.world.kernel.jobs_changed) {
            self.tell(Input::JobsChanged)?;
        }
        if std::mem::take(&mut self.world.kernel.line_crossed) {
            self.tell(Input::LineCrossed)?;
        }
        if let Some((began, survey)) = self.scheduler.answer(&self.world) {
            // The guard trusts no survey while it cannot read the node.
            if self.guard.as_ref().is_some_and(|guard| guard.node().read_error.is_none()) {
                self.promises.survey(&self.world, &survey);
            }
            self.tell(Input::Survey { began, outcome: Ok(survey) })?;
        }
        for (job, id, report) in self.walker.reports(&self.world) {
            self.promises.walk(job, &report);
            self.tell(Input::Walk(id, report))?;
        }
        for scan in std::mem::take(&mut self.scans) {
            self.tell(scan)?;
        }
        // A glance can call for a step, and that step for another. More would be a busy loop.
        for _ in 0..4 {
            if self.wake_at > self.now() {
                return Ok(());
            }
            self.tell(Input::Timer)?;
        }
        Err("the guard never rests".into())
    }

    fn tell(&mut self, input: Input) -> Result<(), String> {
        let (mut inputs, now) = (VecDeque::from([input]), self.now());
        while let Some(input) = inputs.pop_front() {
            for effect in self.guard.as_mut().unwrap().handle(input, now) {
                self.promises.effect(&self.world, &effect)?;
                inputs.extend(self.carry_out(effect));
            }
        }
        Ok(())
    }

    fn carry_out(&mut self, effect: Effect) -> Option<Input> {
        let is_out_of_descriptors = self.world.has(Fault::DescriptorsRunOut);
        let resumes_fail = is_out_of_descriptors || self.world.has(Fault::ResumesFail);
        let kernel = &mut self.world.kernel;
        match effect {
            Effect::WakeAt(time) => self.wake_at = time,
            Effect::Read(Read::Glance(_) | Read::Node { .. }) if is_out_of_descriptors => {
                return Some(Input::ReadFailed("too many open files".into()));
            }
            Effect::Read(read) => return Some(self.read(read)),
            Effect::Enrol(cgroup) => _ = kernel.job_counts.entry(cgroup).or_insert(Counts::ZERO),
            Effect::Dismiss(cgroup) => {
                _ = (kernel.job_counts.remove(&cgroup), kernel.job_lines.remove(&cgroup))
            }
            Effect::DrawJobLines(lines) => {
                kernel.job_lines.extend(lines);
                return Some(Input::JobLinesRefused(Vec::new()));
            }
            Effect::DrawNodeLines { lines, may_brake, .. } => kernel.draw(lines, may_brake),
            Effect::Restrain(cgroup, _) if is_out_of_descriptors => {
                return Some(Input::Shortfall(cgroup.id, Shortfall::NotHeld));
            }
            Effect::Restrain(cgroup, restraint) => {
                let can_be_slowed =
                    self.world.jobs[TrueJob::owner_of(cgroup.id)].plan.can_be_slowed;
                kernel.restrain(cgroup.id, restraint, can_be_slowed);
                let instead = Shortfall::FrozenInstead("it has a real-time thread".into());
                return (restraint.slows && !can_be_slowed)
                    .then_some(Input::Shortfall(cgroup.id, instead));
            }
            Effect::Answer(thread, Answer::AskAgain) => {
                kernel.deny_the_pass(CgroupId(thread.into()))
            }
            Effect::Resume(cgroup) if resumes_fail && kernel.is_paused(cgroup) => {
                kernel.fail_to_resume(cgroup);
                let unresumed = Unresumed { state: kernel.state(cgroup), error: "it fails".into() };
                return Some(Input::Resumed(cgroup, Err(unresumed)));
            }
            Effect::Resume(cgroup) => {
                kernel.resume(cgroup);
                return Some(Input::Resumed(cgroup, Ok(())));
            }
            Effect::Survey(cgroups) => self.scheduler.ask(&cgroups, self.now(), &self.world),
            Effect::Publish { pending, .. } => self.scheduler.publish(&pending, &self.world),
            Effect::SaveVerdicts(orders) => self.saved_verdicts = orders,
            Effect::AskOutcome { order, .. } => {
                return Some(Input::Outcome(order, Outcome::Held.with("it was held")));
            }
            Effect::ForceOut { claim, .. } => self.world.kill(TrueJob::named(&claim.run)),
            Effect::Kill { job, claim, .. } => {
                self.world.kill(TrueJob::named(&claim.run));
                return Some(Input::KillTried { job, was_killed: true });
            }
            Effect::Scan { job, cgroups } => {
                let owner = &self.world.jobs[TrueJob::owner_of(cgroups[0].id)];
                let used = cgroups.iter().map(|cgroup| owner.memory_in(cgroup.id).at_least).sum();
                self.scans
                    .push(Input::Scan { job, found: Some(MemoryScan { used, rewritten: 0 }) });
            }
            Effect::StartWalk(request) => self.walker.start(&request, &self.world),
            Effect::AbandonWalk(walk) => self.walker.abandon(walk),
            // The rest change nothing on the node.
            _ => {}
        }
        None
    }

    fn read(&self, read: Read) -> Input {
        let World { kernel, jobs, .. } = &self.world;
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
                    scheduler_listens: !self.world.has(Fault::SchedulerIsDown),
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
                    readings
                        .memory
                        .insert(key, MemoryReading { amounts: amounts.collect(), is_populated });
                }
                for (key, path) in scratches {
                    let job = &jobs[TrueJob::named(path.to_str().unwrap())];
                    readings
                        .scratch_mounts
                        .insert(key, job.is_on_the_node().then_some(MountId(job.partition as u64)));
                }
                Input::Jobs(readings)
            }
            Read::Processes { .. } => Input::Processes(LargestProcesses::default()),
        }
    }

    fn read_node(&self, partitions: usize) -> Box<NodeReading> {
        let pages = self.world.pages();
        Box::new(NodeReading {
            clock: SystemTime::UNIX_EPOCH + Duration::from_millis(self.world.time),
            confinements: Vec::new(),
            counts: self.world.kernel.counts,
            spaces: (0..partitions)
                .map(|index| Some(scheduler::space(&self.world, index)))
                .collect(),
            memory: NodeMemory {
                total: Bytes(self.world.total(Resource::Memory)),
                available: Bytes(self.world.headroom(Resource::Memory)),
                gauge: pages.available as i64,
                held: pages.held,
                low_watermark: Bytes(0),
                cpus: self.world.story.size.cpus,
            },
        })
    }
}
