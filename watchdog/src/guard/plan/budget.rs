//! How much more may be taken before the daemon is woken, or a job braked.

use watchdog_ebpf::Lines;

use crate::model::{Reserve, Resource, Terms};

/// Distances from the present count. A negative one is already spent; `None` is never reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub wake: Option<i64>,
    pub soft: Option<i64>,
    pub hard: Option<i64>,
}

impl Budget {
    pub const UNLIMITED: Self = Self { wake: None, soft: None, hard: None };
    /// For a job whose request is unknown.
    pub const SPENT: Self = Self { soft: Some(i64::MIN), ..Self::UNLIMITED };

    pub fn for_node(headroom: u64, reserve: Reserve) -> Self {
        let lines = [reserve.0, reserve.floor()].map(|line| distance(line, headroom));
        let [soft, hard] = lines.map(Some);
        let smallest_step = (reserve.0 / 32) as i64;
        Self { wake: Some(half_way(lines).unwrap_or(0).max(smallest_step)), soft, hard }
    }

    pub fn for_job(resource: Resource, used: u64, terms: &Terms) -> Self {
        // Counts run a little ahead of use. Without this, a job just inside a line would stutter.
        let crumb = if let Resource::Inodes(_) = resource { 16 } else { 1 << 20 };
        let until = |line: u64| match distance(used, line) {
            left @ 0.. => left.saturating_add(crumb),
            _ => i64::MIN,
        };
        let (soft, hard) = (until(terms.allowance), terms.limit.map(until));
        Self { wake: half_way(hard.into_iter().chain([soft])), soft: Some(soft), hard }
    }

    /// The same as thresholds on a count that stands at `count` now.
    pub fn lines_from(self, count: i64) -> Lines {
        let line = |left: Option<i64>| left.map_or(i64::MAX, |left| count.saturating_add(left));
        Lines { wake: line(self.wake), soft: line(self.soft), hard: line(self.hard) }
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
        let budget = |headroom| Budget::for_node(headroom, Reserve(320));
        assert_eq!(budget(1320), Budget { wake: Some(500), soft: Some(1000), hard: Some(1240) });
        assert_eq!(budget(280), Budget { wake: Some(100), soft: Some(-40), hard: Some(200) });
        assert_eq!(budget(0).wake, Some(10));
    }

    #[test]
    fn a_job_that_is_over_has_only_its_limit_left() {
        let terms = Terms { requested: 100, allowance: 110, limit: Some(300), ..Terms::default() };
        let budget = Budget::for_job(Resource::Inodes(0), 200, &terms);
        assert_eq!(budget, Budget { wake: Some(58), hard: Some(116), ..Budget::SPENT });
    }
}
