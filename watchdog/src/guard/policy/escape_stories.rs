//! Runaways that the table alone would let go. The reserve is 400, as in `stories`.

use super::stories::{
    after, calls_of, job, nobody, node, past_the_floor, ration_of, victims, waiting,
};
use crate::model::{Alarm, Ask, Calls, JobKey, Ruling, Supply, Usage};

/// It requested 50, but its cores' share is far more.
fn within_its_share(key: u64, amount: u64) -> Usage {
    job(key, amount, 5000).with(|terms| terms.requested = 50)
}

#[test]
fn a_job_over_its_request_that_takes_what_old_files_have_left_is_held() {
    let before = node(350, [within_its_share(1, 0), job(2, 900, 1000)]);
    let at_the_floor = node(100, [within_its_share(1, 250).paused(0), job(2, 900, 1000).paused(0)]);
    assert_eq!(victims(&after(&[before, at_the_floor])), [1]);
}

#[test]
fn it_is_not_if_it_keeps_to_its_request_or_others_took_most_or_the_shortage_is_its_own() {
    let ends_at = |first: Usage, last: Usage| {
        victims(&after(&[node(450, [first]), node(100, [last.paused(0)])]))
    };
    assert_eq!(ends_at(job(1, 0, 400), job(1, 350, 400)), nobody());
    assert_eq!(ends_at(within_its_share(1, 0), within_its_share(1, 150)), nobody());
    assert_eq!(ends_at(within_its_share(1, 900), within_its_share(1, 1250)), nobody());
}

#[test]
fn a_job_whose_pause_has_run_out_gets_a_ration_and_is_held_once_it_has_spent_it() {
    let filled = |headroom, user| Supply { outside_growth: 9000, ..node(headroom, [user]) };
    let expired = filled(100, within_its_share(1, 500).paused(60));
    assert_eq!(ration_of(1, &after(std::slice::from_ref(&expired))), Some(550));
    let later = |amount| {
        victims(&after(&[expired.clone(), filled(600 - amount, within_its_share(1, amount))]))
    };
    assert_eq!((later(550), later(551)), (nobody(), vec![1]));
}

#[test]
fn what_a_victim_leaves_behind_costs_no_second_one_unless_the_jobs_grow() {
    let left =
        |headroom, amount| Supply { left_behind: 900, ..node(headroom, [job(2, amount, 100)]) };
    let decision = after(&[left(400, 300)]);
    assert_eq!((victims(&decision), decision.alarms), (nobody(), vec![Alarm::LeftBehind]));
    assert_eq!(victims(&after(&[left(400, 300), left(250, 450)])), [2]);
}

#[test]
fn no_job_is_evicted_for_files_that_would_stay() {
    let supply = node(50, [Usage { stays: 850, ..job(1, 900, 1000) }]);
    assert_eq!(after(&[supply.clone(), supply]).alarms, [Alarm::BeyondTheJobs]);
}

#[test]
fn another_jobs_reservation_delays_a_call_but_convicts_nobody() {
    let users = [job(1, 0, 100).asking(3000), job(2, 300, 100).paused(0)];
    let decision = after(&[Supply { under_way: 4800, ..node(5000, users) }]);
    assert_eq!((victims(&decision), waiting(&decision)), (nobody(), vec![1]));
}

#[test]
fn calls_to_one_range_that_do_not_fit_together_take_turns() {
    let mut ranks = job(1, 0, 1000).asking(900);
    ranks.pause.iter_mut().for_each(|pause| pause.ask = Ask { at_least: 900, at_most: 3600 });
    for supply in [node(2000, [ranks.clone()]), node(950, [ranks.paused(60)])] {
        let decision = after(&[supply]);
        assert_eq!((calls_of(1, &decision), decision.let_through()), (Some(Calls::One), 900));
    }
}

#[test]
fn a_call_for_more_than_there_is_fails_once_it_has_waited_for_max_pause() {
    let cannot_fit = |amount, seconds| {
        let decision = after(&[node(1000, [job(1, 0, 9000).asking(amount).paused(seconds)])]);
        decision.ruling(JobKey(1)) == Ruling::Refuse
    };
    assert_eq!(
        [cannot_fit(1001, 59), cannot_fit(1001, 60), cannot_fit(1000, 60)],
        [false, true, false]
    );
}

#[test]
fn a_call_is_not_let_go_on_top_of_another_however_long_it_has_waited() {
    let waited = |key| job(key, 0, 9000).asking(950).paused(60);
    assert_eq!(calls_of(2, &after(&[node(1000, [waited(1), waited(2)])])), Some(Calls::None));
    let behind_another = Supply { under_way: 500, ..node(1000, [waited(1)]) };
    assert_eq!(calls_of(1, &after(&[behind_another])), Some(Calls::None));
    let settling = Supply { is_settled: false, ..node(1000, [waited(1)]) };
    assert_eq!(calls_of(1, &after(&[settling])), Some(Calls::None));
}

#[test]
fn small_writes_at_the_floor_are_let_go_together() {
    let waited = |key| job(key, 0, 9000).asking(1).paused(60);
    assert_eq!(past_the_floor(&after(&[node(1, [waited(1), waited(2)])])).len(), 2);
}

#[test]
fn a_job_whose_call_has_failed_cannot_make_it_again_unchecked() {
    assert!(
        past_the_floor(&after(&[node(300, [job(1, 0, 9000).asking(1000).paused(60)])])).is_empty()
    );
}

#[test]
fn a_ration_starts_only_with_a_complete_figure_and_a_known_request() {
    let filled = |user| Supply { outside_growth: 9000, ..node(100, [user]) };
    let partial = Usage { ceiling: None, ..within_its_share(1, 60) };
    let unknown = Usage { terms: None, ..job(1, 60, 0) };
    for first in [partial, unknown] {
        let steps = [first.clone().paused(60), first, within_its_share(1, 900)].map(filled);
        let decision = after(&steps);
        assert_eq!((victims(&decision), ration_of(1, &decision)), (nobody(), Some(950)));
    }
}
