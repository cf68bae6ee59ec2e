//! Who goes when the bytes are not where they seem. The reserve is 400, as in `stories`.

use super::stories::{after, job, node, past_the_floor, verdicts, victims, waiting};
use crate::model::{Action, Ask, Cause, OnTrial, Pause, Supply, Usage};

fn on_trial(stage: OnTrial, user: Usage) -> Usage {
    Usage { on_trial: Some(stage), ..user }
}

#[test]
fn a_job_on_trial_waits_or_runs_as_told_and_no_other_goes_meanwhile() {
    let at = |stage| after(&[node(90, [on_trial(stage, job(1, 0, 100)), job(2, 150, 100)])]);
    let (waits, runs) = (at(OnTrial::Waits), at(OnTrial::Runs { left: 5 }));
    assert_eq!((waiting(&waits), past_the_floor(&runs)), (vec![1], vec![1]));
    assert!(victims(&waits).is_empty() && victims(&runs).is_empty());
}

#[test]
fn one_that_is_caught_is_held_if_it_is_over_and_else_evicted_only_at_the_floor() {
    let caught = |headroom, amount| {
        let user = Usage { stays: amount, ..on_trial(OnTrial::Caught, job(1, amount, 100)) };
        verdicts(&after(&[node(headroom, [user])]))
    };
    assert_eq!(caught(300, 500), [(1, Action::Hold, Cause::Shortage)]);
    assert_eq!(caught(90, 20), [(1, Action::Evict, Cause::Shortage)]);
    assert_eq!(caught(300, 20), []);
}

#[test]
fn nobody_goes_for_room_that_anothers_call_only_might_need() {
    let victims_of = |at_least| {
        let asking = job(1, 600, 2000).asking(400);
        let pause = asking.pause.map(|it| Pause { ask: Ask { at_least, at_most: 400 }, ..it });
        victims(&after(&[node(700, [Usage { pause, ..asking }, job(2, 150, 100)])]))
    };
    assert_eq!([victims_of(0), victims_of(400)], [vec![], vec![2]]);
}

#[test]
fn what_outlasts_a_victim_is_never_on_its_way_back() {
    let mut supply = node(300, [Usage { stays: 450, ..job(1, 500, 100) }]);
    supply.count_as_leaving(&[supply.users[0].job].into());
    let Supply { arriving, left_behind, .. } = supply;
    assert_eq!((arriving, left_behind), (50, 450));
}
