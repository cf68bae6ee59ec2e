//! One job as the daemon follows it, from its first trace to its last.

use std::fs;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use watchdog_ebpf::Counts;

use super::disk_account::DiskAccount;
use super::trend::Trend;
use crate::measure::cgroup::Cgroup;
use crate::measure::job_memory;
use crate::model::{CgroupId, Claim, Resource, Text};
use crate::report::status::Activity;
use crate::scheduler::Order;

/// Verdicts on other jobs wait no longer than this for a new job's request.
const REQUEST_PATIENCE: Duration = Duration::from_secs(10);
/// How long the space of a job that is leaving counts as on its way.
const CONDEMNED_LEAVES_WITHIN: Duration = Duration::from_secs(60);
const FINISHED_LEAVES_WITHIN: Duration = Duration::from_secs(10);
/// Freed pages and blocks take a moment to show as free.
const RELEASE_DELAY: Duration = Duration::from_secs(2);
const QUIET_MEASURE_EVERY: Duration = Duration::from_secs(5);

pub struct Job {
    pub cgroup: Option<Cgroup>,
    pub claim: Option<Claim>,
    /// When the survey that brought the claim began.
    pub claim_as_of: Instant,
    /// When a survey first found it running, but with no cgroup.
    homeless_since: Option<Instant>,
    pub first_seen: Instant,
    /// It was there before the daemon, so what it holds is not recent growth.
    pub is_adopted: bool,
    pub counts: Counts,
    pub per_second: Activity,
    rated: (Instant, Counts),
    pub memory: Option<MemoryUse>,
    pub memory_trend: Trend,
    pub disk: Option<DiskAccount>,
    pub exit: Option<Exit>,
    /// In observe mode: it would have been preempted, and is not judged again.
    pub is_reported: bool,
    pub is_exempt: bool,
    /// The kernel had no room for its counts or its lines.
    pub lacks_lines: bool,
}

#[derive(Clone, Copy)]
pub struct MemoryUse {
    pub amount: u64,
    pub measured: Instant,
    pub charged_then: u64,
}

pub struct Exit {
    since: Instant,
    /// `None` if the job ended by itself.
    sentence: Option<Sentence>,
    memory: u64,
    pub emptied: Option<Instant>,
    cleared: Option<Instant>,
}

pub struct Sentence {
    pub order: Order,
    pub passed: Instant,
    pub is_overdue: bool,
    /// When the scheduler's last resort was last tried.
    pub forced: Option<Instant>,
    /// That attempt names only the slot, so it must not outlive the sentence.
    pub attempt: JoinSet<()>,
}

impl Job {
    pub fn new(cgroup: Option<Cgroup>, is_adopted: bool, now: Instant) -> Self {
        Self {
            cgroup,
            claim: None,
            claim_as_of: now,
            homeless_since: None,
            first_seen: now,
            is_adopted,
            counts: Counts::default(),
            per_second: Activity::default(),
            rated: (now, Counts::default()),
            memory: None,
            memory_trend: Self::new_trend(is_adopted, now),
            disk: None,
            exit: None,
            is_reported: false,
            is_exempt: false,
            lacks_lines: false,
        }
    }

    pub fn new_trend(is_adopted: bool, first_seen: Instant) -> Trend {
        if is_adopted { Trend::default() } else { Trend::starting_at_zero(first_seen) }
    }

    pub fn id(&self) -> Option<CgroupId> {
        self.cgroup.as_ref().map(|cgroup| cgroup.id)
    }

    pub fn name(&self) -> Text {
        match (&self.claim, &self.cgroup) {
            (Some(claim), _) => claim.name.clone(),
            (None, cgroup) => Text::new(cgroup.as_ref().map(Cgroup::name).unwrap_or_default()),
        }
    }

    pub fn take_claim(&mut self, claim: Claim, as_of: Instant) {
        let is_homeless = claim.has_process && claim.cgroup.is_none();
        self.homeless_since = self.homeless_since.or(Some(as_of)).filter(|_| is_homeless);
        (self.claim, self.claim_as_of) = (Some(claim), as_of);
    }

    /// One survey does not prove it: the cgroup may have been made while the question was out.
    pub fn may_run_outside_any_cgroup(&self) -> bool {
        self.homeless_since == Some(self.claim_as_of) && self.exit.is_none()
    }

    pub fn runs_outside_any_cgroup(&self) -> bool {
        self.homeless_since.is_some_and(|since| since < self.claim_as_of)
    }

    pub fn awaits_request(&self, now: Instant) -> bool {
        let is_complete = self.claim.is_some() && self.disk.is_some();
        !is_complete && self.exit.is_none() && now - self.first_seen < REQUEST_PATIENCE
    }

    pub fn disk_on(&self, resource: Resource) -> Option<&DiskAccount> {
        self.disk.as_ref().filter(|disk| Some(disk.partition) == resource.partition())
    }

    pub fn amount(&self, resource: Resource) -> Option<u64> {
        match resource {
            Resource::Memory => self.memory.map(|memory| memory.amount),
            _ => {
                self.disk_on(resource).and_then(|disk| disk.found().map(|_| disk.amount(resource)))
            }
        }
    }

    pub fn measured_at(&self, resource: Resource) -> Option<Instant> {
        match resource {
            Resource::Memory => self.memory.map(|memory| memory.measured),
            _ => self.disk_on(resource)?.measured_at(),
        }
    }

    pub fn trend(&self, resource: Resource) -> Option<&Trend> {
        match resource {
            Resource::Memory => Some(&self.memory_trend),
            _ => Some(self.disk_on(resource)?.trend(resource)),
        }
    }

    pub fn take_counts(&mut self, counts: Counts, now: Instant) {
        self.counts = counts;
        let (then, before) = self.rated;
        let seconds = (now - then).as_secs_f64();
        if seconds >= 1.0 {
            self.per_second = activity(|count| {
                (count(&counts).saturating_sub(count(&before)) as f64 / seconds) as u64
            });
            self.rated = (now, counts);
        }
    }

    /// Leaves a job alone that has been charged nothing, unless `is_urgent`.
    pub fn measure_memory(&mut self, is_urgent: bool, now: Instant) {
        let is_current = self.memory.is_some_and(|memory| {
            memory.charged_then == self.counts.charged
                && now - memory.measured < QUIET_MEASURE_EVERY
        });
        let Some(cgroup) = &self.cgroup else {
            self.memory = None;
            return;
        };
        if is_current && !is_urgent && self.exit.is_none() {
            return;
        }
        let used = job_memory::used(cgroup);
        // Asked after measuring, so that a job in mid-exit is not taken for a small one.
        let is_populated = cgroup.is_populated().unwrap_or(false);
        if is_populated {
            // New work in an emptied cgroup is not under the old verdict.
            self.exit.take_if(|exit| exit.sentence.is_none() || exit.emptied.is_some());
        } else if self.counts.charged > 0 || self.exit.is_some() {
            self.end(now);
        }
        let charged_then = self.counts.charged;
        self.memory = used.map(|used| MemoryUse { amount: used.0, measured: now, charged_then });
        self.memory_trend.record(now, used.map_or(0, |used| used.0 as i64));
    }

    fn leave(&mut self, now: Instant) -> &mut Exit {
        let memory = self.amount(Resource::Memory).unwrap_or(0);
        self.exit.get_or_insert(Exit {
            since: now,
            sentence: None,
            memory,
            emptied: None,
            cleared: None,
        })
    }

    /// It has no process left.
    pub fn end(&mut self, now: Instant) {
        let exit = self.leave(now);
        exit.emptied.get_or_insert(now);
        exit.sentence.iter_mut().for_each(|sentence| sentence.attempt.abort_all());
    }

    pub fn condemn(&mut self, order: Order, now: Instant) {
        self.leave(now).sentence = Some(Sentence {
            order,
            passed: now,
            is_overdue: false,
            forced: None,
            attempt: JoinSet::new(),
        });
    }

    pub fn forget_verdict(&mut self) {
        self.is_reported = false;
        self.exit.take_if(|exit| exit.emptied.is_none() && exit.sentence.is_some());
    }

    /// The verdict that the scheduler has yet to carry out.
    pub fn pending_sentence(&self) -> Option<&Sentence> {
        self.exit.as_ref().filter(|exit| exit.emptied.is_none())?.sentence.as_ref()
    }

    pub fn pending_sentence_mut(&mut self) -> Option<&mut Sentence> {
        self.exit.as_mut().filter(|exit| exit.emptied.is_none())?.sentence.as_mut()
    }

    pub fn pending_order(&self) -> Option<&Order> {
        self.pending_sentence().map(|sentence| &sentence.order)
    }

    pub fn scratch_is_gone(&self) -> bool {
        self.disk.as_ref().is_none_or(|disk| fs::symlink_metadata(&disk.path).is_err())
    }

    /// Its scratch directory is gone, or is another job's now.
    pub fn clear(&mut self, now: Instant) {
        self.leave(now).cleared.get_or_insert(now);
    }

    pub fn is_cleared(&self) -> bool {
        self.exit.as_ref().is_some_and(|exit| exit.cleared.is_some())
    }

    /// What the node can count on getting back.
    pub fn arriving(&self, resource: Resource, now: Instant) -> u64 {
        let Some(exit) = &self.exit else { return 0 };
        let patience =
            exit.sentence.as_ref().map_or(FINISHED_LEAVES_WITHIN, |_| CONDEMNED_LEAVES_WITHIN);
        let is_back = |since: Option<Instant>| since.is_some_and(|it| now - it > RELEASE_DELAY);
        let held = self.amount(resource).unwrap_or(0);
        match resource {
            _ if now - exit.since > patience => 0,
            // Files in a tmpfs outlast the processes.
            Resource::Memory if is_back(exit.emptied) => held,
            Resource::Memory => exit.memory.max(held),
            _ if is_back(exit.cleared) => 0,
            _ => held,
        }
    }

    /// What it still holds although it is on its way out, however slowly.
    pub fn lingering(&self, resource: Resource, now: Instant) -> u64 {
        let is_leaving =
            |exit: &Exit| exit.cleared.is_none() && now - exit.since <= CONDEMNED_LEAVES_WITHIN;
        let lingers = self.pending_order().is_some() || self.exit.as_ref().is_some_and(is_leaving);
        self.amount(resource).filter(|_| lingers).unwrap_or(0)
    }

    pub fn can_be_forgotten(&self, now: Instant) -> bool {
        let is_over = |exit: &Exit| {
            let last_trace = exit.cleared.map(|cleared| cleared.max(exit.emptied.unwrap_or(now)));
            last_trace.is_some_and(|it| now - it > RELEASE_DELAY)
                || now - exit.since > CONDEMNED_LEAVES_WITHIN
        };
        self.cgroup.is_none()
            && self.pending_order().is_none()
            && self.exit.as_ref().is_some_and(is_over)
    }
}

/// Fills in each field by applying `figure` to that field's counter.
pub fn activity(figure: impl Fn(fn(&Counts) -> u64) -> u64) -> Activity {
    Activity {
        minor_faults: figure(|counts| counts.minor_faults),
        major_faults: figure(|counts| counts.major_faults),
        charged: figure(|counts| counts.charged),
        written: figure(|counts| counts.written),
        files: figure(|counts| counts.files),
    }
}
