//! Tests whether a job really takes space that no walk finds.
//!
//! It waits, runs for a few megabytes, and waits again. The partition has to stand still in both
//! waits, and in between to lose what the job's files do not show. Whatever takes space uncounted
//! would have to keep time with that.

use std::time::Instant;

use crate::guard::tuning::STANDS_STILL_FOR;
use crate::model::{JobKey, OnTrial};

/// What a step sees of the job and its partition.
#[derive(Clone, Copy)]
pub struct Sight {
    pub count: u64,
    /// As in `Elimination`.
    pub course: i64,
    /// As in `Losses`.
    pub beyond_the_count: i64,
    /// By a walk during the present wait. `None` until there is one, and the partition has settled.
    pub found: Option<u64>,
    /// A walk that fails, or is cut short, misses an honest job's files too.
    pub is_walk_whole: bool,
}

pub struct Trial {
    pub job: JobKey,
    /// Less than this can be the lag of the probes' batches.
    noise: u64,
    stage: Stage,
    pub stage_began: Instant,
    /// The job's count when the trial began.
    pub first_count: u64,
    /// At the end of the first wait.
    before: Option<Sight>,
}

enum Stage {
    /// With the first sight that had a figure, and its time.
    Waits(Option<(Sight, Instant)>),
    Runs,
}

pub enum Finding {
    /// By the time of the second wait, it had added this much that its files do not show.
    Unfound(u64),
    Nothing,
    /// The partition went on losing space while the job waited.
    SomethingElseTakesSpace,
}

impl Trial {
    pub fn new(job: JobKey, first_count: u64, noise: u64, now: Instant) -> Self {
        Self { job, noise, stage: Stage::Waits(None), stage_began: now, first_count, before: None }
    }

    /// What the job may do, now that it has this count.
    pub fn demand(&self, count: u64) -> OnTrial {
        if self.is_waiting() {
            OnTrial::Waits
        } else {
            OnTrial::Runs { left: self.left_to_run(count) }
        }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.stage, Stage::Waits(_))
    }

    /// Whether both waits have had a whole walk, if this is the sight that ends the second.
    pub fn had_whole_walks(&self, last: Sight) -> bool {
        last.is_walk_whole && self.before.is_some_and(|before| before.is_walk_whole)
    }

    pub fn left_to_run(&self, count: u64) -> u64 {
        let counted = self.before.map_or(0, |before| count.saturating_sub(before.count));
        (4 * self.noise).saturating_sub(counted)
    }

    /// `None` while it goes on.
    pub fn follow(&mut self, sight: Sight, now: Instant) -> Option<Finding> {
        if !self.is_waiting() && self.left_to_run(sight.count) == 0 {
            (self.stage, self.stage_began) = (Stage::Waits(None), now);
            return None;
        }
        let Stage::Waits(still_since) = &mut self.stage else { return None };
        let found = sight.found?;
        let (first, since) = *still_since.get_or_insert((sight, now));
        if sight.beyond_the_count - first.beyond_the_count > self.noise as i64 {
            return Some(Finding::SomethingElseTakesSpace);
        }
        if now - since < STANDS_STILL_FOR {
            return None;
        }
        let Some(before) = self.before else {
            (self.stage, self.stage_began, self.before) = (Stage::Runs, now, Some(sight));
            return None;
        };
        // The names of deleted files can go long before their blocks do.
        if found + self.noise < before.found? {
            return Some(Finding::Nothing);
        }
        // A slowed job creeps on, and the walk may be older than this sight.
        let explained = found.saturating_sub(before.found?) + (sight.count - first.count);
        Some(match u64::try_from(sight.course - before.course - explained as i64) {
            Ok(unfound) if unfound > self.noise => Finding::Unfound(unfound),
            _ => Finding::Nothing,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is the count, the course, what is beyond the count, and what is found, a second apart.
    fn finding(sights: &[(u64, i64, i64, u64)]) -> Option<Finding> {
        let start = Instant::now();
        let mut trial = Trial::new(JobKey(1), 0, 10, start);
        (0..).zip(sights).find_map(|(second, &(count, course, beyond_the_count, found))| {
            let found = Some(found);
            let sight = Sight { count, course, beyond_the_count, found, is_walk_whole: true };
            trial.follow(sight, start + STANDS_STILL_FOR * second)
        })
    }

    fn after_a_run(course: i64, found: u64) -> Option<Finding> {
        let (before, after) = ((0, 0, 0, 0), (40, course, 0, found));
        finding(&[before, before, after, after, after])
    }

    #[test]
    fn only_space_that_is_lost_and_not_found_counts() {
        assert!(matches!(after_a_run(40, 0), Some(Finding::Unfound(40))));
        assert!(matches!(after_a_run(40, 40), Some(Finding::Nothing)), "it is in its files");
        assert!(matches!(after_a_run(0, 0), Some(Finding::Nothing)), "it has deleted it again");
    }

    #[test]
    fn a_loss_while_the_job_waits_clears_it() {
        let losing = finding(&[(0, 0, 0, 0), (0, 0, 11, 0)]);
        assert!(matches!(losing, Some(Finding::SomethingElseTakesSpace)));
    }
}
