//! What the machine ad says of the node: its headroom, and the watchdog's health.

use std::time::{Duration, Instant};

use super::{Daemon, coverage};
use crate::config::Mode;
use crate::model::{Health, MachineAd, Resource, Room};
use crate::state::seconds_since_1970;

/// A job's start or end leaves a gap in the guard for a moment, which the pool need not hear of.
const DEGRADED_AFTER: Duration = Duration::from_secs(30);

impl Daemon {
    pub(super) fn vitals(&mut self, now: Instant) -> MachineAd {
        let node = &self.node;
        let has_problem = !self.node_problems().is_empty()
            || node.roster.present().any(|job| coverage::lack(job, now).is_some());
        self.troubled_since = self.troubled_since.or(Some(now)).filter(|_| has_problem);
        let health = match node.config.mode {
            _ if node.disarmed_until.is_some() => {
                self.troubled_since = None;
                Health::Disarmed
            }
            Mode::Observe => Health::Observing,
            _ if self.troubled_since.is_some_and(|it| now - it >= DEGRADED_AFTER) => {
                Health::Degraded
            }
            Mode::Enforce => Health::Guarding,
        };
        let room = |resource| {
            let (level, reserve) = node.level(resource);
            Room { headroom: level.free, reserve: reserve.0 }
        };
        let disks = (0..node.partitions.list.len()).map(Resource::Disk).map(room);
        MachineAd {
            health,
            memory: Some(room(Resource::Memory)),
            disk: disks.min_by_key(|it| it.headroom.saturating_sub(it.reserve)),
            verdicts: self.announcer.tally.as_of(seconds_since_1970()),
        }
    }
}
