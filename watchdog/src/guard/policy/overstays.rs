//! Limits how long a job may stay over while a resource is tight.

use std::collections::BTreeMap;
use std::time::Duration;

use super::victims;
use crate::model::{JobKey, Resource, Supply, Usage};

#[derive(Default)]
pub struct Overstays(BTreeMap<Resource, BTreeMap<JobKey, Stay>>);

#[derive(Clone, Copy)]
struct Stay {
    since: Duration,
    is_up: bool,
}

impl Overstays {
    /// A job's clock starts anew once it is not over, or there is room.
    pub fn review(&mut self, supply: &Supply, time: Duration, most: Option<Duration>) {
        let earlier = self.0.remove(&supply.resource).unwrap_or_default();
        let Some(most) = most.filter(|_| supply.reserve.is_near(supply.headroom)) else { return };
        let stay_of = |user: &Usage| {
            let since = earlier.get(&user.job).map_or(time, |stay| stay.since);
            (user.job, Stay { since, is_up: time - since >= most })
        };
        let over = supply.users.iter().filter(|user| victims::was_over(user));
        self.0.insert(supply.resource, over.map(stay_of).collect());
    }

    /// A verdict on such a job waits only for a fresh measurement.
    pub fn time_is_up(&self, resource: Resource, job: JobKey) -> bool {
        self.0.get(&resource).and_then(|stays| stays.get(&job)).is_some_and(|stay| stay.is_up)
    }

    /// The worst of those whose time is up, until the resource is no longer tight.
    pub fn chosen(&self, supply: &Supply) -> Vec<JobKey> {
        if !self.0.contains_key(&supply.resource) || !supply.is_settled {
            return Vec::new();
        }
        let mut ranked = victims::ranked_by_excess(supply);
        ranked.retain(|user| self.time_is_up(supply.resource, user.job));
        let lacking = supply.reserve.near_at().saturating_sub(supply.headroom + supply.arriving);
        victims::shortest_prefix(&ranked, lacking, Usage::frees)
            .iter()
            .map(|user| user.job)
            .collect()
    }
}
