//! Stands in for the real daemon: it hands the guard its inputs, and carries its effects out.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use watchdog_ebpf::{Counts, NodeLines};

use super::TICK;
use super::admin::Admin;
use super::job::TrueJob;
use super::kernel::Kernel;
use super::promises::{Promises, Seen};
use super::scheduler::{self, Scheduler};
use super::story::{Fault, Story};
use super::walks::Walker;
use super::world::World;
use crate::guard::policy::programs::Runs;
use crate::guard::{Effect, Guard, Input, Read, Setup};
use crate::model::{
    Answer, CgroupId, InheritedOrder, MemoryScan, Missing, NodeReading, Order, Shortfall, Unresumed,
};
use crate::report::accounts::Accounts;
use crate::report::health;

struct Daemon<'a> {
    world: World<'a>,
    promises: Promises<'a>,
    scheduler: Scheduler,
    walker: Walker,
    admin: Admin,
    /// The results of other work beside the loop, which was started at the last tick.
    results: Vec<Input>,
    /// It keeps the loop waiting until the next tick.
    slow_reading: Option<Read>,
    /// How much of this tick the daemon has used up.
    busy_for: u64,
    /// `None` while the daemon is down.
    guard: Option<Guard>,
    epoch: Instant,
    wake_at: Instant,
    saved_verdicts: Vec<Order>,
    saved_programs: Vec<Runs>,
    accounts: Accounts,
}

/// Returns the first promise that is broken, with its time.
pub fn live(story: &Story, seen: &mut Seen) -> Result<(), String> {
    let (world, epoch) = (World::new(story), Instant::now());
    let mut daemon = Daemon {
        promises: Promises::new(&world, seen),
        world,
        scheduler: Scheduler::default(),
        walker: Walker::default(),
        admin: Admin::default(),
        results: Vec::new(),
        slow_reading: None,
        busy_for: 0,
        guard: None,
        epoch,
        wake_at: epoch,
        saved_verdicts: Vec::new(),
        saved_programs: story.programs(),
        accounts: Accounts::new(Vec::new()),
    };
    while daemon.world.time < story.lasts {
        daemon.tick().map_err(|broken| format!("at {} ms, {broken}", daemon.world.time))?;
    }
    Ok(())
}

impl Daemon<'_> {
    fn now(&self) -> Instant {
        self.epoch + Duration::from_millis(self.world.time + self.busy_for.min(TICK - 1))
    }

    fn tick(&mut self) -> Result<(), String> {
        self.busy_for = 0;
        match (self.world.has(Fault::DaemonIsDown), self.guard.is_some()) {
            (true, true) => self.crash(),
            (false, false) => self.start(),
            _ => {}
        }
        if self.guard.is_some() {
            self.take_news()?;
        }
        let problems = self.guard.iter().flat_map(|guard| health::problems(guard, self.now()));
        self.promises.after_tick(&self.world, &Vec::from_iter(problems))?;
        self.scheduler.end_jobs(&mut self.world);
        self.world.tick(&mut |world, look| self.promises.look(world, &look))
    }

    fn start(&mut self) {
        self.world.kernel.draw(Box::new(NodeLines::IDLE), false);
        let inherit = |order: &Order| InheritedOrder { order: order.clone(), age: Duration::ZERO };
        let NodeReading { memory, clock, .. } = *self.world.read_node(0);
        let missing = |capability| Missing { capability, what: String::new(), fix: String::new() };
        let setup = Setup {
            config: self.admin.config(&self.world),
            memory,
            clock,
            scheduler: scheduler::PROFILE,
            base: scheduler::base(),
            gate_is_live: true,
            missing: self.world.story.lacks.map(missing).into_iter().collect(),
            inherited: self.saved_verdicts.iter().map(inherit).collect(),
            programs: self.saved_programs.clone(),
            predecessor_guards_for: None,
            takeover_error: None,
            is_recorded: false,
        };
        (self.guard, self.wake_at) = (Some(Guard::new(setup, self.now()).unwrap()), self.now());
    }

    fn crash(&mut self) {
        self.world.kernel = Kernel { lacks: self.world.story.lacks, ..Kernel::default() };
        (self.guard, self.walker, self.admin, self.results, self.slow_reading) = Default::default();
        self.accounts = Accounts::new(Vec::new());
        self.world.slots.loans = None;
        self.scheduler.forget_the_question();
        self.promises.daemon_crashed();
    }

    fn take_news(&mut self) -> Result<(), String> {
        if let Some(read) = self.slow_reading.take() {
            self.tell(self.world.read(read))?;
        }
        while let Some(change) = self.admin.next_change(&self.world) {
            self.promises.take_the_mode(self.admin.has_it_enforce());
            self.tell(change)?;
        }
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
            self.tell(Input::Survey { began, outcome: Box::new(Ok(survey)) })?;
        }
        for (job, id, report) in self.walker.reports(&self.world) {
            self.promises.walk(job, &report);
            self.tell(Input::Walk(id, report))?;
        }
        for result in std::mem::take(&mut self.results) {
            self.tell(result)?;
        }
        // A glance can call for a step, and that step for another. More would be a busy loop.
        // While steps take time, others can fall due. But the clock stands at the end of the tick.
        let mut at_one_instant = 0;
        while at_one_instant < 6 {
            let then = self.now();
            if self.wake_at > then || self.slow_reading.is_some() {
                return Ok(());
            }
            self.tell(Input::Timer)?;
            at_one_instant += u32::from(self.now() == then);
        }
        Err("the guard never rests".into())
    }

    fn tell(&mut self, input: Input) -> Result<(), String> {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            let now = self.now();
            for effect in self.guard.as_mut().unwrap().handle(input, now) {
                self.promises.effect(&self.world, &effect)?;
                if let (Effect::Publish(_), Some(guard)) = (&effect, &self.guard) {
                    let mut statements =
                        self.accounts.changes(guard.node()).into_iter().flat_map(|it| it.1);
                    statements
                        .try_for_each(|statement| self.promises.account(&self.world, &statement))?;
                }
                inputs.extend(self.carry_out(effect));
            }
        }
        Ok(())
    }

    fn carry_out(&mut self, effect: Effect) -> Option<Input> {
        let is_out_of_descriptors = self.world.has(Fault::DescriptorsRunOut);
        let resumes_fail = is_out_of_descriptors || self.world.has(Fault::ResumesFail);
        let is_slow = self.world.has(Fault::StepsAreSlow);
        let kernel = &mut self.world.kernel;
        match effect {
            Effect::WakeAt(time) => self.wake_at = time,
            Effect::Read(Read::Glance(_) | Read::Node { .. }) if is_out_of_descriptors => {
                return Some(Input::ReadFailed("too many open files".into()));
            }
            Effect::Read(read @ Read::Jobs { .. }) if is_slow => self.slow_reading = Some(read),
            Effect::Read(read) => {
                self.busy_for += self.world.story.reading_takes;
                return Some(self.world.read(read));
            }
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
            Effect::Answer(thread, Answer::NoSpace) => self.world.refuse(CgroupId(thread.into())),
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
            Effect::Publish(pending) => {
                self.scheduler.publish(&pending, &self.world);
                let node = self.guard.as_ref().unwrap().node();
                self.world.slots.loans = node.loans.clone().filter(|_| node.enforces());
            }
            Effect::SaveVerdicts(orders) => self.saved_verdicts = orders,
            Effect::SavePrograms(programs) => self.saved_programs = programs,
            Effect::AskOutcome { order, .. } => {
                return Some(Input::OutcomeKnown(order));
            }
            Effect::ForceOut { claim, .. } => self.world.kill(TrueJob::named(&claim.run)),
            Effect::Overdue { claim, to_kill } => {
                if to_kill.is_some() {
                    self.world.kill(TrueJob::named(&claim.run));
                }
            }
            Effect::Inspect { mut case, cgroups, is_a_pilot, .. } => {
                case.inspection.payloads = is_a_pilot.then(|| self.world.payloads_in(&cgroups));
                if !is_slow {
                    return Some(Input::Inspected(case));
                }
                self.results.push(Input::Inspected(case));
            }
            Effect::Scan { job, cgroups } => {
                let owner = &self.world.jobs[TrueJob::owner_of(cgroups[0].id)];
                let used = cgroups.iter().map(|cgroup| owner.memory_in(cgroup.id).at_least).sum();
                self.results.push(Input::Scan {
                    job,
                    found: Some(MemoryScan { used, ..MemoryScan::default() }),
                });
            }
            Effect::StartWalk(request) => self.walker.start(&request, &self.world),
            Effect::AbandonWalk(walk) => self.walker.abandon(walk),
            Effect::ListPayloads { job, cgroups } => {
                self.results.push(Input::Payloads(job, self.world.payloads_in(&cgroups)));
            }
            Effect::EndPayload { job, cgroup } => {
                self.world.kill_the_payload(TrueJob::owner_of(cgroup.id));
                self.results.push(Input::PayloadEnded { job, cgroup: cgroup.id, result: Ok(()) });
            }
            Effect::TakeOver
            | Effect::Settle { .. }
            | Effect::Record(..)
            | Effect::ForgetDisarmament => {
                unreachable!("nothing on this node calls for {effect:?}")
            }
            // No job here has swap, a parent that stops itself, or an OOM killer.
            Effect::RankForTheOomKiller { .. }
            | Effect::SetSwap { .. }
            | Effect::WakeParents { .. } => {}
            // These only tell others. The promises check what they say.
            Effect::CensusTaken
            | Effect::JournalWithOutsider(..)
            | Effect::Journal(_)
            | Effect::Explain(..)
            | Effect::LogScheduler(_)
            | Effect::ReportAlive
            | Effect::Reconfigured => {}
        }
        None
    }
}
