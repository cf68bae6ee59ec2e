//! Only borrowers pay for what the node has promised. The reserve is 400, as in `stories`.

use std::time::Duration;

use super::stories::{after, job, node, verdicts, victims};
use crate::model::{Action, Cause, Reprieve, Supply, Usage};

fn borrower(key: u64, amount: u64, minutes: u64) -> Usage {
    let user = job(key, amount, 500).with(|terms| terms.run_time = Duration::from_mins(minutes));
    Usage { is_a_borrower: true, ..user }
}

fn young_and_guaranteed() -> Usage {
    job(1, 500, 500).with(|terms| terms.run_time = Duration::ZERO)
}

#[test]
fn at_the_reserve_the_borrower_with_the_least_work_is_evicted() {
    let at = |headroom| {
        node(headroom, [young_and_guaranteed(), borrower(2, 300, 9), borrower(3, 300, 5)])
    };
    assert_eq!(verdicts(&after(&[at(440)])), [(3, Action::Evict, Cause::Overcommitted)]);
    assert!(victims(&after(&[at(460)])).is_empty());
}

#[test]
fn a_job_that_is_over_goes_before_any_borrower() {
    assert_eq!(victims(&after(&[node(440, [job(1, 300, 100), borrower(2, 300, 1)])])), [1]);
}

#[test]
fn all_borrowers_go_before_a_guaranteed_job_even_if_that_is_too_little() {
    let at_the_floor = node(50, [young_and_guaranteed(), borrower(2, 30, 9), borrower(3, 30, 5)]);
    assert_eq!(victims(&after(&[at_the_floor.clone(), at_the_floor])), [2, 3]);
}

#[test]
fn borrowers_also_make_room_for_growth_outside_the_jobs() {
    let supply = node(440, [young_and_guaranteed(), borrower(2, 300, 9)]);
    assert_eq!(victims(&after(&[Supply { outside_growth: 900, ..supply }])), [2]);
}

#[test]
fn no_second_one_goes_while_the_first_saves_its_work() {
    let saving = Usage { reprieve: Some(Reprieve::SavesItsWork), ..borrower(2, 300, 1) };
    assert!(victims(&after(&[node(440, [saving, borrower(3, 300, 5)])])).is_empty());
}
