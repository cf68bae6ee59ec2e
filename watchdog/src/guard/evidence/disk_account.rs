//! What is known of one job's scratch directory.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Instant;

use watchdog_ebpf::Counts;

use crate::guard::tuning::{
    FAILED_WALK_IS_NEWS_AFTER, FEW_INODES, FRESH_FOR, MEASUREMENT_PATIENCE, ROUTINE_WALK, TRIFLE,
    UNCOUNTED,
};
use crate::model::{CgroupId, DiskUse, Figure, Resource, WalkId, WalkReport};

/// The counts of the cgroups that are not yet known to be any claim's.
pub type UnclaimedCounts = Rc<BTreeMap<CgroupId, Counts>>;

#[derive(Clone)]
pub struct Walk {
    pub id: WalkId,
    pub begun: Instant,
    /// If it looks outside: the counts up to which it will find what was made there.
    pub looks_outside: Option<Counts>,
    /// These two are as of that time.
    pub counts: Counts,
    pub unclaimed: UnclaimedCounts,
}

/// How the present figure came about.
pub struct Origin {
    pub walk: Walk,
    pub arrived: Instant,
    /// A write is counted at its start, so a walk can come before most of its bytes. This is the
    /// last sign of one, which may since have ended or only stalled.
    pub long_write_seen: Option<Instant>,
}

/// The last walk that was complete, and what it found.
struct Basis {
    walk: Walk,
    bytes: u64,
    inodes: u64,
}

/// Every walk since `since` has failed, or was cut short.
#[derive(Clone, Copy)]
pub struct Failures {
    since: Instant,
    pub last_ended: Instant,
    pub last_begun: Instant,
}

/// What a trial has shown of a job that takes space where no walk finds it.
#[derive(Clone, Copy)]
pub struct Proof {
    /// Its whole use, found or not.
    pub at_least: u64,
    pub at: Instant,
    /// Otherwise the space may lie in its own files, where the trial's walks did not get.
    pub is_outside_its_files: bool,
}

#[derive(Default)]
pub struct DiskAccount {
    pub path: PathBuf,
    pub partition: usize,
    figure: Figure<DiskUse>,
    pub origin: Option<Origin>,
    basis: Option<Basis>,
    pub running: Option<Walk>,
    pub failures: Option<Failures>,
    /// The probes' counts when a walk last looked outside the scratch directory in vain. `None` if
    /// there may be something to find.
    nothing_outside_at: Option<Counts>,
    /// The partition has grown by more than the probes counted for its jobs.
    pub is_suspect: bool,
    /// When the present trouble began. The job may have deleted files since any earlier walk.
    pub trouble_since: Option<Instant>,
    pub proof: Option<Proof>,
    /// The partition's `Outside::remainder` at the end of the job's last trial.
    pub tried_at: Option<i64>,
}

fn amount_in(found: &DiskUse, resource: Resource) -> u64 {
    if let Resource::Inodes(_) = resource { found.inodes } else { found.bytes }
}

impl DiskAccount {
    /// A job that the probes have followed from its start has made no files before.
    pub fn new(path: PathBuf, partition: usize, is_followed_from_its_start: bool) -> Self {
        let nothing_outside_at = is_followed_from_its_start.then_some(Counts::ZERO);
        Self { path, partition, nothing_outside_at, ..Self::default() }
    }

    /// For a job whose counts start again from zero.
    pub fn restart_counts(&mut self) {
        self.walks().for_each(|walk| walk.counts = Counts::ZERO);
        (self.running, self.nothing_outside_at, self.is_suspect) = (None, None, true);
    }

    /// For a cgroup that has turned out to be the job's. What it wrote before a walk began is in that
    /// walk's figure, and an honest job must not be braked for the same blocks twice.
    pub fn take_in(&mut self, cgroup: CgroupId) {
        for walk in self.walks() {
            if let Some(counts) = walk.unclaimed.get(&cgroup) {
                walk.counts.written += counts.written;
                walk.counts.files += counts.files;
            }
        }
    }

    fn walks(&mut self) -> impl Iterator<Item = &mut Walk> {
        let origin = self.origin.iter_mut().map(|origin| &mut origin.walk);
        let basis = self.basis.iter_mut().map(|basis| &mut basis.walk);
        origin.chain(basis).chain(&mut self.running)
    }

    /// The blocks of its partition.
    pub fn bytes_on(&self) -> Resource {
        Resource::Disk(self.partition)
    }

    pub fn figure(&self) -> &Figure<DiskUse> {
        &self.figure
    }

    /// What a walk that began at `then` or later has found so far.
    pub fn found_since(&self, then: Instant) -> Option<&DiskUse> {
        self.figure.found().filter(|_| self.figure.begun() >= Some(then))
    }

    pub fn amount(&self, resource: Resource) -> Option<u64> {
        let proven = self.proof.filter(|_| resource == self.bytes_on()).map(|it| it.at_least);
        self.figure.found().map(|found| amount_in(found, resource)).max(proven)
    }

    /// The part of the amount that only elimination shows.
    pub fn unfound(&self, resource: Resource) -> u64 {
        let found = self.figure.found().map_or(0, |found| amount_in(found, resource));
        self.amount(resource).unwrap_or_default() - found
    }

    /// Whatever the partition has got back may have been the job's.
    pub fn lower_its_proof(&mut self, bound: u64) {
        self.proof.iter_mut().for_each(|proof| proof.at_least = proof.at_least.min(bound));
    }

    /// What a walk that began at `then` or later has come to, even if it could not read everything.
    pub fn walked_since(&self, then: Instant) -> Option<u64> {
        let has_ended = self.basis.as_ref().is_some_and(|basis| basis.walk.begun >= then)
            || self.failures.is_some_and(|failures| failures.last_begun >= then);
        has_ended.then(|| self.figure.found().map_or(0, |found| found.bytes))
    }

    /// The probes' count when the figure's walk began. With no figure, all that they counted is new.
    pub fn count_then(&self, resource: Resource) -> u64 {
        self.origin.as_ref().map_or(0, |origin| resource.count_in(&origin.walk.counts))
    }

    /// What the job's lines take it to have held at `count_then`. A part of a walk is too little
    /// for that, so the last complete figure and the counts since stand in for the rest.
    pub fn presumed_then(&self, resource: Resource) -> u64 {
        let by_count = match &self.basis {
            Some(Basis { walk, bytes, inodes }) => {
                let found = if let Resource::Inodes(_) = resource { inodes } else { bytes };
                found + self.count_then(resource).saturating_sub(resource.count_in(&walk.counts))
            }
            None => self.count_then(resource),
        };
        self.amount(resource).map_or(by_count, |amount| amount.max(by_count))
    }

    pub fn added_since(&self, resource: Resource, counts: &Counts) -> u64 {
        resource.count_in(counts).saturating_sub(self.count_then(resource))
    }

    /// The most that its walks can come to show. What lies past the end of one that has failed, or
    /// was cut short, is left to elimination.
    pub fn findable(&self, resource: Resource, counts: &Counts) -> u64 {
        match self.failures {
            Some(_) => self.amount(resource).unwrap_or_default(),
            None => self.presumed_then(resource) + self.added_since(resource, counts),
        }
    }

    /// The most that its amount can still rise by, with nothing hidden.
    pub fn yet_to_be_found(&self, resource: Resource, counts: &Counts) -> u64 {
        if self.figure.is_complete() || self.failures.is_some() {
            return self.added_since(resource, counts);
        }
        self.findable(resource, counts) - self.amount(resource).unwrap_or_default()
    }

    /// Only a complete figure bounds the job's use.
    pub fn ceiling(&self, resource: Resource, counts: &Counts) -> Option<u64> {
        let amount = self.amount(resource).filter(|_| self.figure.is_complete())?;
        Some(amount + self.added_since(resource, counts))
    }

    /// Whether nothing speaks for more than the `ceiling`.
    pub fn is_bounded_by_the_counts(&self) -> bool {
        let is_settled = |origin: &Origin| origin.long_write_seen.is_none();
        self.figure.is_complete()
            && self.origin.as_ref().is_some_and(is_settled)
            && self.failures.is_none()
            && !self.is_suspect
    }

    pub fn is_fresh(&self, resource: Resource, counts: &Counts, now: Instant) -> bool {
        let Some((origin, amount)) = self.origin.as_ref().zip(self.amount(resource)) else {
            return false;
        };
        let least_trifle = if let Resource::Inodes(_) = resource { FEW_INODES } else { TRIFLE.0 };
        // A lower bound stays one, however much the job adds.
        let is_overtaken = self.figure.is_complete()
            && self.added_since(resource, counts) > least_trifle.max(amount / 32);
        now - origin.arrived < FRESH_FOR
            && !self.predates_the_trouble(&origin.walk)
            && !is_overtaken
    }

    pub fn predates_the_trouble(&self, walk: &Walk) -> bool {
        self.trouble_since.is_some_and(|since| walk.begun < since)
    }

    pub fn is_awaited(&self, now: Instant) -> bool {
        self.running.as_ref().is_some_and(|walk| now - walk.begun < MEASUREMENT_PATIENCE)
    }

    pub fn keeps_failing(&self, now: Instant) -> bool {
        self.failures.is_some_and(|failures| now - failures.since >= FAILED_WALK_IS_NEWS_AFTER)
    }

    /// Whether it has made more than this since a walk last looked outside its scratch directory in vain.
    pub fn may_have_made_outside(&self, counts: &Counts, bytes: u64, files: u64) -> bool {
        let Some(then) = self.nothing_outside_at else { return true };
        counts.written > then.written + bytes || counts.files > then.files + files
    }

    /// Nothing says that what was not found will go with the job.
    pub fn stays(&self, resource: Resource) -> u64 {
        let of_the_found = self.figure.found().map_or(0, |DiskUse { stays, .. }| {
            if let Resource::Inodes(_) = resource { stays.count } else { stays.bytes }
        });
        of_the_found + self.unfound(resource)
    }

    pub fn start_walk(&mut self, walk: Walk) {
        (self.running, self.is_suspect) = (Some(walk), false);
    }

    /// A failed walk leaves the last figure as it is, to grow stale.
    pub fn take_report(&mut self, id: WalkId, report: WalkReport, now: Instant) {
        let Some(walk) = self.running.clone().filter(|walk| walk.id == id) else { return };
        if report.is_last() {
            self.running = None;
            let since = self.failures.map_or(now, |failures| failures.since);
            let failures = Failures { since, last_ended: now, last_begun: walk.begun };
            self.failures = (!matches!(report, WalkReport::Complete(_))).then_some(failures);
        }
        let begun = walk.begun;
        match report {
            WalkReport::Complete(found) => {
                if let Some(counts) = walk.looks_outside {
                    self.nothing_outside_at = (found.inodes_outside == 0).then_some(counts);
                }
                self.adopt(walk, Figure::Complete { found, begun }, now);
            }
            WalkReport::Progress(found) | WalkReport::CutShort(found) if self.is_news(&found) => {
                self.adopt(walk, Figure::Partial { found, begun }, now);
            }
            _ => {}
        }
    }

    /// For a job that is leaving. Its files may vanish under the walk before their blocks are free,
    /// so a smaller figure would hide room that is on its way.
    pub fn take_report_unless_smaller(&mut self, id: WalkId, report: WalkReport, now: Instant) {
        let is_smaller = |(found, known): (&DiskUse, &DiskUse)| {
            found.bytes < known.bytes || found.inodes < known.inodes
        };
        if !report.found().zip(self.figure.found()).is_some_and(is_smaller) {
            self.take_report(id, report, now);
        } else if report.is_last() {
            self.running.take_if(|walk| walk.id == id);
        }
    }

    /// Whether a lower bound says more than the present figure does.
    fn is_news(&self, part: &DiskUse) -> bool {
        let Some((known, origin)) = self.figure.found().zip(self.origin.as_ref()) else {
            return true;
        };
        let is_wanted_anew = !self.figure.is_complete() || self.predates_the_trouble(&origin.walk);
        part.bytes > known.bytes
            || part.inodes > known.inodes
            || (part.bytes == known.bytes && is_wanted_anew)
    }

    fn adopt(&mut self, walk: Walk, figure: Figure<DiskUse>, now: Instant) {
        let Some(found) = figure.found() else { return };
        let long_write_seen = self.long_write_seen(&walk.counts, found, now);
        if figure.is_complete() {
            self.basis =
                Some(Basis { walk: walk.clone(), bytes: found.bytes, inodes: found.inodes });
        }
        self.origin = Some(Origin { walk, arrived: now, long_write_seen });
        self.figure = figure;
    }

    fn long_write_seen(&self, counts: &Counts, found: &DiskUse, now: Instant) -> Option<Instant> {
        let counted = self.added_since(self.bytes_on(), counts);
        let grown = match self.figure.found() {
            Some(known) => found.bytes.saturating_sub(known.bytes),
            None => found.bytes,
        };
        let earlier = self.origin.as_ref().and_then(|origin| origin.long_write_seen);
        let goes_on = earlier.is_some() && grown > counted + UNCOUNTED.0;
        if goes_on || counted > grown + TRIFLE.0 {
            return Some(now);
        }
        earlier.filter(|&seen| now - seen < ROUTINE_WALK.0)
    }
}

#[cfg(test)]
pub mod tests;
