//! Limits the verdicts in a minute, so that one mistake cannot empty a node.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::model::{Cause, Decision, JobKey, Resource, Rules, Supply, Waiting};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Pace {
    verdicts: VecDeque<Duration>,
    waiting_since: BTreeMap<Resource, BTreeMap<JobKey, Duration>>,
}

impl Pace {
    /// Takes the verdicts that are past the limit out of the decision, and has their offenders wait.
    pub fn apply(
        &mut self,
        decision: &mut Decision,
        supply: &Supply,
        time: Duration,
        rules: &Rules,
    ) {
        self.verdicts.retain(|&passed| time - passed < MINUTE);
        let left = rules.verdicts_per_minute.saturating_sub(self.verdicts.len());
        let granted = left.min(decision.verdicts.len());
        self.verdicts.extend(std::iter::repeat_n(time, granted));
        let deferred = decision.verdicts.split_off(granted);

        let waiting_since = self.waiting_since.entry(supply.resource).or_default();
        let usage_of = |job: JobKey| supply.users.iter().find(|user| user.job == job);
        // An offender that is between two measurements has not been cleared.
        let is_unmeasured = |job: JobKey| {
            usage_of(job).is_some_and(|user| {
                let is_contested = decision.is_short || user.pause.is_some();
                let bound = user.terms.map_or(0, |terms| terms.nearest_line());
                user.may_exceed(bound) && (!user.is_fresh || (is_contested && !supply.is_settled))
            })
        };
        waiting_since.retain(|&job, _| {
            is_unmeasured(job) || deferred.iter().any(|verdict| verdict.job == job)
        });
        let mut new = Vec::new();
        for verdict in deferred.iter().filter(|verdict| verdict.cause != Cause::Overcommitted) {
            waiting_since.entry(verdict.job).or_insert_with(|| {
                new.push(verdict.job);
                let pause = usage_of(verdict.job).and_then(|user| user.pause);
                time.saturating_sub(pause.map(|pause| pause.lasted).unwrap_or_default())
            });
        }
        let waiting = waiting_since.iter().map(|(&job, &since)| Waiting {
            job,
            is_new: new.contains(&job),
            has_waited_enough: time - since >= rules.max_pause,
        });
        decision.waiting = waiting.collect();
    }
}
