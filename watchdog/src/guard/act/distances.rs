//! How much more may be taken before the daemon is woken, or a job braked.

use watchdog_ebpf::Lines;

use crate::model::{Reserve, Resource, Terms};

/// Distances from the present count. A negative one is already spent; `None` is never reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distances {
    pub wake: Option<i64>,
    pub soft: Option<i64>,
    pub hard: Option<i64>,
    /// How far ahead of `hard` the job is slowed.
    pub hard_lead: i64,
}

impl Distances {
    pub const UNLIMITED: Self = Self { wake: None, soft: None, hard: None, hard_lead: 0 };

    pub fn for_node(headroom: u64, reserve: Reserve) -> Self {
        let lines = [reserve.0, reserve.floor()].map(|line| distance(line, headroom));
        let [soft, hard] = lines.map(Some);
        let smallest_step = (reserve.0 / 32) as i64;
        // Below the floor every job is alerted anyway, so a longer lead only lengthens its grace.
        let hard_lead = if headroom < reserve.floor() {
            lead_within(reserve.floor() / 8).max(headroom as i64 / 2)
        } else {
            lead_within(reserve.floor() / 8)
        };
        Self { wake: Some(half_way(lines).unwrap_or(0).max(smallest_step)), soft, hard, hard_lead }
    }

    /// For a node that is short, and so learns nothing from reaching its reserve.
    pub fn waking_for_the_floor_alone(self) -> Self {
        Self { wake: self.wake.max(half_way(self.hard)), ..self }
    }

    /// The job is braked at the node's reserve from its allowance on. Its counts may run past its
    /// limit by `leeway` until the alert, and by as much again until the stop.
    pub fn for_job(resource: Resource, used: u64, terms: &Terms, leeway: u64) -> Self {
        let until = |line| until(resource, used, line);
        // With at most half of what is left, a job that is cleared near its limit can still move.
        let lead = |left: i64, leeway: u64| {
            (left / 2).clamp(0, distance(0, terms.margin_of_limit() + crumb(resource) + leeway))
        };
        let soft = until(terms.allowance);
        // No leeway puts off the job's next measurement.
        let near_its_limit = terms.limit.map(until).map(|left| left - lead(left, 0));
        let hard =
            terms.limit.and_then(|limit| limit.checked_add(leeway.checked_mul(2)?)).map(until);
        Self {
            wake: half_way(near_its_limit.into_iter().chain([soft])),
            soft: Some(soft),
            hard,
            hard_lead: hard.map_or(0, |left| lead(left, leeway)),
        }
    }

    /// The same with `line` in place of the allowance, for a job that has `used`.
    pub fn braked_from(self, resource: Resource, used: u64, line: u64) -> Self {
        Self { soft: Some(until(resource, used, line)), ..self }
    }

    /// A measurement half-way may find the ration less spent than the counts say.
    pub fn waking_before_the_brake(self) -> Self {
        Self { wake: self.wake.into_iter().chain(half_way(self.soft)).min(), ..self }
    }

    /// The same with an alert where a job that has `used` would pass `line`, and the stop `lead` after.
    pub fn alerting_at(self, resource: Resource, used: u64, line: u64, lead: u64) -> Self {
        let left = until(resource, used, line);
        let Some(hard) = self.hard.filter(|&hard| left > 0 && left < hard - self.hard_lead) else {
            return self;
        };
        let hard = hard.min(left.saturating_add_unsigned(lead));
        Self { hard: Some(hard), hard_lead: hard - left, ..self }
    }

    /// The same as thresholds on a count that stands at `count` now.
    pub fn lines_from(self, count: i64) -> Lines {
        let line = |left: Option<i64>| left.map_or(i64::MAX, |left| count.saturating_add(left));
        let Self { wake, soft, hard, hard_lead } = self;
        Lines { wake: line(wake), soft: line(soft), hard: line(hard), hard_lead }
    }
}

/// The policy takes a level as reached a little before it is. An alert lies inside that `band`, so
/// a job that is slowed for it stays so, and none is paused that would not be otherwise.
pub fn lead_within(band: u64) -> i64 {
    (band / 4 * 3) as i64
}

/// Counts run a little ahead of use. Without this, a job just inside a line would stutter.
pub fn crumb(resource: Resource) -> u64 {
    if let Resource::Inodes(_) = resource { 16 } else { 1 << 20 }
}

fn until(resource: Resource, used: u64, line: u64) -> i64 {
    match distance(used, line) {
        left @ 0.. => left.saturating_add(crumb(resource) as i64),
        _ => i64::MIN,
    }
}

fn distance(from: u64, to: u64) -> i64 {
    (i128::from(to) - i128::from(from)).clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

fn half_way(lines: impl IntoIterator<Item = i64>) -> Option<i64> {
    lines.into_iter().filter(|&line| line > 0).min().map(|nearest| nearest / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_wakes_half_way_to_its_next_line() {
        let at = |headroom| Distances::for_node(headroom, Reserve(320));
        let distances = |Distances { wake, soft, hard, .. }| [wake, soft, hard].map(Option::unwrap);
        assert_eq!(distances(at(1320)), [500, 1000, 1240]);
        assert_eq!(distances(at(280)), [100, -40, 200]);
        assert_eq!(at(0).wake, Some(10));
        assert_eq!(
            [at(360).wake, at(360).waking_for_the_floor_alone().wake],
            [Some(20), Some(140)]
        );
    }

    #[test]
    fn a_job_that_is_over_has_only_its_limit_left() {
        let terms = Terms { requested: 100, allowance: 110, limit: Some(300), ..Terms::default() };
        let distances = Distances::for_job(Resource::Inodes(0), 200, &terms, 0);
        assert_eq!(
            distances,
            Distances { wake: Some(31), soft: Some(i64::MIN), hard: Some(116), hard_lead: 53 }
        );
    }

    #[test]
    fn leeway_moves_the_alert_and_the_stop_but_not_the_next_measurement() {
        let terms = Terms { limit: Some(8000), ..Terms::default() };
        let distances = |leeway| {
            let distances = Distances::for_job(Resource::Inodes(0), 4000, &terms, leeway);
            (distances.wake, distances.hard.map(|hard| (hard - distances.hard_lead, hard)))
        };
        assert_eq!(distances(0), (Some(1500), Some((3000, 4016))));
        assert_eq!(distances(500), (Some(1500), Some((3500, 5016))));
        assert_eq!(distances(u64::MAX), (Some(1500), None));
    }

    #[test]
    fn the_alert_for_a_limit_never_comes_before_its_last_eighth_nor_at_once() {
        let terms = Terms { limit: Some(8000), ..Terms::default() };
        for used in 0..=8000 {
            let distances = Distances::for_job(Resource::Inodes(0), used, &terms, 0);
            let until_the_alert = distances.hard.unwrap() - distances.hard_lead;
            assert!(until_the_alert >= 8 && used as i64 + until_the_alert >= 7000, "{used}");
        }
    }
}
