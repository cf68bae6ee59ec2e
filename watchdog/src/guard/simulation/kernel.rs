//! The probes and the freezer. Lines are judged by the same functions as in the real probes.

use std::collections::{BTreeMap, BTreeSet};

use watchdog_ebpf::{
    Call, CallState, Counts, Effect, Growth, JobLines, NodeCounts, NodeLines, Place, Position,
    Response,
};

use crate::model::{CgroupId, Resource, Stopped};

/// What holds one cgroup back.
#[derive(Default)]
pub struct Restraints {
    pub alerted_for: BTreeSet<Resource>,
    pub stopped_for: Option<Resource>,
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
        if self.lines.is_some() {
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
        self.job_counts.entry(cgroup).and_modify(|counts| counts.ended_threads += 1);
    }

    /// The probes know only the partitions that the daemon has named.
    pub fn follows(&self, resource: Resource) -> bool {
        let Some(lines) = &self.lines else { return false };
        resource.partition().is_none_or(|index| lines.partitions[index].device != 0)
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
        let job_lines =
            *cgroup.and_then(|cgroup| self.job_lines.get(&cgroup)).unwrap_or(&JobLines::UNKNOWN);
        let counts = cgroup.and_then(|cgroup| self.job_counts.get(&cgroup)).copied();
        let (own_counts, extra) = (counts.unwrap_or_default(), extra as i64);
        let position = |value: u64, lines| Position::of(value as i64 + extra, lines);
        let (supply, level, own) = match resource {
            Resource::Memory => {
                let risen = pages.held.wrapping_sub(lines.held);
                let own = position(risen, &job_lines.held_on_node)
                    .lesser(position(own_counts.charged, &job_lines.charged));
                let level = lines.memory_level(pages.available as i64, pages.held);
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
        let wakes = own.wakes || level + extra > supply.lines.wake;
        let response = if !self.may_brake || counts.is_none() {
            Response::Run
        } else if job_lines.is_freed_on(resource.target()) {
            own.response_alone()
        } else {
            supply.respond(level, extra, own)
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

    pub fn is_paused(&self, cgroup: CgroupId) -> bool {
        self.restraints
            .get(&cgroup)
            .is_some_and(|held| held.is_frozen || held.stopped_for.is_some())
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
            stopped.processes.extend(restraints.stopped_for.map(|resource| (cgroup, resource)));
            stopped.calls.extend(self.held_call(cgroup).map(|call| (cgroup.0 as u32, call)));
        }
        stopped
    }

    pub fn freeze(&mut self, cgroup: CgroupId) {
        let restraints = self.restraints.entry(cgroup).or_default();
        (restraints.is_frozen, restraints.stopped_for) = (true, None);
    }

    pub fn resume(&mut self, cgroup: CgroupId) {
        let Some(restraints) = self.restraints.get_mut(&cgroup) else { return };
        let pass = restraints.call.map(|call| Call { state: CallState::PASSED, ..call });
        *restraints = Restraints { call: pass, ..Restraints::default() };
    }
}
