//! More stories, of the settings that a site chooses. The reserve is 400, so tight is below 800.

use super::stories::{RULES, after, job, nobody, node, under, verdicts, victims};
use super::*;
use crate::model::{Cause, Leak, Resource, Usage};

const RETRYING: Rules = Rules { action: Action::Evict, hold_after: Some(3), ..RULES };
const IMPATIENT: Rules = Rules { max_time_over: Some(Duration::from_secs(20)), ..RULES };

fn growing(user: Usage, rate: f64) -> Usage {
    Usage { rate, ..user }
}

#[test]
fn an_offender_is_evicted_until_its_last_start() {
    let action = |starts| {
        let offender = job(1, 900, 100).with(|terms| terms.starts = starts);
        verdicts(&under(RETRYING, &[node(400, [offender])]))[0].1
    };
    let expected = [Action::Evict, Action::Hold, Action::Hold, Action::Evict];
    assert_eq!([Some(2), Some(3), Some(4), None].map(action), expected);
}

#[test]
fn an_honest_job_is_never_held_however_often_it_has_started() {
    let full = node(100, [job(1, 900, 900).with(|terms| terms.starts = Some(99))]);
    assert_eq!(verdicts(&under(RETRYING, &[full.clone(), full]))[0].1, Action::Evict);
}

#[test]
fn of_those_that_overstay_only_as_many_go_as_make_room() {
    let tight = node(700, [job(1, 200, 100), job(2, 300, 100), job(3, 900, 900)]);
    assert_eq!(victims(&under(IMPATIENT, &vec![tight.clone(); 2])), nobody());
    assert_eq!(
        verdicts(&under(IMPATIENT, &vec![tight.clone(); 3])),
        [(2, Action::Hold, Cause::TimeOver)]
    );
    assert_eq!(victims(&after(&vec![tight; 9])), nobody());
}

#[test]
fn time_with_room_does_not_count_and_starts_the_clock_anew() {
    let supplies = [700, 700, 800, 800, 800, 700, 700].map(|left| node(left, [job(1, 300, 100)]));
    assert_eq!(victims(&under(IMPATIENT, &supplies)), nobody());
}

#[test]
fn an_overstayer_does_not_pay_for_a_shortage_from_outside() {
    let short = Supply { outside_growth: 500, ..node(300, [job(1, 300, 100)]) };
    let decision = under(IMPATIENT, &vec![short; 3]);
    assert_eq!((victims(&decision), decision.alarms), (nobody(), vec![Alarm::OutsideGrowth]));
}

#[test]
fn an_overstayer_is_measured_again_before_its_verdict() {
    let stale = node(700, [Usage { is_fresh: false, ..job(1, 300, 100) }]);
    let mut policy = Policy::new(IMPATIENT);
    for time in [0, 20].map(Duration::from_secs) {
        let decisions = policy.decide(&Snapshot { time, supplies: vec![stale.clone()] });
        assert_eq!(victims(&decisions[0]), nobody());
    }
    assert!(policy.overstays.time_is_up(Resource::Memory, JobKey(1)));
}

#[test]
fn a_leak_is_named_once_and_closes_admission() {
    let leaking = node(1450, [job(1, 5000, 5000), growing(job(2, 200, 100), 10.0)]);
    let decision = after(std::slice::from_ref(&leaking));
    let leak = Leak { job: Some(JobKey(2)), per_second: 10, time_left: Duration::from_secs(100) };
    assert_eq!((decision.outlook.new_leak, decision.closes_admission), (Some(leak), true));
    assert_eq!(after(&[leaking.clone(), leaking]).outlook.new_leak, None);
}

#[test]
fn a_warning_outlasts_a_falter_but_not_a_plateau() {
    let [leaking, level] = [10.0, 0.0].map(|rate| node(1450, [growing(job(1, 200, 100), rate)]));
    assert!(after(&[leaking.clone(), level.clone()]).closes_admission);
    assert_eq!(after(&[leaking, level.clone(), level]), Decision::default());
}

#[test]
fn a_wave_into_its_requests_is_forecast_but_raises_no_warning() {
    let wave = |left| {
        let trickle = growing(job(3, 200, 100), 0.1);
        let [a, b] = [1, 2].map(|key| growing(job(key, 100, 1000), 10.0));
        after(&[node(left, [a, b, trickle])])
    };
    assert_eq!(wave(1455).outlook.time_left.unwrap().as_secs_f64().round(), 50.0);
    assert!(
        [1455, 9000]
            .map(wave)
            .iter()
            .all(|decision| !decision.outlook.is_warned && !decision.closes_admission)
    );
}

#[test]
fn a_leak_that_its_limit_will_stop_is_no_danger_to_the_node() {
    let capped = growing(job(1, 200, 100).with(|terms| terms.limit = Some(300)), 10.0);
    assert_eq!(after(&[node(1450, [capped])]), Decision::default());
}

#[test]
fn a_leak_outside_the_jobs_is_named_but_leaves_admission_open() {
    let decision = after(&[Supply { outside_rate: 10.0, ..node(1450, [job(1, 200, 100)]) }]);
    assert_eq!((decision.outlook.new_leak.unwrap().job, decision.closes_admission), (None, false));
}

#[test]
fn after_an_eviction_the_node_stays_closed_until_that_job_would_fit() {
    let full = node(100, [job(1, 900, 1000)]);
    let is_closed = |later: &[u64]| {
        let later = later.iter().map(|&left| node(left, [job(2, 50, 100)]));
        after(&[full.clone(), full.clone()].into_iter().chain(later).collect::<Vec<_>>())
            .closes_admission
    };
    assert!(is_closed(&[1599]));
    assert!(!is_closed(&[1600, 1000]) && !is_closed(&[1000; 30]));
    assert!(!after(&[full.clone(), full, node(1000, [])]).closes_admission);
}
