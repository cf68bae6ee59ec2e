//! The probes and the cgroups' settings. Lines are judged by the same functions as in the real probes.

use std::collections::{BTreeMap, BTreeSet};

use watchdog_ebpf::{
    Call, CallState, Counts, Effect, Growth, JobLines, NodeCounts, NodeLines, Pace, Place,
    Position, Response,
};

use crate::model::{Capability, CgroupId, JobState, Resource, Restraint, Stopped};

/// What holds one cgroup back.
#[derive(Default)]
pub struct Restraints {
    pub alerted_for: BTreeSet<Resource>,
    pub stopped_for: Option<Resource>,
    /// Its SIGCONT has failed, so the stop is no news to the daemon.
    pub is_overdue: bool,
    pub is_slowed: bool,
    pub is_frozen: bool,
    pub is_throttled: bool,
    pub call: Option<Call>,
}

/// The node's own page counters, which leave out the CPUs' lists.
#[derive(Clone, Copy)]
pub struct Pages {
    pub available: u64,
    pub held: u64,
}

/// All of it goes with a daemon, as `release` follows its end.
#[derive(Default)]
pub struct Kernel {
    pub lacks: Option<Capability>,
    pub counts: NodeCounts,
    pub job_counts: BTreeMap<CgroupId, Counts>,
    pub job_lines: BTreeMap<CgroupId, JobLines>,
    /// `None` until a daemon draws them.
    pub lines: Option<Box<NodeLines>>,
    pub may_brake: bool,
    pub restraints: BTreeMap<CgroupId, Restraints>,
    pub loses_events: bool,
    pub jobs_changed: bool,
    pub line_crossed: bool,
    pub has_woken_the_daemon: bool,
}

impl Kernel {
    pub fn draw(&mut self, lines: Box<NodeLines>, may_brake: bool) {
        (self.lines, self.may_brake, self.has_woken_the_daemon) = (Some(lines), may_brake, false);
    }

    /// Returns whether the event gets through.
    fn emit(&mut self) -> bool {
        self.counts.dropped_events += u64::from(self.loses_events);
        !self.loses_events
    }

    pub fn make_cgroup(&mut self, cgroup: CgroupId) {
        if self.lines.is_some() && self.lacks != Some(Capability::JobCgroups) {
            self.job_counts.insert(cgroup, Counts::ZERO);
            self.jobs_changed |= self.emit();
        }
    }

    pub fn remove_cgroup(&mut self, cgroup: CgroupId) {
        if self.job_counts.remove(&cgroup).is_some() {
            self.jobs_changed |= self.emit();
        }
    }

    pub fn end_threads(&mut self, cgroup: CgroupId) {
        let seen = u64::from(self.lacks != Some(Capability::Threads));
        self.job_counts.entry(cgroup).and_modify(|counts| counts.ended_threads += seen);
    }

    /// The probes know only the partitions that the daemon has named.
    pub fn follows(&self, resource: Resource) -> bool {
        let Some(lines) = &self.lines else { return false };
        let has_no_probe = matches!(
            (self.lacks, resource),
            (Some(Capability::MemoryCharges), Resource::Memory)
                | (Some(Capability::Writes), Resource::Disk(_))
        );
        !has_no_probe
            && resource.partition().is_none_or(|index| lines.partitions[index].device != 0)
    }

    pub fn count(&mut self, cgroup: Option<CgroupId>, resource: Resource, amount: u64) {
        if !self.follows(resource) {
            return;
        }
        match resource {
            Resource::Memory => {}
            Resource::Disk(index) => self.counts.partitions[index].written += amount,
            Resource::Inodes(index) => self.counts.partitions[index].files += amount,
        }
        let own = cgroup.and_then(|cgroup| self.job_counts.get_mut(&cgroup));
        for counts in own.into_iter().chain([&mut self.counts.total]) {
            match resource {
                Resource::Memory => counts.charged += amount,
                Resource::Disk(_) => counts.written += amount,
                Resource::Inodes(_) => counts.files += amount,
            }
        }
    }

    /// For a cgroup that is about to take `extra` more. Wakes or alerts the daemon if that is due.
    pub fn respond(
        &mut self,
        cgroup: Option<CgroupId>,
        resource: Resource,
        extra: u64,
        pages: Pages,
    ) -> Response {
        let is_followed = self.follows(resource);
        let Some(lines) = self.lines.as_deref_mut().filter(|_| is_followed) else {
            return Response::Run;
        };
        let drawn = cgroup.and_then(|cgroup| self.job_lines.get(&cgroup));
        let job_lines = drawn.unwrap_or(&JobLines::NEVER);
        let counts = cgroup.and_then(|cgroup| self.job_counts.get(&cgroup)).copied();
        let (own_counts, extra) = (counts.unwrap_or_default(), extra as i64);
        let position = |value: u64, lines| Position::of(value as i64 + extra, lines);
        let (supply, level, own) = match resource {
            Resource::Memory => {
                let level = lines.memory_level(pages.available as i64, pages.held);
                let risen = (level - lines.memory_level_then) as u64;
                let own = position(risen, &job_lines.level_on_node)
                    .lesser(position(own_counts.charged, &job_lines.charged));
                (&mut lines.memory, level, own)
            }
            Resource::Disk(index) => (
                &mut lines.partitions[index].written,
                self.counts.partitions[index].written as i64,
                position(own_counts.written, &job_lines.written),
            ),
            Resource::Inodes(index) => (
                &mut lines.partitions[index].files,
                self.counts.partitions[index].files as i64,
                position(own_counts.files, &job_lines.files),
            ),
        };
        let (own, pace) = match drawn {
            Some(drawn) => (own, drawn.pace_on(resource.target())),
            None => (supply.newcomer(resource.count_in(&own_counts) as i64 + extra), Pace::Usual),
        };
        let wakes = own.wakes || level + extra > supply.lines.wake;
        let response = if !self.may_brake || counts.is_none() {
            Response::Run
        } else {
            supply.respond(level, extra, own, pace)
        };
        if wakes && !self.has_woken_the_daemon {
            self.has_woken_the_daemon = true;
            self.line_crossed |= self.emit();
        }
        if let Some(cgroup) = cgroup.filter(|_| response == Response::Alert)
            && self.restraints.entry(cgroup).or_default().alerted_for.insert(resource)
        {
            self.line_crossed |= self.emit();
        }
        response
    }

    pub fn stop(&mut self, cgroup: CgroupId, resource: Resource) {
        self.restraints.entry(cgroup).or_default().stopped_for = Some(resource);
        self.line_crossed |= self.emit();
    }

    pub fn hold_call(&mut self, cgroup: CgroupId, resource: Resource, length: u64) {
        self.stop(cgroup, resource);
        self.restraints.entry(cgroup).or_default().call = Some(Call {
            state: CallState::HELD,
            job: cgroup.0,
            file: 0,
            length,
            place: Place::UNSHARED,
            effect: Effect::FILLS,
            growth: Growth::exactly(length),
            target: resource.target(),
        });
    }

    pub fn take_pass(&mut self, cgroup: CgroupId) -> bool {
        let call = self.restraints.get_mut(&cgroup).and_then(|restraints| restraints.call.take());
        call.is_some_and(|call| call.state == CallState::PASSED)
    }

    pub fn state(&self, cgroup: CgroupId) -> JobState {
        match self.restraints.get(&cgroup) {
            Some(held) if held.is_frozen => JobState::Frozen,
            Some(held) if held.stopped_for.is_some() => JobState::Stopped,
            Some(held) if held.is_slowed => JobState::Slowed,
            _ => JobState::Running,
        }
    }

    pub fn is_paused(&self, cgroup: CgroupId) -> bool {
        self.state(cgroup) != JobState::Running
    }

    pub fn stands_still(&self, cgroup: CgroupId) -> bool {
        matches!(self.state(cgroup), JobState::Frozen | JobState::Stopped)
    }

    pub fn is_slowed(&self, cgroup: CgroupId) -> bool {
        self.restraints.get(&cgroup).is_some_and(|held| held.is_slowed)
    }

    pub fn is_throttled(&self, cgroup: CgroupId) -> bool {
        self.restraints.get(&cgroup).is_some_and(|held| held.is_throttled)
    }

    pub fn held_call(&self, cgroup: CgroupId) -> Option<Call> {
        self.restraints.get(&cgroup)?.call.filter(|call| call.state == CallState::HELD)
    }

    pub fn stopped(&self) -> Stopped {
        let mut stopped = Stopped::default();
        for (&cgroup, restraints) in &self.restraints {
            stopped
                .alerts
                .extend(restraints.alerted_for.iter().map(|&resource| (cgroup, resource)));
            let news = restraints.stopped_for.filter(|_| !restraints.is_overdue);
            stopped.processes.extend(news.map(|resource| (cgroup, resource)));
            stopped.calls.extend(self.held_call(cgroup).map(|call| (cgroup.0 as u32, call)));
        }
        stopped
    }

    pub fn restrain(&mut self, cgroup: CgroupId, restraint: Restraint, can_be_slowed: bool) {
        let held = self.restraints.entry(cgroup).or_default();
        held.is_frozen |= restraint.freezes || (restraint.slows && !can_be_slowed);
        held.is_slowed = restraint.slows && can_be_slowed;
        held.is_throttled = restraint.throttles_memory;
        if restraint.freezes {
            (held.stopped_for, held.is_overdue) = (None, false);
        }
    }

    /// The probes' maps need no descriptors, so the alerts go and a held call gets its pass.
    pub fn fail_to_resume(&mut self, cgroup: CgroupId) {
        let Some(held) = self.restraints.get_mut(&cgroup) else { return };
        held.alerted_for.clear();
        held.call.iter_mut().for_each(|call| call.state = CallState::PASSED);
        held.is_overdue = held.stopped_for.is_some();
    }

    /// The call goes through the gate anew, if it is made again.
    pub fn deny_the_pass(&mut self, cgroup: CgroupId) {
        self.restraints.entry(cgroup).and_modify(|held| held.call = None);
    }

    pub fn resume(&mut self, cgroup: CgroupId) {
        let Some(restraints) = self.restraints.get_mut(&cgroup) else { return };
        let pass = restraints.call.map(|call| Call { state: CallState::PASSED, ..call });
        *restraints = Restraints { call: pass, ..Restraints::default() };
    }
}
