//! What the settings grant one job.

use std::time::SystemTime;

use super::{Config, Limit, Override, Size};
use crate::model::{Claim, Reserve, Resource, Terms};

/// What a resource has above its reserve, and how many cores share it.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub usable: u64,
    pub cores: u32,
}

impl Capacity {
    pub fn of(total: u64, reserve: Reserve, cores: u32) -> Self {
        Self { usable: total.saturating_sub(reserve.0), cores }
    }
}

impl Config {
    /// Whether the daemon would look at the same jobs at the same moments.
    pub fn draws_the_same_lines_as(&self, other: &Self) -> bool {
        (&self.memory, &self.disk, &self.overrides, &self.exempt, self.max_time_over)
            == (&other.memory, &other.disk, &other.overrides, &other.exempt, other.max_time_over)
    }

    pub fn terms(
        &self,
        claim: &Claim,
        resource: Resource,
        capacity: Capacity,
        now: SystemTime,
    ) -> Terms {
        let fair_share = capacity.usable / u64::from(capacity.cores.max(1));
        let or = |setting: Option<Size>, default| setting.map_or(default, |Size(size)| size.0);
        let (requested, per_core, limit) = match resource {
            Resource::Memory => (
                claim.memory.0,
                or(self.memory.per_core, 0),
                self.overridden(claim, |it| it.memory_limit).or(self.memory.job_limit),
            ),
            Resource::Disk(_) => (
                claim.disk.0,
                or(self.disk.per_core, fair_share),
                self.overridden(claim, |it| it.disk_limit).or(self.disk.job_limit),
            ),
            Resource::Inodes(_) => (0, fair_share, None),
        };
        let limit = limit.and_then(|limit| match limit {
            Limit::Size(Size(size)) => Some(size.0),
            Limit::Multiple(times) => Some((requested as f64 * times) as u64),
            Limit::None => None,
        });
        let granted = requested.max(per_core.saturating_mul(claim.cores.into()));
        Terms {
            requested,
            allowance: granted.saturating_add(granted / 10),
            // Swap would let a job outgrow the node. That cap never cuts into the request.
            limit: limit.map(|limit| limit.min(capacity.usable.max(requested))),
            excused: 0,
            cores: claim.cores,
            run_time: now.duration_since(claim.started).unwrap_or_default(),
            starts: claim.starts,
        }
    }

    fn overridden(&self, claim: &Claim, limit: fn(&Override) -> Option<Limit>) -> Option<Limit> {
        let applies = |it: &&Override| it.whom.covers(claim.owner.as_ref(), claim.group.as_ref());
        self.overrides.iter().filter(applies).find_map(limit)
    }
}
