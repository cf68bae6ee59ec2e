//! The policy table: for a resource that is short, the first row that matches decides.

use std::time::Duration;

use super::shortages::Shortage;
use super::victims;
use crate::guard::tuning::EVICT_AT_THE_FLOOR_AFTER;
use crate::model::{Alarm, Grounds, JobKey, Supply, Usage};

pub enum Outcome {
    Nothing,
    Alarm(Alarm),
    Preempt(Grounds, Vec<JobKey>),
}

pub fn first_match(
    supply: &Supply,
    time: Duration,
    is_short: bool,
    shortage: &mut Shortage,
) -> Outcome {
    let is_at_floor = supply.reserve.floor_is_reached(supply.headroom);
    shortage.at_floor_since = shortage.at_floor_since.or(Some(time)).filter(|_| is_at_floor);
    let over = victims::ranked_by_excess(supply);
    let asked = asked(supply, &over);
    let is_short = is_short || supply.reserve.is_reached(supply.headroom.saturating_sub(asked));
    if !(is_short || supply.is_thrashing) || !supply.is_settled {
        return Outcome::Nothing;
    }

    let wanted = supply.reserve.recovered().saturating_add(asked);
    let lacking = wanted.saturating_sub(supply.headroom + supply.arriving);
    let relief_is_on_its_way = if is_short { lacking == 0 } else { supply.arriving > 0 };
    if relief_is_on_its_way {
        return Outcome::Nothing;
    }

    let leeway = supply.reserve.floor().min(supply.headroom / 2);
    let with_calls = supply.total_use().saturating_add(asked);
    if is_short && supply.left_behind >= lacking {
        let excused = *shortage.jobs_excused_up_to.get_or_insert(supply.total_use() + leeway);
        if with_calls <= excused {
            return Outcome::Alarm(Alarm::LeftBehind);
        }
    } else if outside_grew_more(supply) {
        // What looks like outside growth may be a job's that has yet to be measured.
        if supply.users.iter().any(is_unmeasured) {
            return Outcome::Nothing;
        }
        shortage.jobs_excused_up_to = Some(supply.total_use() + leeway);
        return Outcome::Alarm(Alarm::OutsideGrowth);
    }
    // The cause does not change just because the minute has passed.
    if shortage.jobs_excused_up_to.is_some_and(|excused| with_calls <= excused) {
        return Outcome::Alarm(Alarm::OutsideGrowth);
    }

    let (grounds, chosen) = if is_short {
        // What a victim leaves behind frees nothing, but no further job is to pay for it.
        let unaccounted = lacking.saturating_sub(supply.left_behind).max(1);
        (Grounds::WorstOver, victims::shortest_prefix(&over, unaccounted, |user| user.amount))
    } else {
        // Nobody knows how much is lacking, so one job at a time, and not for a trifle.
        let floor = supply.reserve.floor();
        let worth_it = over.iter().find(|user| victims::excess(user, user.proven()) > floor);
        (Grounds::Thrashing, worth_it.into_iter().copied().collect())
    };
    match chosen.last() {
        Some(last) if victims::may_yet_be_outranked(supply, last) => Outcome::Nothing,
        Some(_) => Outcome::Preempt(grounds, chosen.iter().map(|user| user.job).collect()),
        None if shortage
            .at_floor_since
            .is_some_and(|since| time - since >= EVICT_AT_THE_FLOOR_AFTER) =>
        {
            overcommitted(supply)
        }
        None => Outcome::Nothing,
    }
}

fn is_unmeasured(user: &Usage) -> bool {
    (user.is_awaited && !user.is_fresh) || user.awaits_a_finding()
}

/// What gated calls count against the headroom. A call within its job's allowance counts only if
/// preempting the jobs that are over could make room for it. What a call only might need counts
/// against nobody but its own job.
fn asked(supply: &Supply, over: &[&Usage]) -> u64 {
    let attainable =
        supply.headroom + supply.arriving + over.iter().map(|user| user.frees()).sum::<u64>();
    let counts = |user: &&Usage| {
        let fits = !supply.reserve.floor_is_reached(attainable.saturating_sub(user.ask().at_least));
        victims::is_over(user) || (fits && user.terms.is_some() && !victims::may_be_over(user))
    };
    let size = |user: &Usage| match over.first() {
        Some(first) if first.job == user.job => user.ask().at_most,
        _ => user.ask().at_least,
    };
    supply.users.iter().filter(counts).map(size).fold(0, u64::saturating_add)
}

fn outside_grew_more(supply: &Supply) -> bool {
    let own = supply.users.iter().map(|user| user.growth.saturating_add(user.ask().at_least));
    // Less than the floor is noise in the kernel's own accounts.
    supply.outside_growth > own.fold(0, u64::saturating_add).max(supply.reserve.floor())
}

/// `None` unless jobs that have done nothing wrong may go. Otherwise it gives how much is lacking.
fn lacking_with_nobody_over(supply: &Supply) -> Option<u64> {
    let is_doubtful = |user: &Usage| match user.terms {
        Some(_) => victims::may_be_over(user) || is_unmeasured(user),
        None => user.may_exceed(supply.reserve.floor()),
    };
    let lacking = supply.reserve.recovered().saturating_sub(supply.headroom + supply.arriving);
    (supply.may_evict && supply.is_settled && !supply.users.iter().any(is_doubtful))
        .then_some(lacking)
}

/// They go at the reserve, whoever began the shortage, so that no guaranteed job waits at the floor.
pub fn borrowers_to_go(supply: &Supply) -> Vec<JobKey> {
    let Some(lacking) = lacking_with_nobody_over(supply) else { return Vec::new() };
    let borrowers: Vec<_> =
        supply.users.iter().filter(|it| it.is_a_borrower && it.is_fresh).collect();
    let all = || borrowers.iter().map(|user| user.job).collect();
    victims::fewest_losing_least(borrowers.iter().copied(), lacking).unwrap_or_else(all)
}

fn overcommitted(supply: &Supply) -> Outcome {
    let has_borrowers = supply.users.iter().any(|user| user.is_a_borrower);
    let Some(lacking) = lacking_with_nobody_over(supply).filter(|_| !has_borrowers) else {
        return Outcome::Nothing;
    };
    match victims::fewest_losing_least(supply.users.iter(), lacking) {
        Some(jobs) => Outcome::Preempt(Grounds::Overcommitted, jobs),
        None => Outcome::Alarm(Alarm::BeyondTheJobs),
    }
}
