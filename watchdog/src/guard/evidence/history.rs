//! The last minutes of one amount, for `explain` to draw.

use std::time::Instant;

use crate::guard::tuning::{CHART_POINTS, CHART_SPAN};

/// Each value holds until the next, so the first may be older than the window.
#[derive(Default)]
pub struct History(Vec<(Instant, u64)>);

impl History {
    pub fn record(&mut self, now: Instant, amount: u64) {
        let samples = &mut self.0;
        if samples.last().is_some_and(|(_, last)| *last == amount) {
            return;
        }
        let outdated = samples.partition_point(|(then, _)| now - *then >= CHART_SPAN);
        samples.drain(..outdated.saturating_sub(1));
        if samples.len() == CHART_POINTS {
            // The one whose neighbours are closest in time is missed least.
            let gap = |at: &usize| samples[at + 1].0 - samples[at - 1].0;
            samples.remove((1..CHART_POINTS - 1).min_by_key(gap).unwrap_or(1));
        }
        samples.push((now, amount));
    }

    /// Seconds before `now`, and the amount from then on.
    pub fn points(&self, now: Instant) -> impl Iterator<Item = (f64, u64)> {
        let outdated = self.0.partition_point(|(then, _)| now - *then >= CHART_SPAN);
        let recent = self.0[outdated.saturating_sub(1)..].iter();
        recent.map(move |&(then, amount)| ((now - then).min(CHART_SPAN).as_secs_f64(), amount))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_hour_of_growth_leaves_its_last_ten_minutes_evenly_covered() {
        let (mut history, start) = (History::default(), Instant::now());
        (0..=3600).for_each(|second| history.record(start + Duration::from_secs(second), second));
        let points: Vec<_> = history.points(start + Duration::from_secs(3600)).collect();
        assert_eq!((points[0].0, points.last()), (600.0, Some(&(0.0, 3600))));
        assert!(points.len() <= CHART_POINTS);
        assert!(points.windows(2).all(|pair| pair[0].0 - pair[1].0 <= 25.0), "{points:?}");
    }

    #[test]
    fn an_amount_that_stays_holds_for_the_whole_window() {
        let (mut history, start) = (History::default(), Instant::now());
        for (second, amount) in [(0, 1), (5, 7), (900, 7)] {
            history.record(start + Duration::from_secs(second), amount);
        }
        assert_eq!(Vec::from_iter(history.points(start + 2 * CHART_SPAN)), [(600.0, 7)]);
    }
}
