//! One job as the guard follows it, from its first trace to its last.

use std::cell::OnceCell;
use std::time::{Instant, SystemTime};

use watchdog_ebpf::Counts;

use super::cgroups::{Cgroups, Member};
use super::leeway::Leeway;
use super::life::Life;
use super::paused::{Hold, Paused};
use super::pilot::Pilot;
use super::tenancy::Tenancy;
use crate::guard::evidence::{
    DiskAccount, Elimination, Holding, MemoryAccount, Rates, Slope, Trend,
};
use crate::guard::tuning::{CONTAINER_STARTS_WITHIN, REQUEST_PATIENCE};
use crate::model::{
    Account, Bytes, Claim, JobState, LargestFew, Leftovers, MemoryReading, Order, Payload,
    Reprieve, Resource, Terms, Text, Unfound,
};

/// How much depends on a new figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// It is far from its lines, and waits for its turn.
    Later,
    /// It is measured if it has changed.
    Routine,
    /// A line is near, so a change is measured at once.
    Urgent,
    /// A verdict may hang on it, so it is measured even if no count has moved.
    Verdict,
}

/// Where the watchdog has put a job in the order of the kernel's OOM killer.
#[derive(Clone, Copy)]
pub enum OomRank {
    Untouched,
    First { at: u64 },
    Last,
}

/// The large parts are boxed, as the roster's map keeps about half of its places empty.
pub struct Job {
    pub life: Life,
    pub paused: Option<Box<Paused>>,
    pub cgroups: Cgroups,
    pub claim: Option<Claim>,
    /// When the survey that brought the claim began.
    pub claim_as_of: Instant,
    /// When a survey first found it running, but with no cgroup.
    without_cgroup_since: Option<Instant>,
    first_seen: Instant,
    /// It was there before the daemon, so what it holds is not recent growth.
    is_adopted: bool,
    pub is_exempt: bool,
    /// `None` unless the settings name it as one.
    pub pilot: Option<Box<Pilot>>,
    pub account: Account,
    pub tenancy: Tenancy,
    /// The sum over its cgroups.
    pub counts: Counts,
    pub rates: Rates,
    /// These two are as of the last step.
    pub memory_urgency: Urgency,
    pub disk_urgency: Urgency,
    pub last_turn: Instant,
    pub memory: Box<MemoryAccount>,
    /// The shared memory that will outlast it. This is known only of a victim.
    pub memory_that_stays: u64,
    pub oom_rank: OomRank,
    pub has_had_an_oom_kill: bool,
    pub disk: Option<Box<DiskAccount>>,
    /// It starts before the scratch directory is known.
    pub elimination: Elimination,
    /// Its scratch directory is on a volume of its own, and cannot fill a partition.
    pub has_own_volume: bool,
    /// In the order of `resources`.
    tracks: Box<[Track; 3]>,
}

/// What is kept for each of a job's resources alike.
#[derive(Default)]
struct Track {
    /// They are worked out once a step.
    usual_terms: OnceCell<Terms>,
    leeway: Leeway,
    trend: Trend,
    slope: Slope,
}

impl Job {
    pub fn new(is_adopted: bool, now: Instant) -> Self {
        Self {
            life: Life::Running,
            paused: None,
            cgroups: Cgroups::default(),
            claim: None,
            claim_as_of: now,
            without_cgroup_since: None,
            first_seen: now,
            is_adopted,
            is_exempt: false,
            pilot: None,
            account: Account::default(),
            tenancy: Tenancy::default(),
            counts: Counts::ZERO,
            rates: Rates::new(now),
            memory_urgency: Urgency::Routine,
            disk_urgency: Urgency::Routine,
            last_turn: now,
            memory: Box::default(),
            memory_that_stays: 0,
            oom_rank: OomRank::Untouched,
            has_had_an_oom_kill: false,
            disk: None,
            elimination: Elimination::default(),
            has_own_volume: false,
            tracks: Box::default(),
        }
    }

    pub fn name(&self) -> Text {
        match (&self.claim, self.cgroups.members.first()) {
            (Some(claim), _) => claim.name.clone(),
            (None, Some(member)) => Text::new(member.cgroup.name()),
            (None, None) => Text::default(),
        }
    }

    /// As a time of day, which is `clock` at `now`. The scheduler's word for it may be late.
    pub fn started(&self, clock: SystemTime, now: Instant) -> SystemTime {
        let first_seen = clock.checked_sub(now - self.first_seen).unwrap_or(clock);
        self.claim.as_ref().map_or(first_seen, |claim| claim.started.min(first_seen))
    }

    /// `None` if it was there before the daemon.
    pub fn came_at(&self) -> Option<Instant> {
        (!self.is_adopted).then_some(self.first_seen)
    }

    pub fn state(&self) -> JobState {
        match (&self.life, &self.paused) {
            (Life::Condemned(_) | Life::Saving(_), _) => JobState::Condemned,
            (_, Some(paused)) if paused.hold == Hold::FrozenInstead => JobState::Frozen,
            (_, Some(paused)) if paused.hold == Hold::Slowed || !paused.is_stopped => {
                JobState::Slowed
            }
            (_, Some(_)) => JobState::Stopped,
            (_, None) => JobState::Running,
        }
    }

    pub fn reprieve(&self, resource: Resource) -> Option<Reprieve> {
        if self.life.is_saving() {
            Some(Reprieve::SavesItsWork)
        } else if self.pilot.as_ref().is_some_and(|pilot| pilot.cleans_up(resource)) {
            Some(Reprieve::CleansUp)
        } else {
            None
        }
    }

    /// Its usual terms, with room for what a verdict has dealt with already.
    pub fn terms(&self, resource: Resource, usual: impl FnOnce(&Claim) -> Terms) -> Option<Terms> {
        let claim = self.claim.as_ref()?;
        let terms = *self.track(resource)?.usual_terms.get_or_init(|| usual(claim));
        let excused = self.pilot.as_ref().map_or(0, |pilot| pilot.excused(resource));
        let margin = if self.life.is_saving() { terms.grace_margin() } else { 0 };
        Some(Terms {
            allowance: terms.allowance.saturating_add(excused),
            limit: terms.limit.map(|limit| limit.saturating_add(excused + margin)),
            excused,
            ..terms
        })
    }

    pub fn forget_its_terms(&mut self) {
        self.tracks.iter_mut().for_each(|track| track.usual_terms = OnceCell::new());
    }

    /// What one of its payloads held when it was last measured.
    pub fn amount_of(&self, payload: &Payload, resource: Resource) -> Option<u64> {
        if resource == Resource::Memory {
            return Some(payload.memory);
        }
        Some(self.disk_on(resource)?.figure().found()?.written_by(&payload.members, resource))
    }

    pub fn add_cgroup(&mut self, member: Member) {
        if let Some(disk) = &mut self.disk {
            disk.take_in(member.cgroup.id);
        }
        self.elimination.pass_over(member.counts.written);
        self.cgroups.add(member);
        self.counts = self.cgroups.counts();
    }

    pub fn take_claim(&mut self, claim: Claim, as_of: Instant) {
        if claim.runs_without_a_cgroup {
            self.without_cgroup_since.get_or_insert(as_of);
        } else {
            self.without_cgroup_since = None;
        }
        (self.claim, self.claim_as_of) = (Some(claim), as_of);
        self.forget_its_terms();
    }

    /// One survey does not prove it: the cgroup may have been made while the question was out.
    pub fn may_run_outside_any_cgroup(&self) -> bool {
        self.without_cgroup_since.is_some()
            && !self.runs_outside_any_cgroup()
            && !self.life.is_leaving()
    }

    pub fn runs_outside_any_cgroup(&self) -> bool {
        self.without_cgroup_since
            .is_some_and(|since| since + CONTAINER_STARTS_WITHIN < self.claim_as_of)
    }

    pub fn awaits_request(&self, now: Instant) -> bool {
        let is_known = self.claim.is_some() && self.disk.is_some();
        !is_known && !self.life.is_leaving() && now - self.first_seen < REQUEST_PATIENCE
    }

    pub fn set_exempt(&mut self, is_exempt: bool) {
        self.is_exempt = is_exempt;
        self.cgroups.forget_counts();
        (self.counts, self.elimination) = Default::default();
        self.disk.iter_mut().for_each(|disk| disk.restart_counts());
        self.forget_verdict();
    }

    /// Begins a pause, unless there is one.
    pub fn pause(&mut self, now: Instant) -> &mut Paused {
        self.paused.get_or_insert_with(|| Box::new(Paused::new(now)))
    }

    pub fn condemn(&mut self, order: Order, now: Instant) {
        self.life.condemn(order, self.memory.amount(), now);
    }

    pub fn forget_verdict(&mut self) {
        self.drop_the_verdicts_pause();
        if !self.life.has_ended() {
            self.life = Life::Running;
        }
    }

    /// It has no process left.
    pub fn end(&mut self, now: Instant) {
        self.drop_the_verdicts_pause();
        self.life.end(self.memory.amount(), now);
    }

    /// That pause ends with no entry in the journal.
    fn drop_the_verdicts_pause(&mut self) {
        if self.life.pending_verdict().is_some() {
            self.paused = None;
        }
    }

    pub fn can_be_forgotten(&self, now: Instant) -> bool {
        self.cgroups.is_empty() && self.life.is_over(now)
    }

    pub fn open_disk_account(&mut self, partition: usize) {
        let scratch = self.claim.as_ref().and_then(|claim| claim.scratch.clone());
        self.disk = scratch.map(|it| Box::new(DiskAccount::new(it, partition, !self.is_adopted)));
    }

    pub fn resources(&self) -> [Option<Resource>; 3] {
        let partition = self.disk.as_ref().map(|disk| disk.partition);
        [Some(Resource::Memory), partition.map(Resource::Disk), partition.map(Resource::Inodes)]
    }

    pub fn disk_on(&self, resource: Resource) -> Option<&DiskAccount> {
        self.disk.as_deref().filter(|disk| Some(disk.partition) == resource.partition())
    }

    /// What the probes have counted of that kind of resource.
    pub fn count(&self, resource: Resource) -> u64 {
        resource.count_in(&self.counts)
    }

    /// The least that it held when it was last measured.
    pub fn amount(&self, resource: Resource) -> Option<u64> {
        match resource {
            Resource::Memory => self.memory.amount(),
            _ => self.disk_on(resource)?.amount(resource),
        }
    }

    /// What the probes have counted since then.
    pub fn added_since_measured(&self, resource: Resource) -> u64 {
        match resource {
            Resource::Memory => self.counts.charged.saturating_sub(self.memory.charged_then()),
            _ => self.disk_on(resource).map_or(0, |disk| disk.added_since(resource, &self.counts)),
        }
    }

    /// What its lines in the kernel take it to hold by now. Until its scratch directory is known,
    /// all that it has written may be on any partition.
    pub fn presumed(&self, resource: Resource) -> u64 {
        match (resource, self.disk_on(resource)) {
            (Resource::Memory, _) => {
                self.memory.amount().unwrap_or_default() + self.added_since_measured(resource)
            }
            (_, Some(disk)) => {
                let since = self.count(resource).saturating_sub(disk.count_then(resource));
                disk.presumed_then(resource) + since
            }
            _ if self.disk.is_some() => 0,
            _ => self.count(resource),
        }
    }

    /// Whether it holds no more than its last figure and the counts since.
    pub fn is_bounded_by_its_counts(&self, resource: Resource) -> bool {
        self.cgroups.are_all_counted()
            && match resource {
                Resource::Memory => {
                    self.memory.figure().is_complete() && self.memory.doubt().is_none()
                }
                _ => self.disk_on(resource).is_some_and(DiskAccount::is_bounded_by_the_counts),
            }
    }

    /// Whether no pause or verdict concerns it.
    pub fn is_just_running(&self) -> bool {
        matches!(self.life, Life::Running)
            && self.paused.is_none()
            && self.pilot.as_ref().is_none_or(|pilot| pilot.ended.is_empty())
    }

    /// The part of the measured amount which its end does not free.
    pub fn stays(&self, resource: Resource) -> u64 {
        match resource {
            Resource::Memory => self.memory_that_stays,
            _ => self.disk_on(resource).map_or(0, |disk| disk.stays(resource)),
        }
    }

    pub fn files_that_stay(&self) -> Option<&Leftovers> {
        Some(&self.disk.as_ref()?.figure().found()?.stays)
    }

    pub fn unfound(&self) -> Option<Unfound> {
        let disk = self.disk.as_ref()?;
        let size = Bytes(disk.unfound(disk.bytes_on()));
        let last_written = disk.figure().found().and_then(|found| found.last_written.clone());
        (size.0 > 0).then_some(Unfound { size, last_written })
    }

    pub fn largest_files(&self) -> Option<&LargestFew> {
        Some(&self.disk.as_ref()?.figure().found()?.largest)
    }

    pub fn measured_at(&self, resource: Resource) -> Option<Instant> {
        match resource {
            Resource::Memory => self.memory.figure().begun(),
            _ => self.disk_on(resource)?.figure().begun(),
        }
    }

    /// What it holds as one of the jobs. It keeps its last walk after its scratch has gone, and an
    /// exempt job belongs to the outside. Memory in a job's cgroup never does, whoever else uses it.
    pub fn present_amount(&self, resource: Resource) -> Option<u64> {
        let is_there = resource == Resource::Memory || !self.life.is_scratch_gone();
        let charged = self.memory.charged().filter(|_| resource == Resource::Memory);
        self.amount(resource).max(charged).filter(|_| is_there && !self.is_exempt)
    }

    pub fn holding(&self) -> Holding {
        let figure = |resource| {
            Some((resource, self.measured_at(resource)?, self.present_amount(resource)?))
        };
        Holding(self.resources().map(|resource| figure(resource?)))
    }

    /// What the node can count on getting back. Of a job that was never measured, that is nothing.
    pub fn arriving(&self, resource: Resource, now: Instant) -> u64 {
        let held = self.life.arriving(resource, self.amount(resource), now);
        held.unwrap_or_default().saturating_sub(self.stays(resource))
    }

    /// What it is known to hold still, although it is on its way out.
    pub fn lingering(&self, resource: Resource, now: Instant) -> u64 {
        self.amount(resource).filter(|_| self.life.lingers(now)).unwrap_or_default()
    }

    pub fn trend(&self, resource: Resource) -> Option<&Trend> {
        Some(&self.track(resource)?.trend)
    }

    /// By how much it has been seen to grow in the last minute.
    pub fn growth(&self, resource: Resource, now: Instant) -> u64 {
        self.trend(resource).map_or(0, |trend| trend.growth(now))
    }

    /// By how much a second it has just grown, if it has.
    pub fn latest_rate(&self, resource: Resource, now: Instant) -> Option<u64> {
        self.trend(resource)?.rate(now)
    }

    pub fn steady_rate(&self, resource: Resource) -> f64 {
        self.track(resource).map_or(0.0, |track| track.slope.rate())
    }

    pub fn leeway(&self, resource: Resource) -> u64 {
        self.track(resource).map_or(0, |track| track.leeway.amount)
    }

    pub fn leeway_mut(&mut self, resource: Resource) -> Option<&mut Leeway> {
        self.index_of(resource).map(|index| &mut self.tracks[index].leeway)
    }

    fn track(&self, resource: Resource) -> Option<&Track> {
        Some(&self.tracks[self.index_of(resource)?])
    }

    fn index_of(&self, resource: Resource) -> Option<usize> {
        self.resources().iter().position(|own| *own == Some(resource))
    }

    pub fn take_counts(
        &mut self,
        readings: &mut impl Iterator<Item = Option<Counts>>,
        now: Instant,
    ) {
        self.cgroups.take_counts(readings);
        self.counts = self.cgroups.counts();
        self.rates.follow(self.counts, now);
    }

    /// Whether it may have freed memory since it was measured.
    pub fn memory_is_in_doubt(&self, held_on_node: u64) -> bool {
        self.memory.is_in_doubt(self.cgroups.are_all_counted(), held_on_node)
    }

    /// With no reading, the last figure still holds.
    pub fn take_memory(&mut self, reading: Option<MemoryReading>, held_on_node: u64, now: Instant) {
        self.memory.lazy_pages.drop_a_result_that_cannot_be_renewed(now);
        let Some(reading) = reading else {
            if self.cgroups.is_empty() {
                self.memory.forget();
            }
            return;
        };
        if reading.is_populated && self.life.has_ended() {
            // New work in an emptied cgroup is not under the old verdict.
            self.life = Life::Running;
        } else if !reading.is_populated && (self.counts.charged > 0 || self.life.is_leaving()) {
            self.end(now);
        }
        self.memory.take_reading(&reading, &self.counts, held_on_node, now);
    }

    /// The probes' counts include page cache and files since deleted, so they only say whether the
    /// last measurement still holds.
    pub fn follow_growth(&mut self, now: Instant) {
        let (came_at, has_its_turn) = (self.came_at(), self.memory_urgency != Urgency::Later);
        for (index, resource) in self.resources().into_iter().enumerate() {
            let figure = resource.and_then(|it| {
                Some((self.amount(it)?, self.measured_at(it)?, self.added_since_measured(it) == 0))
            });
            let Track { trend, slope, .. } = &mut self.tracks[index];
            let Some((amount, measured_at, still_holds)) = figure else {
                *slope = Slope::default();
                continue;
            };
            slope.record(if still_holds { now } else { measured_at }, amount as i64);
            if let Some(came_at) = came_at.filter(|_| trend.latest().is_none()) {
                trend.record(came_at, 0);
            }
            if (still_holds && has_its_turn) || trend.latest() != Some(amount as i64) {
                trend.record(now, amount as i64);
            }
        }
    }
}
