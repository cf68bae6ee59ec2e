//! A lower bound on a job's disk use that needs no walk.
//!
//! What a partition has lost, less all that the probes have counted for everyone else, is the job's.
//! That holds only if nothing takes space uncounted. So a job is never charged more than its own
//! count, and the bound convicts only once a `Trial` has borne it out.

use std::time::Instant;

use crate::guard::tuning::{UNCOUNTED, WRITEBACK_WITHIN};

/// Bytes that have been counted, and that the partition may have yet to show. Most of those that it
/// never shows have been deleted again, so they lapse.
#[derive(Clone, Copy, Default)]
struct Unseen {
    older: u64,
    newer: u64,
    newer_since: Option<Instant>,
}

impl Unseen {
    fn sum(&self) -> u64 {
        self.older + self.newer
    }

    /// Returns how much of the loss the counts explain.
    fn explain(&mut self, lost: i64, counted: u64, now: Instant) -> u64 {
        if counted == 0 && self.sum() == 0 {
            return 0;
        }
        if self.newer_since.is_none_or(|since| now - since >= WRITEBACK_WITHIN) {
            *self = Self { older: self.newer, newer: 0, newer_since: Some(now) };
        }
        self.newer += counted;
        let explained = self.sum().min(lost.max(0) as u64);
        let of_the_newer = explained.min(self.newer);
        self.newer -= of_the_newer;
        self.older -= explained - of_the_newer;
        explained
    }
}

/// What has happened on one partition between two steps.
#[derive(Clone, Copy, Default)]
pub struct Interval {
    /// Negative if more was freed than taken.
    lost: i64,
    counted: u64,
    /// The part of the loss that no count explains.
    pub uncounted: u64,
    unseen: u64,
}

/// Sets a partition's losses against its count.
#[derive(Default)]
pub struct Losses {
    /// What was used and counted at the last step.
    last: Option<(u64, u64)>,
    /// What was used beyond that, and is left for a later step.
    put_off: u64,
    unseen: Unseen,
    /// When it last lost more than was counted just then, as it does to late writeback.
    pub outran_the_count: Option<Instant>,
}

impl Losses {
    pub fn follow(&mut self, used: u64, count: u64, now: Instant) -> Interval {
        self.put_off = 0;
        let (used_then, count_then) = self.last.replace((used, count)).unwrap_or((used, count));
        let (lost, counted) = (used as i64 - used_then as i64, count.saturating_sub(count_then));
        if lost > (counted + UNCOUNTED.0) as i64 {
            self.outran_the_count = Some(now);
        }
        let uncounted = lost.max(0) as u64 - self.unseen.explain(lost, counted, now);
        Interval { lost, counted, uncounted, unseen: self.unseen.sum() }
    }

    /// For a use that may be too high for a moment. A job would be charged with none of such a rise,
    /// and credited with all of the fall. So what outruns the count is put off.
    pub fn follow_warily(&mut self, used: u64, count: u64, now: Instant) -> Interval {
        let most = |(used_then, then): (u64, u64)| used_then + count.saturating_sub(then);
        let sure = used.min(self.last.map_or(used, most));
        let interval = self.follow(sure, count, now);
        self.put_off = used - sure;
        interval
    }

    /// This rises only while something takes space that is not counted just then.
    pub fn beyond_the_count(&self) -> i64 {
        self.last.map_or(0, |(used, count)| (used + self.put_off) as i64 - count as i64)
    }
}

impl Interval {
    /// The most that those who are no jobs can have taken. The jobs have counted `by_jobs`, and
    /// earlier `unseen_of_jobs`. An outsider's long call also shows later than it is counted.
    pub fn left_for_outsiders(self, by_jobs: u64, unseen_of_jobs: u64) -> u64 {
        let beyond_the_jobs = (self.lost.max(0) as u64).saturating_sub(by_jobs + unseen_of_jobs);
        beyond_the_jobs.max(self.counted.saturating_sub(by_jobs) + self.uncounted)
    }
}

/// For one job.
#[derive(Clone, Copy, Default)]
pub struct Elimination {
    /// Negative while the others' writes may have yet to show. `None` before its first interval.
    at_least: Option<i64>,
    /// The sum of all changes to that, as if it had no lowest value.
    pub course: i64,
    count: u64,
    unseen: Unseen,
    pub last_wrote: Option<Instant>,
}

impl Elimination {
    pub fn at_least(&self) -> u64 {
        self.at_least.unwrap_or_default().max(0) as u64
    }

    /// What it has counted, and the partition may have yet to show.
    pub fn unseen(&self) -> u64 {
        self.unseen.sum()
    }

    /// For a count that may be of another partition.
    pub fn start_from(&mut self, count: u64) {
        *self = Self { count, ..Self::default() };
    }

    /// For what a cgroup has counted before it turned out to be the job's.
    pub fn pass_over(&mut self, counted: u64) {
        self.count += counted;
    }

    /// Takes the job's count, and returns by how much that has risen.
    pub fn follow(&mut self, interval: Interval, count: u64, now: Instant) -> u64 {
        let own = count.saturating_sub(std::mem::replace(&mut self.count, count));
        if own > 0 {
            self.last_wrote = Some(now);
        }
        let left = interval.lost - interval.counted.saturating_sub(own) as i64;
        let change = left.min(self.unseen.explain(left, own, now) as i64);
        let lowest = -(interval.unseen.saturating_sub(self.unseen.sum()) as i64);
        // What others wrote before the job came can still arrive, too.
        self.at_least = Some((self.at_least.unwrap_or(lowest) + change).max(lowest));
        self.course += change;
        own
    }

    pub fn raise_to(&mut self, proven: u64) {
        self.at_least = self.at_least.max(Some(proven as i64));
    }

    /// For when something has been seen to take space uncounted.
    pub fn withdraw(&mut self) {
        self.at_least = self.at_least.min(Some(0));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    /// Each step, a second apart, is the partition's loss, the job's count and the others' count.
    fn bound_after(steps: &[(i64, u64, u64)]) -> u64 {
        let (mut losses, mut job, mut now) =
            (Losses::default(), Elimination::default(), Instant::now());
        let (mut used, mut own, mut all) = (1_000_000_u64, 0, 0);
        for &(lost, by_it, by_others) in [(0, 0, 0)].iter().chain(steps) {
            (used, own, all) = (used.strict_add_signed(lost), own + by_it, all + by_it + by_others);
            now += Duration::from_secs(1);
            job.follow(losses.follow(used, all, now), own, now);
        }
        job.at_least()
    }

    #[test]
    fn what_the_others_cannot_have_taken_is_the_jobs_until_it_is_freed() {
        assert_eq!(bound_after(&[(100, 70, 30), (50, 50, 20)]), 100);
        assert_eq!(bound_after(&[(100, 100, 0), (-80, 0, 0)]), 20);
    }

    #[test]
    fn a_job_is_charged_for_no_more_than_it_has_counted_of_late() {
        assert_eq!(bound_after(&[(500, 10, 0)]), 10);
        let long_ago = [&[(0, 300, 0)], &[(0, 0, 0); 70][..], &[(500, 0, 0)]].concat();
        assert_eq!(bound_after(&long_ago), 0);
    }

    #[test]
    fn a_write_that_shows_late_is_its_writers() {
        assert_eq!(bound_after(&[(0, 40, 0), (40, 0, 0)]), 40);
        assert_eq!(bound_after(&[(0, 300, 200), (200, 0, 0)]), 0);
    }

    #[test]
    fn the_rest_of_an_outsiders_call_is_no_jobs() {
        let (mut losses, now) = (Losses::default(), Instant::now());
        losses.follow(0, 0, now);
        losses.follow(400, 900, now);
        let rest = losses.follow(900, 900, now);
        assert_eq!(rest.left_for_outsiders(0, 0), 500);
        assert_eq!(rest.left_for_outsiders(0, 200), 300);
    }

    #[test]
    fn a_commit_that_holds_blocks_twice_for_a_moment_costs_the_bound_nothing() {
        let (mut losses, mut job, now) =
            (Losses::default(), Elimination::default(), Instant::now());
        job.follow(losses.follow(0, 0, now), 0, now);
        job.follow(losses.follow(40, 40, now), 40, now);
        job.follow(losses.follow_warily(70, 40, now), 40, now);
        assert_eq!(losses.beyond_the_count(), 30);
        job.follow(losses.follow(40, 40, now), 40, now);
        assert_eq!(job.at_least(), 40);
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        /// Each of the two writes, frees some of what it has, and has some of its writes show.
        #[test]
        fn the_bound_never_passes_what_the_job_has(
            steps in prop::collection::vec([(0..50_u64, 0..80_u64, 0..80_u64), (0..50, 0..80, 0..80)], 0..25),
        ) {
            let (mut held, mut late, mut seen) = ([0_u64; 2], [0_u64; 2], Vec::new());
            for step in steps {
                let before = held[0] + held[1];
                for (index, (written, freed, shown)) in step.into_iter().enumerate() {
                    let shown = shown.min(late[index] + written);
                    late[index] = late[index] + written - shown;
                    held[index] = (held[index] + shown).saturating_sub(freed);
                }
                seen.push(((held[0] + held[1]) as i64 - before as i64, step[0].0, step[1].0));
                prop_assert!(bound_after(&seen) <= held[0] + late[0], "{seen:?}");
            }
        }
    }
}
