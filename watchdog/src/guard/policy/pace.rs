//! Limits the verdicts in a minute, so that one mistake cannot empty a node.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use crate::guard::tuning::RECENT;
use crate::model::{Alarm, Decision, Grounds, JobKey, Resource, Rules, Supply, Usage, Verdict};

#[derive(Default)]
pub struct Pace {
    verdicts: VecDeque<Duration>,
    deferred: BTreeMap<Resource, BTreeSet<JobKey>>,
}

impl Pace {
    /// Returns the first of `due`, as far as the limit allows, and raises an alarm for each other
    /// offender. Such a job is treated like any that has no verdict.
    pub fn grant(
        &mut self,
        mut due: Vec<Verdict>,
        supply: &Supply,
        time: Duration,
        rules: &Rules,
        decision: &mut Decision,
    ) -> Vec<Verdict> {
        self.verdicts.retain(|&passed| time - passed < RECENT);
        let left = rules.verdicts_per_minute.saturating_sub(self.verdicts.len());
        let too_many = due.split_off(left.min(due.len()));
        self.verdicts.extend(std::iter::repeat_n(time, due.len()));

        // An offender that is between two measurements has not been cleared.
        let is_unmeasured = |user: &Usage| {
            let is_contested = decision.is_short || user.pause.is_some();
            let bound = user.terms.map_or(0, |terms| terms.nearest_line());
            user.may_exceed(bound) && (!user.is_fresh || (is_contested && !supply.is_settled))
        };
        let deferred = self.deferred.entry(supply.resource).or_default();
        deferred.retain(|&job| supply.usage_of(job).is_some_and(is_unmeasured));
        let offenders = too_many.iter().filter(|verdict| verdict.grounds != Grounds::Overcommitted);
        deferred.extend(offenders.map(|verdict| verdict.job));
        decision.alarms.extend(deferred.iter().copied().map(Alarm::VerdictIsDeferred));
        due
    }
}
