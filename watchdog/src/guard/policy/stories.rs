//! This node, these jobs, this decision. The reserve is 400: short at 450, floor 100, recovered at 600.

use super::*;
use crate::model::{Ask, Calls, Cause, Pause, Reserve, Resource, Terms, Usage};

const MAX_PAUSE: Duration = Duration::from_secs(60);
pub const RULES: Rules = Rules {
    action: Action::Hold,
    max_pause: MAX_PAUSE,
    verdicts_per_minute: 60,
    hold_after: None,
    max_time_over: None,
    warn_ahead: Duration::from_mins(5),
};

pub fn job(key: u64, amount: u64, allowance: u64) -> Usage {
    let run_time = Duration::from_secs(100);
    let terms = Terms { requested: allowance, allowance, cores: 1, run_time, ..Terms::default() };
    Usage::exactly(JobKey(key), amount, terms)
}

impl Usage {
    pub fn with(mut self, change: impl FnOnce(&mut Terms)) -> Self {
        self.terms.as_mut().map(change);
        self
    }

    pub fn paused(self, seconds: u64) -> Self {
        let largest_call = self.pause.map_or(0, |pause| pause.largest_call);
        let pause = Pause { lasted: Duration::from_secs(seconds), ask: self.ask(), largest_call };
        Self { pause: Some(pause), ..self }
    }

    pub fn asking(self, amount: u64) -> Self {
        let ask = Ask { at_least: amount, at_most: amount };
        Self { pause: Some(Pause { lasted: Duration::ZERO, ask, largest_call: amount }), ..self }
    }
}

pub fn node<const N: usize>(headroom: u64, users: [Usage; N]) -> Supply {
    Supply::of(Resource::Memory, headroom, Reserve(400), users.into())
}

/// The decision on the last of `supplies`, which come ten seconds apart.
pub fn after(supplies: &[Supply]) -> Decision {
    under(RULES, supplies)
}

pub fn under(rules: Rules, supplies: &[Supply]) -> Decision {
    let mut policy = Policy::new(rules);
    let decide = |(step, supply): (usize, &Supply)| {
        let time = Duration::from_secs(10 * step as u64);
        policy.decide(&Snapshot { time, supplies: vec![supply.clone()] })
    };
    supplies.iter().enumerate().flat_map(decide).last().unwrap()
}

pub fn victims(decision: &Decision) -> Vec<u64> {
    decision.verdicts().map(|verdict| verdict.job.0).collect()
}

pub fn verdicts(decision: &Decision) -> Vec<(u64, Action, Cause)> {
    decision.verdicts().map(|verdict| (verdict.job.0, verdict.action, verdict.cause())).collect()
}

pub fn waiting(decision: &Decision) -> Vec<u64> {
    let waits = decision.rulings.iter().filter(|(_, ruling)| matches!(ruling, Ruling::Wait { .. }));
    waits.map(|(job, _)| job.0).collect()
}

pub fn past_the_floor(decision: &Decision) -> Vec<u64> {
    let passes = |ruling: &Ruling| ruling.ration().is_some_and(|ration| ration.passes_the_floor);
    decision.rulings.iter().filter(|(_, ruling)| passes(ruling)).map(|(job, _)| job.0).collect()
}

pub fn ration_of(job: u64, decision: &Decision) -> Option<u64> {
    Some(decision.ruling(JobKey(job)).ration()?.up_to)
}

pub fn calls_of(job: u64, decision: &Decision) -> Option<Calls> {
    match decision.ruling(JobKey(job)) {
        Ruling::LetThrough { calls, .. } => Some(calls),
        _ => None,
    }
}

pub fn nobody() -> Vec<u64> {
    Vec::new()
}

#[test]
fn a_job_far_over_runs_on_while_there_is_room() {
    assert_eq!(after(&[node(451, [job(1, 5000, 100)])]), Decision::default());
}

#[test]
fn a_job_past_its_limit_goes_however_much_room_there_is() {
    let decision = after(&[node(9000, [job(1, 301, 110).with(|terms| terms.limit = Some(300))])]);
    assert_eq!(verdicts(&decision), [(1, Action::Hold, Cause::JobLimit)]);
}

#[test]
fn the_job_that_is_over_goes_and_not_the_largest() {
    let decision = after(&[node(450, [job(1, 5000, 5000), job(2, 300, 100)])]);
    assert_eq!(verdicts(&decision), [(2, Action::Hold, Cause::Shortage)]);
}

#[test]
fn excess_is_ranked_per_core() {
    let pilot = job(1, 7400, 6400).with(|terms| terms.cores = 64);
    assert_eq!(victims(&after(&[node(400, [pilot, job(2, 400, 100)])])), [2]);
}

#[test]
fn as_many_go_as_end_the_shortage_and_the_rest_get_a_ration() {
    let jobs = [job(1, 110, 100).paused(0), job(2, 130, 100), job(3, 120, 100)];
    let decision = after(&[node(400, jobs)]);
    assert_eq!((victims(&decision), ration_of(1, &decision)), (vec![2, 3], Some(160)));
}

#[test]
fn space_on_its_way_spares_a_second_victim() {
    let supply = Supply { arriving: 200, ..node(400, [job(1, 300, 100)]) };
    assert_eq!(victims(&after(&[supply])), nobody());
}

#[test]
fn a_victim_of_one_resource_relieves_the_other() {
    let memory = node(400, [job(1, 300, 100), job(2, 10, 100)]);
    let disk =
        Supply { resource: Resource::Disk(0), ..node(400, [job(1, 250, 900), job(2, 300, 100)]) };
    let snapshot = Snapshot { time: Duration::ZERO, supplies: vec![memory, disk] };
    let decisions = Policy::new(RULES).decide(&snapshot);
    assert_eq!(decisions.iter().flat_map(victims).collect::<Vec<_>>(), [1]);
}

#[test]
fn a_shortage_lasts_until_half_as_much_again_as_the_reserve_is_free() {
    let is_short = |headroom| after(&[node(450, []), node(headroom, [])]).is_short;
    assert_eq!([599, 600].map(is_short), [true, false]);
}

#[test]
fn nobody_pays_for_growth_outside_the_jobs_even_a_minute_later() {
    let quiet = node(300, [Usage { growth: 150, ..job(1, 150, 100) }]);
    let filling = Supply { outside_growth: 2000, ..quiet.clone() };
    let decision = after(&[filling.clone(), quiet]);
    assert_eq!((victims(&decision), decision.alarms), (nobody(), vec![Alarm::OutsideGrowth]));
    // Unless a job then runs away itself.
    assert_eq!(victims(&after(&[filling, node(190, [job(1, 260, 100)])])), [1]);
}

#[test]
fn a_runaway_cannot_hide_behind_an_outside_cause_that_left_little_room() {
    let filling = Supply { outside_growth: 2000, ..node(60, [job(1, 150, 100)]) };
    assert_eq!(victims(&after(&[filling, node(25, [job(1, 185, 100)])])), [1]);
}

#[test]
fn nobody_is_evicted_for_what_a_slow_leaver_holds() {
    let supply = Supply { may_evict: false, ..node(50, [job(1, 900, 1000)]) };
    assert_eq!(victims(&after(&[supply.clone(), supply])), nobody());
}

#[test]
fn an_unknown_request_or_a_stale_figure_is_no_ground_for_a_verdict() {
    let unknown = Usage { terms: None, ..job(1, 5000, 100) }.paused(1);
    let supply =
        node(50, [unknown, Usage { is_fresh: false, ..job(2, 5000, 100) }, job(3, 900, 900)]);
    let decision = after(&[supply.clone(), supply]);
    assert_eq!((victims(&decision), waiting(&decision)), (nobody(), vec![1]));
}

#[test]
fn a_slight_offender_is_spared_while_a_larger_jobs_request_is_on_its_way() {
    let newcomer = |is_awaited| Usage { terms: None, is_awaited, ..job(1, 5000, 0) };
    let supply = |is_awaited| node(400, [newcomer(is_awaited), job(2, 300, 290)]);
    assert_eq!(victims(&after(&[supply(true)])), nobody());
    assert_eq!(victims(&after(&[supply(false)])), [2]);
}

#[test]
fn a_filesystem_must_have_settled_before_anyone_goes() {
    let supply = Supply { is_settled: false, ..node(0, [job(1, 900, 100)]) };
    assert_eq!(victims(&after(&[supply])), nobody());
}

#[test]
fn an_overcommitted_node_evicts_the_fewest_jobs_and_of_those_the_youngest() {
    let aged = |key, amount, seconds| {
        job(key, amount, 1000).with(|terms| terms.run_time = Duration::from_secs(seconds))
    };
    let supply = node(100, [aged(1, 900, 500), aged(2, 600, 50), aged(3, 300, 1), aged(4, 300, 2)]);
    assert_eq!(victims(&after(std::slice::from_ref(&supply))), nobody(), "not for a moment's dip");
    assert_eq!(
        verdicts(&after(&[supply.clone(), supply])),
        [(2, Action::Evict, Cause::Overcommitted)]
    );
}

#[test]
fn honest_jobs_are_not_evicted_in_vain_or_above_the_floor() {
    let hopeless = node(50, [job(1, 100, 1000)]);
    assert_eq!(after(&[hopeless.clone(), hopeless]).alarms, [Alarm::BeyondTheJobs]);
    let tight = node(113, [job(1, 900, 1000).paused(0)]);
    assert_eq!(after(&[tight.clone(), tight]).rulings, [].into());
}

#[test]
fn a_gated_call_counts_as_use_and_against_headroom() {
    let neighbour = job(2, 300, 100);
    assert_eq!(
        victims(&after(&[node(5000, [job(1, 0, 100).asking(4900), neighbour.clone()])])),
        [1]
    );
    let cleared = after(&[node(5000, [job(1, 0, 100).asking(4000), neighbour])]);
    assert_eq!((calls_of(1, &cleared), cleared.let_through()), (Some(Calls::All), 4000));
}

#[test]
fn an_honest_call_displaces_an_offender_only_if_that_makes_room() {
    let supply = |amount| node(1000, [job(1, 0, 9000).asking(amount), job(2, 800, 100)]);
    assert_eq!(victims(&after(&[supply(1500)])), [2]);
    let decision = after(&[supply(5000)]);
    assert_eq!((victims(&decision), waiting(&decision)), (nobody(), vec![1]));
}

#[test]
fn of_two_calls_that_fit_only_alone_one_waits() {
    let jobs = [job(1, 0, 9000).asking(600), job(2, 0, 9000).asking(600)];
    assert_eq!(waiting(&after(&[node(1000, jobs)])), [2]);
}

#[test]
fn a_pause_that_runs_out_frees_that_job_alone_until_recovery() {
    let honest = |key, seconds| job(key, 10, 900).paused(seconds);
    let expired = node(100, [honest(1, 60), honest(2, 5)]);
    let decision = after(std::slice::from_ref(&expired));
    assert_eq!(decision.alarms, [Alarm::PauseExpired]);
    assert_eq!((waiting(&decision), past_the_floor(&decision)), (vec![2], vec![1]));
    assert_eq!(waiting(&after(&[expired.clone(), node(100, [honest(1, 0), honest(2, 15)])])), [2]);

    let short_again = |headroom| {
        let between = node(headroom, [honest(1, 0)]);
        past_the_floor(&after(&[expired.clone(), between, node(100, [honest(1, 0)])])).len()
    };
    assert_eq!([500, 600].map(short_again), [1, 0]);
}

#[test]
fn a_job_that_cannot_be_measured_waits_at_its_limit_until_that_is_lifted() {
    let limited = job(1, 50, 100).with(|terms| terms.limit = Some(300));
    let waits = |(seconds, leeway)| {
        let unmeasured = Usage { is_fresh: false, ceiling: None, leeway, ..limited.clone() };
        waiting(&after(&[node(9000, [unmeasured.paused(seconds)])])).len()
    };
    assert_eq!([(59, 0), (60, 0), (0, u64::MAX)].map(waits), [1, 0, 0]);
}

#[test]
fn thrashing_costs_one_job_that_is_well_over() {
    let thrashing = |jobs| Supply { is_thrashing: true, ..node(2000, jobs) };
    let decision = after(&[thrashing([job(1, 900, 100), job(2, 800, 100)])]);
    assert_eq!(verdicts(&decision), [(1, Action::Hold, Cause::Thrashing)]);
    assert_eq!(victims(&after(&[thrashing([job(1, 900, 900), job(2, 110, 100)])])), nobody());
}

#[test]
fn past_the_limit_on_verdicts_an_offender_waits_for_max_pause_and_then_for_its_turn() {
    let rules = Rules { verdicts_per_minute: 1, max_pause: Duration::from_secs(25), ..RULES };
    let over = |key| job(key, 500, 100).with(|terms| terms.limit = Some(300));
    let step = |seconds| match seconds {
        0 => node(9000, [over(1), over(2)]),
        1..=30 => node(9000, [over(2).paused(seconds)]),
        _ => node(9000, [Usage { leeway: u64::MAX, ..over(2) }]),
    };
    let at = |seconds| {
        let decision = under(rules, &Vec::from_iter((0..=seconds).step_by(10).map(step)));
        let is_deferred = decision.alarms.contains(&Alarm::VerdictIsDeferred(JobKey(2)));
        (victims(&decision), waiting(&decision), is_deferred)
    };
    assert_eq!(at(0), (vec![1], vec![2], true));
    assert_eq!(at(20), (nobody(), vec![2], true));
    assert_eq!([30, 50].map(at), [(nobody(), nobody(), true), (nobody(), nobody(), true)]);
    assert_eq!(at(60), (vec![2], nobody(), false));
}

#[test]
fn a_waiting_offender_is_let_off_when_the_shortage_ends() {
    let rules = Rules { verdicts_per_minute: 1, ..RULES };
    let short = node(300, [job(1, 200, 10), job(2, 200, 20), job(3, 5000, 5000)]);
    assert_eq!(
        under(rules, std::slice::from_ref(&short)).alarms,
        [Alarm::VerdictIsDeferred(JobKey(2))]
    );
    assert_eq!(under(rules, &[short, node(700, [job(2, 200, 20)])]), Decision::default());
}
