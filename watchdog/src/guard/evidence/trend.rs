//! The course of one amount: its last minute in full, and the minutes before that in outline.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::guard::tuning::{CHART_SPACING, CHART_SPAN, RECENT, STILL_GROWING_FOR, TREND_SPACING};

#[derive(Default)]
pub struct Trend {
    /// Each value holds until the next. The first may be older than the chart.
    samples: VecDeque<(Instant, i64)>,
    latest: i64,
    latest_at: Option<Instant>,
    /// When the amount last rose, and by how much a second.
    rise: Option<(Instant, u64)>,
}

impl Trend {
    pub fn latest(&self) -> Option<i64> {
        self.latest_at.map(|_| self.latest)
    }

    pub fn record(&mut self, now: Instant, amount: i64) {
        let is_no_news = |then| amount == self.latest && now - then < TREND_SPACING;
        if self.latest_at.is_some_and(is_no_news) {
            return;
        }
        // A value that came too soon to be sampled has turned out to last.
        if let Some(then) = self.latest_at.replace(now)
            && now - then >= TREND_SPACING
            && self.samples.back().is_some_and(|(sampled, _)| *sampled < then)
        {
            self.samples.push_back((then, self.latest));
        }
        let base = self.samples.iter().rfind(|(then, _)| now - *then >= TREND_SPACING);
        if let Some(&(then, before)) = base.or(self.samples.front())
            && amount > self.latest.max(before)
            && now > then
        {
            let rate = (amount - before) as f64 / (now - then).as_secs_f64();
            self.rise = Some((now, rate as u64));
        }
        self.latest = amount;
        if self.samples.back().is_none_or(|(then, _)| now - *then >= TREND_SPACING) {
            self.samples.push_back((now, amount));
        }
        // Of an amount that stays, the first sample says since when, and the last two give a rate.
        if self.samples.iter().rev().take_while(|(_, it)| *it == amount).nth(3).is_some() {
            self.samples.remove(self.samples.len() - 3);
        }
        self.thin_out(now);
    }

    /// Keeps every sample that holds for a part of the last minute.
    fn thin_out(&mut self, now: Instant) {
        while self.samples.get(1).is_some_and(|(then, _)| now - *then >= CHART_SPAN) {
            self.samples.pop_front();
        }
        for next in (2..=self.first_within(RECENT, now)).rev() {
            if self.samples[next].0 - self.samples[next - 2].0 <= CHART_SPACING {
                self.samples.remove(next - 1);
            }
        }
    }

    /// The index of the sample that held at the start of that span.
    fn first_within(&self, span: Duration, now: Instant) -> usize {
        let start = now.checked_sub(span);
        self.samples.partition_point(|(then, _)| Some(*then) <= start).saturating_sub(1)
    }

    /// Seconds before `now`, and the amount from then on.
    pub fn chart(&self, now: Instant) -> Vec<(f64, u64)> {
        let Some(latest_at) = self.latest_at else { return Vec::new() };
        let samples = self.samples.range(self.first_within(CHART_SPAN, now)..).copied();
        let point = |(then, amount)| {
            (now.duration_since(then).min(CHART_SPAN).as_secs_f64(), amount as u64)
        };
        let mut points: Vec<_> = samples.chain([(latest_at, self.latest)]).map(point).collect();
        points.dedup_by_key(|(_, amount)| *amount);
        points
    }

    /// From the lowest point of the last minute.
    pub fn growth(&self, now: Instant) -> u64 {
        let is_at_its_lowest = self.samples.iter().all(|(_, amount)| *amount >= self.latest);
        if is_at_its_lowest || self.latest_at.is_none_or(|then| now - then >= RECENT) {
            return 0;
        }
        let lowest = self.samples.range(self.first_within(RECENT, now)..).map(|(_, it)| *it).min();
        lowest.map_or(0, |lowest| (self.latest - lowest).max(0) as u64)
    }

    /// `None` unless it has just risen, by more than a trickle.
    pub fn rate(&self, now: Instant) -> Option<u64> {
        let (then, rate) = self.rise?;
        (now - then < STILL_GROWING_FOR && rate > self.latest.unsigned_abs() / 100_000)
            .then_some(rate)
    }

    /// As if the amount had always been larger by `offset`.
    pub fn shift(&mut self, offset: i64) {
        self.samples.iter_mut().for_each(|(_, amount)| *amount += offset);
        self.latest += offset;
    }

    /// For the use outside the jobs, which is found by subtraction. It seems to dip while a job's
    /// figure is too high, and its return from that dip is not growth.
    pub fn undo_dip(&mut self, since: Instant, overstated_by: u64) {
        let Some(now) = self.latest_at else { return };
        let first = self.first_within(RECENT.min(now - since), now);
        let Some(&(_, level)) = self.samples.get(first) else { return };
        for (_, amount) in self.samples.iter_mut().skip(first) {
            *amount = level.min(amount.saturating_add_unsigned(overstated_by)).max(*amount);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trend(start: Instant, samples: &[(u32, i64)]) -> Trend {
        let mut trend = Trend::default();
        samples
            .iter()
            .for_each(|&(second, amount)| trend.record(start + TREND_SPACING * second, amount));
        trend
    }

    #[test]
    fn an_hour_of_growth_leaves_its_last_ten_minutes_evenly_covered() {
        let start = Instant::now();
        let trend = trend(start, &Vec::from_iter((0..=3600).map(|second| (second, second.into()))));
        let now = start + Duration::from_secs(3600);
        let points = trend.chart(now);
        assert_eq!((points[0].0, points.last()), (600.0, Some(&(0.0, 3600))));
        assert!(points.len() <= 60 + 64, "{points:?}");
        assert!(points.windows(2).all(|pair| pair[0].0 - pair[1].0 <= 25.0), "{points:?}");
        assert_eq!(trend.growth(now), 60);
    }

    #[test]
    fn an_amount_that_stays_holds_for_the_whole_chart() {
        let start = Instant::now();
        let trend = trend(start, &[(0, 1), (5, 7), (900, 7)]);
        assert_eq!(trend.chart(start + 2 * CHART_SPAN), [(600.0, 7)]);
    }

    #[test]
    fn growth_is_forgotten_after_a_minute() {
        let start = Instant::now();
        let trend = trend(start, &[(0, 10), (5, 110)]);
        assert_eq!([30, 70].map(|second| trend.growth(start + TREND_SPACING * second)), [100, 0]);
        assert_eq!(
            [6, 30].map(|second| trend.rate(start + TREND_SPACING * second)),
            [Some(20), None]
        );
    }

    #[test]
    fn a_long_calm_takes_three_samples_and_does_not_dilute_the_next_rate() {
        let start = Instant::now();
        let mut trend = trend(start, &Vec::from_iter((0..=40).map(|second| (second, 10))));
        assert_eq!(trend.samples.len(), 3);
        let soon = start + TREND_SPACING * 40 + TREND_SPACING / 4;
        trend.record(soon, 510);
        assert_eq!((trend.growth(soon), trend.rate(soon)), (500, Some(400)));
    }

    #[test]
    fn a_burst_between_two_samples_is_forgotten_too() {
        let start = Instant::now();
        let (mut trend, later) = (trend(start, &[(0, 0)]), start + 2 * RECENT);
        trend.record(start + TREND_SPACING / 2, 900);
        assert_eq!(trend.growth(later), 0);
        trend.record(later, 910);
        assert_eq!(trend.growth(later), 10);
    }

    #[test]
    fn an_amount_that_only_changes_sides_is_not_growth() {
        let start = Instant::now();
        let mut outside = trend(start, &[(0, 50), (1, 70)]);
        outside.shift(800);
        outside.record(start + TREND_SPACING * 2, 875);
        assert_eq!(outside.growth(start + TREND_SPACING * 2), 25);
    }

    #[test]
    fn a_jobs_deletion_does_not_pass_for_growth_outside() {
        let start = Instant::now();
        let mut outside = trend(start, &[(0, 50), (1, 50), (2, -750), (3, 80)]);
        outside.undo_dip(start, 800);
        assert_eq!(outside.growth(start + TREND_SPACING * 3), 30);
    }
}
