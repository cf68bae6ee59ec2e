//! Who waits in a shortage that no job began, and for how long. The reserve is 400, as in `stories`:
//! a ration is 50, and all of them together 100.

use proptest::prelude::*;

use super::stories::{RULES, after, job, nobody, node, past_the_floor, ration_of, under};
use super::stories::{verdicts, victims, waiting};
use super::*;
use crate::model::{Cause, Obstacle, Usage};
use crate::report::grounds;

fn filled<const N: usize>(headroom: u64, users: [Usage; N]) -> Supply {
    Supply { outside_growth: 9000, ..node(headroom, users) }
}

fn newcomer(key: u64, amount: u64) -> Usage {
    Usage { terms: None, ..job(key, amount, 0) }
}

fn obstacle_of(job: u64, decision: &Decision) -> Option<Obstacle> {
    match decision.ruling(JobKey(job)) {
        Ruling::Wait { obstacle, .. } => Some(obstacle),
        _ => None,
    }
}

#[test]
fn a_job_that_is_over_or_new_waits_only_once_its_ration_is_spent() {
    for at in [|amount| job(1, amount, 100), |amount| newcomer(1, amount)] {
        let later = |amount| after(&[filled(300, [at(120)]), filled(250, [at(amount).paused(0)])]);
        assert_eq!((waiting(&later(169)), ration_of(1, &later(169))), (nobody(), Some(170)));
        assert_eq!(obstacle_of(1, &later(170)), Some(Obstacle::SpentRation));
    }
}

#[test]
fn a_ration_begins_at_the_allowance_and_a_newcomer_that_is_within_it_has_taken_none() {
    let grown = after(&[filled(300, [job(1, 10, 100)]), filled(200, [job(1, 110, 100)])]);
    assert_eq!((ration_of(1, &grown), grown.taken_on_rations), (Some(150), 10));
    let steps = [newcomer(1, 0), newcomer(1, 40), job(1, 40, 100)].map(|user| filled(300, [user]));
    assert_eq!([2, 3].map(|count| after(&steps[..count]).taken_on_rations), [40, 0]);
}

#[test]
fn the_rations_together_end_at_a_quarter_of_the_reserve() {
    let all_at = |amount| filled(300, [1, 2, 3, 4].map(|key| job(key, amount, 100).paused(0)));
    assert_eq!(ration_of(1, &after(&[all_at(120), all_at(140)])), Some(160));
    assert_eq!(waiting(&after(&[all_at(120), all_at(145)])), [1, 2, 3, 4]);
}

#[test]
fn a_ration_delays_no_verdict() {
    assert_eq!(victims(&after(&[node(450, [job(1, 101, 100)])])), [1]);
}

#[test]
fn no_ration_reaches_below_the_floor() {
    let decision = after(&[filled(112, [job(1, 120, 100).paused(0)])]);
    assert_eq!(obstacle_of(1, &decision), Some(Obstacle::Floor));
}

#[test]
fn a_job_whose_call_waits_for_one_under_way_keeps_its_time() {
    let ruling = |under_way| {
        let supply = Supply { under_way, ..node(1000, [job(1, 0, 9000).asking(950)]) };
        after(&[supply]).ruling(JobKey(1))
    };
    assert_eq!(
        [0, 300].map(|it| (ruling(it).pauses(), ruling(it).slows())),
        [(true, true), (true, false)]
    );
}

#[test]
fn a_slowed_job_that_is_over_creeps_by_one_more_ration_at_most() {
    let creeps_to = |amount| {
        let steps = [job(1, 120, 100), job(1, amount, 100).paused(1)];
        match after(&steps.map(|user| filled(300, [user]))).ruling(JobKey(1)) {
            Ruling::Wait { creeps_to, .. } => creeps_to,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!([170, 210, 230].map(creeps_to), [195, 220, 220]);
}

#[test]
fn a_wait_that_runs_out_holds_a_job_that_took_its_ration_and_evicts_one_that_took_little() {
    let ends = |headroom, amount, seconds| {
        let waited = job(1, amount, 100).paused(seconds);
        verdicts(&after(&[filled(300, [job(1, 120, 100)]), filled(headroom, [waited])]))
    };
    assert_eq!(ends(250, 170, 59), []);
    assert_eq!(ends(250, 170, 60), [(1, Action::Hold, Cause::Shortage)]);
    assert_eq!(ends(100, 121, 60), [(1, Action::Evict, Cause::Shortage)]);
}

#[test]
fn a_job_whose_verdict_is_put_off_is_not_let_past_the_floor() {
    let waited = filled(100, [job(1, 120, 100).paused(60), job(2, 130, 100).paused(60)]);
    let relieved = Supply { arriving: 500, ..waited.clone() };
    for decision in
        [after(&[relieved]), under(Rules { verdicts_per_minute: 1, ..RULES }, &[waited])]
    {
        assert!(!victims(&decision).contains(&1) && past_the_floor(&decision).is_empty());
    }
}

#[test]
fn a_job_whose_request_never_comes_gets_one_ration_for_each_wait() {
    let steps = [newcomer(1, 450), newcomer(1, 500).paused(60), newcomer(1, 600).paused(0)];
    let steps = steps.map(|user| filled(300, [user]));
    assert_eq!((ration_of(1, &after(&steps[..2])), waiting(&after(&steps))), (Some(600), vec![1]));
}

/// An honest job has waited for `seconds`, beside one that is a little over.
fn at_the_floor(headroom: u64, seconds: u64, over: u64) -> Supply {
    filled(headroom, [job(1, 900, 999).paused(seconds), job(2, over, over - 1)])
}

#[test]
fn jobs_that_are_over_are_evicted_once_others_have_waited_at_the_floor() {
    let ends = |seconds, over| {
        verdicts(&after(&[at_the_floor(100, 0, over), at_the_floor(100, seconds, over)]))
    };
    assert_eq!(ends(4, 120), [(2, Action::Evict, Cause::Shortage)]);
    assert_eq!(ends(3, 120), [], "not for a moment's dip");
    assert_eq!(ends(10, 12), [], "nor if the others would wait on");
    let idle = filled(100, [job(1, 900, 999), job(2, 120, 100)]);
    assert_eq!(victims(&after(&[idle.clone(), idle])), nobody(), "nor if nobody waits");
}

#[test]
fn nobody_is_evicted_for_an_outside_that_takes_all_that_is_freed() {
    let steps =
        [(110, 0), (20, 10), (20, 20)].map(|(left, waited)| at_the_floor(left, waited, 150));
    assert_eq!((victims(&after(&steps[..2])), victims(&after(&steps))), (nobody(), vec![2]));

    // On a full partition that shows only after a first try.
    let next = filled(0, [job(1, 900, 999).paused(30), job(3, 150, 100)]);
    let steps =
        [at_the_floor(0, 0, 150), at_the_floor(0, 10, 150), next.clone(), next.clone(), next];
    assert_eq!((victims(&after(&steps[..2])), victims(&after(&steps))), (vec![2], nobody()));
}

#[test]
fn each_ruling_is_explained_by_its_true_grounds() {
    let why = |steps: &[Supply]| {
        let (decision, supply) = (after(steps), steps.last().unwrap());
        let ranking = grounds::ranking(supply, &Vec::from_iter(decision.verdicts()));
        grounds::why(supply, &ranking, JobKey(2), decision.ruling(JobKey(2)))
    };
    let in_its_share = |amount| job(2, amount, 5000).with(|terms| terms.requested = 50);
    let over = |amount| job(2, amount, 100);
    let cases = [
        (vec![filled(300, [over(120)])], "at full speed until it uses 170 B."),
        (vec![filled(300, [over(120)]), filled(250, [over(170).paused(0)])], "spent its ration"),
        (vec![filled(100, [over(120).paused(60)])], "waited for room for max_pause"),
        (vec![at_the_floor(100, 0, 120), at_the_floor(100, 4, 120)], "waiting at the floor"),
        (
            vec![node(350, [in_its_share(0)]), node(100, [in_its_share(250).paused(0)])],
            "down to the floor, and was 200 B past its request",
        ),
        (
            vec![filled(100, [in_its_share(500).paused(60)]), filled(40, [in_its_share(560)])],
            "a last ration. It spent that too, and was 510 B past its request",
        ),
    ];
    for (steps, phrase) in cases {
        let why = why(&steps);
        assert!(why.contains(phrase) && !why.contains(" 0 "), "{why}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(512))]

    #[test]
    fn nobody_waits_above_the_floor_before_a_ration_is_spent(
        headroom in 113..900_u64,
        jobs in prop::array::uniform6((0..200_u64, 0..16_u64, any::<bool>())),
    ) {
        let step = |has_grown: u64| {
            let mut keys = 1..;
            filled(headroom, jobs.map(|(amount, growth, is_known)| {
                let (key, amount) = (keys.next().unwrap(), amount + has_grown * growth);
                if is_known { job(key, amount, 100) } else { newcomer(key, amount) }.paused(0)
            }))
        };
        let decision = after(&[step(0), step(1)]);
        prop_assert_eq!((waiting(&decision), victims(&decision)), (nobody(), nobody()));
    }
}
