//! Chooses which jobs go.

use std::cmp::Reverse;

use crate::model::{JobKey, OnTrial, Supply, Usage};

/// With no known request, all of `amount` may be excess.
pub fn excess(user: &Usage, amount: u64) -> u64 {
    amount.saturating_sub(user.terms.map_or(0, |terms| terms.allowance))
}

pub fn excess_per_core(user: &Usage, amount: u64) -> u64 {
    excess(user, amount).div_ceil(user.terms.map_or(1, |terms| terms.cores.max(1)).into())
}

pub fn is_over(user: &Usage) -> bool {
    user.terms.is_some() && excess(user, user.proven()) > 0
}

/// By its last figure, however old. That is no ground for a verdict.
pub fn was_over(user: &Usage) -> bool {
    user.terms.is_some() && excess(user, user.amount) > 0
}

/// Whether the resource is short once the job's held calls have run, with too little on its way.
pub fn would_leave_it_short(supply: &Supply, user: &Usage) -> bool {
    let left = |room: u64| room.saturating_sub(user.ask().at_least);
    supply.reserve.is_reached(left(supply.headroom))
        && left(supply.headroom + supply.arriving) < supply.reserve.recovered()
}

pub fn may_be_over(user: &Usage) -> bool {
    user.terms.is_none_or(|terms| user.may_exceed(terms.allowance))
}

pub fn past_their_limits(supply: &Supply) -> Vec<JobKey> {
    let is_past = |user: &&Usage| {
        user.terms.and_then(|terms| terms.limit).is_some_and(|limit| user.proven() > limit)
    };
    supply.users.iter().filter(is_past).map(|user| user.job).collect()
}

/// No figure could ever end their wait, and once they ran on they would fill the partition.
pub fn caught_at_the_floor(supply: &Supply) -> Vec<JobKey> {
    let is_at_the_floor = supply.reserve.floor_is_reached(supply.headroom + supply.arriving);
    let is_caught = |user: &&Usage| is_at_the_floor && user.on_trial == Some(OnTrial::Caught);
    supply.users.iter().filter(is_caught).map(|user| user.job).collect()
}

/// The jobs that are over, worst first.
pub fn ranked_by_excess(supply: &Supply) -> Vec<&Usage> {
    let mut over: Vec<_> = supply.users.iter().filter(|user| is_over(user)).collect();
    over.sort_by_key(|user| Reverse(excess_per_core(user, user.proven())));
    over
}

/// All of them, if even that is too little. `relief` is what a job's end does about the lack.
pub fn shortest_prefix<'a>(
    ranked: &[&'a Usage],
    mut lacking: u64,
    relief: impl Fn(&Usage) -> u64,
) -> Vec<&'a Usage> {
    let needed = |user: &&Usage| {
        let is_needed = lacking > 0;
        lacking = lacking.saturating_sub(relief(user).saturating_add(user.ask().at_most));
        is_needed
    };
    ranked.iter().copied().take_while(needed).collect()
}

/// The first of `ranked`, as far as it takes. `asked` is what their held calls would add.
pub fn ending_the_shortage(supply: &Supply, ranked: &[&Usage], asked: u64) -> Vec<JobKey> {
    let wanted = supply.reserve.recovered().saturating_add(asked);
    let lacking = wanted.saturating_sub(supply.headroom + supply.arriving);
    shortest_prefix(ranked, lacking, Usage::frees).iter().map(|user| user.job).collect()
}

/// Whether a job whose figures are about to arrive could turn out to be worse than `victim`.
pub fn may_yet_be_outranked(supply: &Supply, victim: &Usage) -> bool {
    let bar = excess_per_core(victim, victim.proven());
    supply.users.iter().any(|user| {
        let is_known = user.terms.is_some() && user.is_fresh;
        let may_be_worse = user.possible().is_none_or(|it| excess_per_core(user, it) > bar);
        let is_in_doubt = user.awaits_a_finding() || (user.is_awaited && !is_known && may_be_worse);
        user.job != victim.job && is_in_doubt
    })
}

/// As few jobs as can free `lacking`, preferring those that have done the least work.
pub fn fewest_losing_least<'a>(
    users: impl Iterator<Item = &'a Usage>,
    mut lacking: u64,
) -> Option<Vec<JobKey>> {
    let work = |user: &Usage| user.terms.map(|terms| terms.run_time * terms.cores);
    let mut by_size: Vec<_> = users.filter(|user| user.terms.is_some() && user.is_fresh).collect();
    by_size.sort_by_key(|user| Reverse(user.frees()));
    let sum = |users: &[&Usage]| users.iter().map(|user| user.frees()).sum::<u64>();
    let count = (0..=by_size.len()).find(|&count| sum(&by_size[..count]) >= lacking)?;

    let mut chosen = Vec::new();
    for further in (0..count).rev() {
        // A job will do if the largest of the others can make up the rest.
        let rest = sum(&by_size[..further]);
        let will_do = |at: &usize| *at < further || by_size[*at].frees() + rest >= lacking;
        let at = (0..by_size.len()).filter(will_do).min_by_key(|&at| work(by_size[at]))?;
        let user = by_size.remove(at);
        lacking = lacking.saturating_sub(user.frees());
        chosen.push(user.job);
    }
    Some(chosen)
}
