//! The one place that says whether a resource is short, and since when.

use std::collections::BTreeMap;
use std::time::Duration;

use super::rations::Rations;
use super::waits::FloorWatch;
use crate::model::{Reserve, Resource};

/// What is remembered of a resource from the start of a shortage to its end.
#[derive(Default)]
pub struct Shortage {
    pub since: Duration,
    pub at_floor_since: Option<Duration>,
    /// The shortage is put down to something outside the jobs, until their use passes this.
    pub jobs_excused_up_to: Option<u64>,
    pub rations: Rations,
    pub floor_watch: FloorWatch,
}

#[derive(Default)]
pub struct Shortages(BTreeMap<Resource, Shortage>);

impl Shortages {
    /// Taking the same figures twice changes nothing.
    pub fn observe(&mut self, resource: Resource, headroom: u64, reserve: Reserve, time: Duration) {
        if reserve.is_short(headroom, self.0.contains_key(&resource)) {
            self.0.entry(resource).or_insert(Shortage { since: time, ..Shortage::default() });
        } else {
            self.0.remove(&resource);
        }
    }

    /// `None` unless the resource is short.
    pub fn since(&self, resource: Resource) -> Option<Duration> {
        self.0.get(&resource).map(|shortage| shortage.since)
    }

    pub fn get_mut(&mut self, resource: Resource) -> Option<&mut Shortage> {
        self.0.get_mut(&resource)
    }
}
