//! Limits how long a job may stay over while a resource is tight.

use std::collections::BTreeMap;
use std::time::Duration;

use super::victims;
use crate::model::{JobKey, Resource, Supply, Usage};

#[derive(Default)]
pub struct Overstays(BTreeMap<Resource, BTreeMap<JobKey, Duration>>);

impl Overstays {
    /// The jobs whose time is up. A job's clock starts anew once it is not over, or there is room.
    pub fn review(
        &mut self,
        supply: &Supply,
        time: Duration,
        most: Option<Duration>,
    ) -> Vec<JobKey> {
        let earlier = self.0.remove(&supply.resource).unwrap_or_default();
        let Some(most) = most.filter(|_| supply.reserve.is_near(supply.headroom)) else {
            return Vec::new();
        };
        let is_over =
            |user: &&Usage| user.terms.is_some() && victims::excess(user, user.amount) > 0;
        let since = |user: &Usage| (user.job, earlier.get(&user.job).copied().unwrap_or(time));
        let clocks = self.0.entry(supply.resource).or_default();
        clocks.extend(supply.users.iter().filter(is_over).map(since));
        clocks.iter().filter(|(_, since)| time - **since >= most).map(|(job, _)| *job).collect()
    }
}

/// The worst of them, until the resource is no longer tight.
pub fn chosen(supply: &Supply, overstayers: &[JobKey]) -> Vec<JobKey> {
    if overstayers.is_empty() || !supply.is_settled {
        return Vec::new();
    }
    let mut ranked = victims::ranked_by_excess(supply);
    ranked.retain(|user| overstayers.contains(&user.job));
    let lacking = supply.reserve.near_at().saturating_sub(supply.headroom + supply.arriving);
    victims::shortest_prefix(&ranked, lacking).iter().map(|user| user.job).collect()
}
