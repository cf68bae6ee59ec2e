//! What is known of one job's scratch directory, and when it is worth walking again.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use watchdog_ebpf::Counts;

use super::trend::Trend;
use crate::model::{Bytes, DiskUse, Resource};

/// A walk's result may convict for this long.
const FRESH_FOR: Duration = Duration::from_secs(2);
/// Other jobs' verdicts wait no longer than this for a walk.
const PATIENCE: Duration = Duration::from_secs(2);
const URGENT_REST: Duration = Duration::from_millis(20);
const ROUTINE_REST: Duration = Duration::from_secs(2);
/// Routine walks of one job take at most this fraction of a core.
const ROUTINE_DUTY: u32 = 50;
const TRIFLE: Bytes = Bytes::mib(4);
/// Small writes can be this far ahead of their count, in the probes' batches.
const UNCOUNTED: Bytes = Bytes::mib(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Routine,
    /// A line is near, so walk as soon as the job has written.
    Urgent,
    /// A verdict may hang on it, so walk even if the job has only deleted.
    Verdict,
}

#[derive(Clone, Copy)]
struct Start {
    at: Instant,
    counts: Counts,
}

struct Finding {
    start: Start,
    arrived: Instant,
    is_complete: bool,
    found: DiskUse,
    /// A write is counted at its start, so a walk can come before most of its bytes. This is the
    /// last sign of one, which may since have ended or only stalled.
    long_write_seen: Option<Instant>,
}

pub struct DiskAccount {
    pub path: PathBuf,
    pub partition: usize,
    last: Option<Finding>,
    walking: Option<Start>,
    /// As of the last step.
    pub need: Need,
    /// The partition has grown by more than the probes counted for its jobs.
    pub is_suspect: bool,
    /// When the present trouble began. The job may have deleted files since any earlier walk.
    pub trouble_since: Option<Instant>,
    /// The inode numbers of the files that the job's held calls would fill.
    pub sought: BTreeSet<u64>,
    pub bytes: Trend,
    pub inodes: Trend,
}

fn pick(resource: Resource, bytes: u64, inodes: u64) -> u64 {
    if let Resource::Inodes(_) = resource { inodes } else { bytes }
}

impl DiskAccount {
    pub fn new(path: PathBuf, partition: usize, trend: impl Fn() -> Trend) -> Self {
        let (bytes, inodes) = (trend(), trend());
        Self {
            path,
            partition,
            last: None,
            walking: None,
            need: Need::Routine,
            is_suspect: false,
            trouble_since: None,
            sought: BTreeSet::new(),
            bytes,
            inodes,
        }
    }

    /// For a job that has moved to a new cgroup, whose counts start from zero.
    pub fn with_new_counts(mut self) -> Self {
        if let Some(last) = &mut self.last {
            last.start.counts = Counts::default();
        }
        Self { walking: None, is_suspect: true, ..self }
    }

    pub fn found(&self) -> Option<&DiskUse> {
        self.last.as_ref().map(|last| &last.found)
    }

    /// What a walk that began at `then` or later has found so far.
    pub fn found_since(&self, then: Instant) -> Option<&DiskUse> {
        self.found().filter(|_| self.measured_at() >= Some(then))
    }

    pub fn measured_at(&self) -> Option<Instant> {
        self.last.as_ref().map(|last| last.start.at)
    }

    pub fn trend(&self, resource: Resource) -> &Trend {
        if let Resource::Inodes(_) = resource { &self.inodes } else { &self.bytes }
    }

    pub fn amount(&self, resource: Resource) -> u64 {
        self.found().map_or(0, |found| pick(resource, found.bytes, found.inodes))
    }

    /// The probes' count when the last walk began.
    pub fn count_then(&self, resource: Resource) -> u64 {
        let counts = self.last.as_ref().map(|last| last.start.counts).unwrap_or_default();
        pick(resource, counts.written, counts.files)
    }

    pub fn added_since(&self, resource: Resource, counts: &Counts) -> u64 {
        pick(resource, counts.written, counts.files).saturating_sub(self.count_then(resource))
    }

    /// `None` until a walk has reached the end.
    pub fn ceiling(&self, resource: Resource, counts: &Counts) -> Option<u64> {
        self.last.as_ref().filter(|last| last.is_complete)?;
        Some(self.amount(resource) + self.added_since(resource, counts))
    }

    pub fn is_fresh(&self, resource: Resource, counts: &Counts, now: Instant) -> bool {
        let trifle = pick(resource, TRIFLE.0, 16).max(self.amount(resource) / 32);
        self.last.as_ref().is_some_and(|last| {
            let is_current = Some(last.start.at) >= self.trouble_since
                && self.added_since(resource, counts) <= trifle;
            now - last.arrived < FRESH_FOR && (is_current || !last.is_complete)
        })
    }

    pub fn is_awaited(&self, now: Instant) -> bool {
        self.walking.is_some_and(|start| now - start.at < PATIENCE)
    }

    pub fn is_walking(&self) -> bool {
        self.walking.is_some()
    }

    /// When the next walk should start, if one is called for.
    pub fn next_walk(&self, need: Need, counts: &Counts, now: Instant) -> Option<Instant> {
        let Some(last) = &self.last else { return self.walking.is_none().then_some(now) };
        let (then, took) = (last.start.counts, last.arrived - last.start.at);
        let has_written = (then.written, then.files) != (counts.written, counts.files);
        let has_changed = has_written || self.is_suspect;
        let stalled = last.long_write_seen.filter(|_| !has_written).map(|seen| last.arrived - seen);
        let following = stalled.map(|stalled| stalled.max(took).max(URGENT_REST));
        let rest = match need {
            _ if self.walking.is_some() => return None,
            Need::Urgent if has_changed => URGENT_REST,
            Need::Verdict if has_changed || Some(last.start.at) < self.trouble_since => {
                Duration::ZERO
            }
            Need::Verdict => following.unwrap_or(FRESH_FOR).min(FRESH_FOR / 2),
            _ if let Some(rest) = following => rest,
            Need::Routine if has_changed => ROUTINE_REST.max(took * ROUTINE_DUTY),
            _ => return None,
        };
        Some(last.arrived + rest)
    }

    pub fn start_walk(&mut self, counts: Counts, now: Instant) {
        self.walking = Some(Start { at: now, counts });
        self.is_suspect = false;
    }

    pub fn take_finding(&mut self, found: DiskUse, is_complete: bool, now: Instant) {
        let Some(start) = self.walking else { return };
        if is_complete {
            self.walking = None;
        } else if self
            .found()
            .is_some_and(|known| found.bytes <= known.bytes && found.inodes <= known.inodes)
        {
            return;
        }
        self.bytes.record(now, found.bytes as i64);
        self.inodes.record(now, found.inodes as i64);
        let long_write_seen = self.long_write_seen(&start.counts, &found, now);
        self.last = Some(Finding { start, arrived: now, is_complete, found, long_write_seen });
    }

    fn long_write_seen(&self, counts: &Counts, found: &DiskUse, now: Instant) -> Option<Instant> {
        let disk = Resource::Disk(self.partition);
        let counted = self.added_since(disk, counts);
        let grown = found.bytes.saturating_sub(self.amount(disk));
        let earlier = self.last.as_ref().and_then(|last| last.long_write_seen);
        let goes_on = earlier.is_some() && grown > counted + UNCOUNTED.0;
        if goes_on || counted > grown + TRIFLE.0 {
            return Some(now);
        }
        earlier.filter(|&seen| now - seen < ROUTINE_REST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DISK: Resource = Resource::Disk(0);

    fn walked(now: Instant, is_complete: bool) -> DiskAccount {
        let mut account = DiskAccount::new("scratch".into(), 0, Trend::default);
        account.start_walk(Counts::default(), now);
        account.take_finding(
            DiskUse { bytes: 100, inodes: 1, ..DiskUse::default() },
            is_complete,
            now,
        );
        account
    }

    #[test]
    fn a_job_is_walked_again_only_after_writing_or_unexplained_growth() {
        let now = Instant::now();
        let (mut account, idle) = (walked(now, true), Counts::default());
        assert_eq!(account.next_walk(Need::Urgent, &idle, now), None);
        let wrote = Counts { written: 1, ..idle };
        assert_eq!(account.next_walk(Need::Routine, &wrote, now), Some(now + ROUTINE_REST));
        account.is_suspect = true;
        assert_eq!(account.next_walk(Need::Urgent, &idle, now), Some(now + URGENT_REST));
    }

    #[test]
    fn a_long_write_is_followed_to_its_end() {
        let now = Instant::now();
        let (mut account, counts) =
            (walked(now, true), Counts { written: 60 << 20, ..Counts::default() });
        let mut next = Some(now);
        let mut rest_after_finding = |mib: u64| {
            let now = next?;
            account.start_walk(counts, now);
            account.take_finding(DiskUse { bytes: mib << 20, ..DiskUse::default() }, true, now);
            next = account.next_walk(Need::Routine, &counts, now);
            next.map(|next| (next - now).as_millis())
        };
        let found = [1, 30, 30, 30, 30].into_iter().chain([60; 20]);
        let rests: Vec<_> = found.map_while(&mut rest_after_finding).collect();
        assert_eq!(rests, [20, 20, 20, 40, 80, 20, 20, 40, 80, 160, 320, 640, 1280]);
    }

    #[test]
    fn following_a_long_write_never_lets_a_verdicts_figure_go_stale() {
        let (now, counts) = (Instant::now(), Counts { written: 60 << 20, ..Counts::default() });
        let (mut account, later) = (walked(now, true), now + 10 * FRESH_FOR);
        account.start_walk(counts, now);
        account.take_finding(DiskUse::default(), true, later);
        assert_eq!(account.next_walk(Need::Verdict, &counts, later), Some(later + FRESH_FOR / 2));
    }

    #[test]
    fn a_job_that_writes_and_deletes_is_walked_no_more_often() {
        let now = Instant::now();
        let (mut account, counts) =
            (walked(now, true), |written| Counts { written, ..Counts::default() });
        account.start_walk(counts(1 << 30), now);
        account.take_finding(DiskUse::default(), true, now);
        assert_eq!(
            account.next_walk(Need::Routine, &counts(2 << 30), now),
            Some(now + ROUTINE_REST)
        );
    }

    #[test]
    fn an_old_or_overtaken_figure_cannot_convict() {
        let now = Instant::now();
        let (account, idle) = (walked(now, true), Counts::default());
        assert!(account.is_fresh(DISK, &idle, now));
        assert!(!account.is_fresh(DISK, &idle, now + FRESH_FOR));
        assert!(!account.is_fresh(DISK, &Counts { written: 1 << 30, ..idle }, now));
    }

    #[test]
    fn a_walk_from_before_the_shortage_is_repeated_before_any_verdict() {
        let now = Instant::now();
        let (mut account, idle, soon) = (walked(now, true), Counts::default(), now + URGENT_REST);
        account.trouble_since = Some(soon);
        assert!(!account.is_fresh(DISK, &idle, soon));
        assert_eq!(account.next_walk(Need::Verdict, &idle, soon), Some(now));
    }

    #[test]
    fn a_partial_walk_can_convict_but_not_acquit() {
        let now = Instant::now();
        let (account, idle) = (walked(now, false), Counts::default());
        assert!(account.is_fresh(DISK, &idle, now));
        assert_eq!((account.amount(DISK), account.ceiling(DISK, &idle)), (100, None));
    }
}
