//! Tells steady growth from a step, a sawtooth or a plateau.

use std::collections::VecDeque;
use std::time::Instant;

use crate::guard::tuning::{LEAK_INTERVALS, LEAK_SPACINGS, LEAK_SPREAD};

type Samples = VecDeque<(Instant, i64)>;

#[derive(Default)]
pub struct Slope {
    views: [Samples; LEAK_SPACINGS.len()],
    /// Of each view, if it is steady.
    rates: [Option<f64>; LEAK_SPACINGS.len()],
    /// When a view next takes a sample.
    due: Option<Instant>,
}

impl Slope {
    pub fn record(&mut self, at: Instant, amount: i64) {
        if self.due.is_some_and(|due| at < due) {
            return;
        }
        let mut has_levelled_off = false;
        for ((samples, rate), spacing) in
            self.views.iter_mut().zip(&mut self.rates).zip(LEAK_SPACINGS)
        {
            // What a finer view has seen to end, a coarser one would take minutes to forget.
            if has_levelled_off {
                samples.clear();
                *rate = None;
            }
            if samples.back().is_some_and(|(then, _)| at - *then < spacing) {
                continue;
            }
            if samples.len() > LEAK_INTERVALS {
                samples.pop_front();
            }
            samples.push_back((at, amount));
            has_levelled_off |=
                std::mem::replace(rate, steady_rate(samples)).is_some() && rate.is_none();
        }
        let views = self.views.iter().zip(LEAK_SPACINGS);
        self.due = views.filter_map(|(samples, spacing)| Some(samples.back()?.0 + spacing)).min();
    }

    /// By how much a second the amount grows steadily, or 0.
    pub fn rate(&self) -> f64 {
        self.rates.iter().find_map(|rate| *rate).unwrap_or(0.0)
    }

    /// The same, for growth that has gone on for a minute and a half.
    pub fn lasting_rate(&self) -> f64 {
        self.rates[1..].iter().find_map(|rate| *rate).unwrap_or(0.0)
    }
}

fn steady_rate(samples: &Samples) -> Option<f64> {
    samples.get(LEAK_INTERVALS)?;
    let mut rates: [f64; LEAK_INTERVALS] = std::array::from_fn(|index| {
        let ((start, before), (end, after)) = (samples[index], samples[index + 1]);
        (after - before) as f64 / (end - start).as_secs_f64()
    });
    rates.sort_by(f64::total_cmp);
    let [slowest, median, fastest] = rates;
    (slowest > 0.0 && fastest <= LEAK_SPREAD * slowest).then_some(median)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn rate_after(seconds: i64, amount: impl Fn(i64) -> i64) -> f64 {
        let (mut slope, start) = (Slope::default(), Instant::now());
        for second in 0..=seconds {
            slope.record(start + Duration::from_secs(second as u64), amount(second));
        }
        slope.rate()
    }

    #[test]
    fn a_leak_shows_after_15_seconds_and_a_head_start_does_not_skew_it() {
        assert_eq!([14, 15].map(|seconds| rate_after(seconds, |t| 7 * t)), [0.0, 7.0]);
        assert_eq!(rate_after(15, |t| 7 * t + 60 * t.min(1)), 7.0);
    }

    #[test]
    fn a_leak_in_chunks_shows_later() {
        assert_eq!(rate_after(90, |t| t / 15 * 150), 10.0);
    }

    #[test]
    fn a_plateau_a_step_and_a_sawtooth_are_no_leak() {
        assert_eq!(rate_after(1010, |t| 7 * t.min(1000)), 0.0);
        assert_eq!(rate_after(100, |t| if t < 92 { t } else { 9000 + t }), 0.0);
        assert_eq!(rate_after(1000, |t| t % 10), 0.0);
    }
}
