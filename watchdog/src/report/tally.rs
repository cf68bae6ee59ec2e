//! The last day's verdicts, for the node's vitals.

use std::collections::VecDeque;
use std::time::UNIX_EPOCH;

use crate::model::{Entry, LastVerdict, RecentVerdicts};

const DAY_SECONDS: u64 = 24 * 3600;
const MOST_COUNTED: usize = 9999;

#[derive(Default)]
pub struct Tally {
    /// In seconds since 1970.
    times: VecDeque<u64>,
    last: Option<LastVerdict>,
}

impl Tally {
    /// Passes over any entry that is not a verdict.
    pub fn take(&mut self, entry: &Entry) {
        let Some(verdict) = verdict_in(entry) else { return };
        if self.times.len() == MOST_COUNTED {
            self.times.pop_front();
        }
        self.times.push_back(verdict.time);
        self.last = Some(verdict);
    }

    pub fn as_of(&mut self, seconds_since_1970: u64) -> RecentVerdicts {
        while self.times.pop_front_if(|time| *time + DAY_SECONDS < seconds_since_1970).is_some() {}
        let last = self.last.clone().filter(|_| !self.times.is_empty());
        RecentVerdicts { count: self.times.len() as u64, last }
    }
}

fn verdict_in(entry: &Entry) -> Option<LastVerdict> {
    Some(LastVerdict {
        action: entry.action?,
        time: humantime::parse_rfc3339(&entry.time)
            .ok()?
            .duration_since(UNIX_EPOCH)
            .ok()?
            .as_secs(),
        enforced: entry.enforced?,
        job: entry.job.clone()?,
        owner: entry.owner.clone(),
        resource: entry.resource.clone()?.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Action, Text};

    #[test]
    fn a_verdict_counts_for_a_day() {
        let mut tally = Tally::default();
        for (hour, action) in [(1, Some(Action::Hold)), (2, Some(Action::Evict)), (3, None)] {
            tally.take(&Entry {
                time: format!("1970-01-01T0{hour}:00:00.000Z"),
                action,
                enforced: Some(true),
                job: Some(Text::new("7.0")),
                resource: Some("disk".into()),
                ..Entry::default()
            });
        }
        let after = [24, 26, 27].map(|hours| tally.as_of(hours * 3600));
        let seen = after.map(|recent| (recent.count, recent.last.map(|last| last.action)));
        assert_eq!(seen, [(2, Some(Action::Evict)), (1, Some(Action::Evict)), (0, None)]);
    }
}
