//! Forecasts when a resource runs short, and names the leak that makes it so.

use std::collections::BTreeMap;
use std::time::Duration;

use super::victims;
use crate::guard::tuning::{LEAKS_SHARE, WARNING_STANDS_FOR};
use crate::model::{JobKey, Leak, Outlook, Resource, Supply, Usage};

struct Grower {
    /// `None` for all that is outside the jobs.
    job: Option<JobKey>,
    rate: f64,
    seconds_to_go: f64,
    is_leak: bool,
}

impl Grower {
    /// A job is expected to level off at its allowance. One that has not is stopped only by its limit.
    fn of(user: &Usage) -> Option<Self> {
        let terms = user.terms?;
        let is_leak = victims::excess(user, user.amount) > 0;
        let end = if is_leak { terms.limit } else { Some(terms.allowance) };
        let to_go = end.map_or(f64::INFINITY, |end| end.saturating_sub(user.amount) as f64);
        let (job, rate) = (Some(user.job), user.rate);
        Some(Self { job, rate, seconds_to_go: to_go / rate, is_leak })
    }

    fn takes_within(&self, seconds: f64) -> f64 {
        self.rate * self.seconds_to_go.min(seconds)
    }
}

#[derive(Default)]
pub struct Forecaster {
    /// When each leak was last seen.
    warnings: BTreeMap<Resource, BTreeMap<Option<JobKey>, Duration>>,
}

impl Forecaster {
    pub fn look_ahead(&mut self, supply: &Supply, time: Duration, warn_ahead: Duration) -> Outlook {
        let room =
            (supply.headroom + supply.arriving).saturating_sub(supply.reserve.short_at()) as f64;
        let growers = growers(supply);
        let seconds = seconds_to_take(room, &growers);
        let time_left = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());

        let warnings = self.warnings.entry(supply.resource).or_default();
        let is_there = |job| supply.users.iter().any(|user| user.job == job);
        warnings.retain(|job, seen| time - *seen < WARNING_STANDS_FOR && job.is_none_or(is_there));
        let leak = time_left.filter(|left| !left.is_zero() && *left <= warn_ahead);
        let leak = leak.and_then(|left| worst_leak(&growers, room, left));
        Outlook {
            time_left,
            new_leak: leak.filter(|leak| warnings.insert(leak.job, time).is_none()),
            is_warned: !warnings.is_empty(),
            has_leaking_job: warnings.keys().any(Option::is_some),
        }
    }
}

/// Those that stop soonest come first.
fn growers(supply: &Supply) -> Vec<Grower> {
    let outside = Grower {
        job: None,
        rate: supply.outside_rate,
        seconds_to_go: f64::INFINITY,
        is_leak: true,
    };
    let all = supply.users.iter().filter_map(Grower::of).chain([outside]);
    let mut growers: Vec<_> = all.filter(|grower| grower.rate > 0.0).collect();
    growers.sort_by(|a, b| a.seconds_to_go.total_cmp(&b.seconds_to_go));
    growers
}

fn seconds_to_take(mut room: f64, growers: &[Grower]) -> Option<f64> {
    let mut rate: f64 = growers.iter().map(|grower| grower.rate).sum();
    for grower in growers {
        if rate * grower.seconds_to_go >= room {
            return Some(room / rate);
        }
        room -= grower.takes_within(f64::INFINITY);
        rate -= grower.rate;
    }
    (room <= 0.0).then_some(0.0)
}

fn worst_leak(growers: &[Grower], room: f64, time_left: Duration) -> Option<Leak> {
    let takes = |grower: &Grower| grower.takes_within(time_left.as_secs_f64());
    let leaks = growers.iter().filter(|grower| grower.is_leak);
    let worst = leaks.clone().max_by(|a, b| takes(a).total_cmp(&takes(b)))?;
    let leak = Leak { job: worst.job, per_second: worst.rate as u64, time_left };
    (leaks.map(takes).sum::<f64>() >= LEAKS_SHARE * room).then_some(leak)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn by_the_forecast_time_the_room_is_just_used_up(
            room in 1.0..1e4_f64,
            mut paces in prop::collection::vec((0.1..50.0_f64, 0.0..200.0_f64), 0..8),
        ) {
            paces.sort_by(|a, b| a.1.total_cmp(&b.1));
            let grower = |(rate, seconds_to_go)| Grower { job: None, rate, seconds_to_go, is_leak: false };
            let growers: Vec<_> = paces.into_iter().map(grower).collect();
            let taken = |seconds| growers.iter().map(|grower| grower.takes_within(seconds)).sum::<f64>();
            match seconds_to_take(room, &growers) {
                Some(seconds) => prop_assert!((taken(seconds) - room).abs() < 1e-6),
                None => prop_assert!(taken(f64::INFINITY) < room),
            }
        }
    }
}
