//! Limits how long a job may stay over while a resource is tight.

use std::collections::BTreeMap;
use std::time::Duration;

use super::victims;
use crate::model::{JobKey, Pool, Resource, Usage};

#[derive(Default)]
pub struct Overstays(BTreeMap<Resource, BTreeMap<JobKey, Duration>>);

impl Overstays {
    /// The jobs whose time is up. A job's clock starts anew once it is not over, or there is room.
    pub fn review(&mut self, pool: &Pool, time: Duration, most: Option<Duration>) -> Vec<JobKey> {
        let earlier = self.0.remove(&pool.resource).unwrap_or_default();
        let Some(most) = most.filter(|_| pool.reserve.is_near(pool.headroom)) else {
            return Vec::new();
        };
        let is_over =
            |user: &&Usage| user.terms.is_some() && victims::excess(user, user.amount) > 0;
        let since = |user: &Usage| (user.job, earlier.get(&user.job).copied().unwrap_or(time));
        let clocks = self.0.entry(pool.resource).or_default();
        clocks.extend(pool.users.iter().filter(is_over).map(since));
        clocks.iter().filter(|(_, since)| time - **since >= most).map(|(job, _)| *job).collect()
    }
}

/// The worst of them, until the resource is no longer tight.
pub fn chosen(pool: &Pool, overstayers: &[JobKey]) -> Vec<JobKey> {
    if overstayers.is_empty() || !pool.is_settled {
        return Vec::new();
    }
    let mut ranked = victims::ranked_by_excess(pool);
    ranked.retain(|user| overstayers.contains(&user.job));
    let lacking = pool.reserve.near_at().saturating_sub(pool.headroom + pool.arriving);
    victims::shortest_prefix(&ranked, lacking).iter().map(|user| user.job).collect()
}
