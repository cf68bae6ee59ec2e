//! Keeps an overcommitted node closed after an eviction, or the same job would be straight back.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::guard::tuning::CLOSED_AFTER_AN_EVICTION;
use crate::model::{Grounds, Resource, Supply, Verdict};

/// When a job was last evicted, and how much it would need.
#[derive(Default)]
pub struct Overcommitment(BTreeMap<Resource, (Duration, u64)>);

impl Overcommitment {
    pub fn lasts(&mut self, supply: &Supply, verdicts: &[Verdict], time: Duration) -> bool {
        let evictions = verdicts.iter().filter(|verdict| verdict.grounds == Grounds::Overcommitted);
        let evicted = evictions
            .filter_map(|verdict| supply.users.iter().find(|user| user.job == verdict.job));
        let needs = evicted.filter_map(|user| Some(user.terms?.requested.max(user.amount)));
        let earlier = self.0.remove(&supply.resource);
        let lasting = needs.min().map(|need| (time, need)).or(earlier).filter(|&(since, need)| {
            time - since < CLOSED_AFTER_AN_EVICTION
                && (!supply.users.is_empty() || supply.arriving > 0)
                && supply.headroom < supply.reserve.recovered().saturating_add(need)
        });
        self.0.extend(lasting.map(|eviction| (supply.resource, eviction)));
        lasting.is_some()
    }
}
