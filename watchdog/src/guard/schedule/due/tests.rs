use super::*;
use crate::guard::evidence::Walk;
use crate::guard::evidence::disk_account::tests::{
    DISK, IDLE, WALK, begun, bytes, measured, walked, wrote,
};
use crate::guard::tuning::FAILED_WALK_IS_NEWS_AFTER;
use crate::model::{MemoryReading, MemoryScan, MemoryUse, WalkId, WalkReport};

#[test]
fn a_job_is_walked_again_only_after_writing_or_unexplained_growth() {
    let now = Instant::now();
    let mut account = measured(now);
    assert_eq!(walk(&account, Urgency::Urgent, &IDLE, now), None);
    assert_eq!(walk(&account, Urgency::Routine, &wrote(1), now), Some(now + ROUTINE_WALK.0));
    account.is_suspect = true;
    assert_eq!(walk(&account, Urgency::Urgent, &IDLE, now), Some(now + URGENT_WALK));
}

#[test]
fn a_long_write_is_followed_to_its_end() {
    let now = Instant::now();
    let (mut account, counts) = (measured(now), wrote(60 << 20));
    let mut next = Some(now);
    let mut rest_after_finding = |mib: u64| {
        let now = next?;
        account.walk(counts, WalkReport::Complete(bytes(mib << 20)), now);
        next = walk(&account, Urgency::Routine, &counts, now);
        next.map(|next| (next - now).as_millis())
    };
    let found = [1, 30, 30, 30, 30].into_iter().chain([60; 20]);
    let rests: Vec<_> = found.map_while(&mut rest_after_finding).collect();
    assert_eq!(rests, [20, 20, 20, 40, 80, 20, 20, 40, 80, 160, 320, 640, 1280]);
}

#[test]
fn following_a_long_write_never_lets_a_verdicts_figure_go_stale() {
    let (now, counts) = (Instant::now(), wrote(60 << 20));
    let (mut account, later) = (measured(now), now + 10 * FRESH_FOR);
    account.start_walk(begun(counts, now));
    account.take_report(WALK, WalkReport::Complete(bytes(0)), later);
    assert_eq!(walk(&account, Urgency::Verdict, &counts, later), Some(later + FRESH_FOR / 2));
}

#[test]
fn a_job_that_writes_and_deletes_is_walked_no_more_often() {
    let now = Instant::now();
    let mut account = measured(now);
    account.walk(wrote(1 << 30), WalkReport::Complete(bytes(0)), now);
    assert_eq!(walk(&account, Urgency::Routine, &wrote(2 << 30), now), Some(now + ROUTINE_WALK.0));
}

#[test]
fn a_walk_from_before_the_shortage_is_repeated_before_any_verdict() {
    let now = Instant::now();
    let (mut account, soon) = (measured(now), now + URGENT_WALK);
    account.trouble_since = Some(soon);
    assert!(!account.is_fresh(DISK, &IDLE, soon));
    assert_eq!(walk(&account, Urgency::Verdict, &IDLE, soon), Some(now));
}

#[test]
fn a_long_walk_from_before_the_shortage_convicts_nobody_and_is_begun_anew() {
    let now = Instant::now();
    let (mut account, later) = (walked(now, WalkReport::Progress(bytes(100))), now + 5 * FRESH_FOR);
    account.trouble_since = Some(later);
    account.take_report(WALK, WalkReport::Progress(bytes(200)), later);
    assert!(!account.is_fresh(DISK, &IDLE, later));
    assert_eq!(walk(&account, Urgency::Urgent, &IDLE, later), None);
    assert_eq!(walk(&account, Urgency::Verdict, &IDLE, later), Some(now + WALK_WORTH_FINISHING));

    account.start_walk(Walk { id: WalkId { serial: 2, ..WALK }, ..begun(IDLE, later) });
    account.take_report(WALK, WalkReport::Complete(bytes(900)), later);
    assert_eq!(account.amount(DISK), Some(200), "the abandoned walk was listened to");
}

#[test]
fn a_failed_walk_is_neither_guilt_nor_innocence_and_is_tried_again() {
    let now = Instant::now();
    let account = walked(now, WalkReport::Failed);
    assert_eq!((account.amount(DISK), account.ceiling(DISK, &IDLE)), (None, None));
    assert_eq!(walk(&account, Urgency::Verdict, &IDLE, now), Some(now + RETRY_SOON));
    assert!(!account.keeps_failing(now) && account.keeps_failing(now + FAILED_WALK_IS_NEWS_AFTER));

    let (mut account, later) = (measured(now), now + FRESH_FOR);
    account.walk(wrote(50), WalkReport::Failed, later);
    assert!(!account.is_fresh(DISK, &wrote(50), later));
    assert_eq!(account.ceiling(DISK, &wrote(50)), Some(150));
}

#[test]
fn only_a_job_with_freed_pages_is_scanned_and_soon_if_there_are_more_or_memory_runs_short() {
    let (now, mut memory) = (Instant::now(), MemoryAccount::default());
    let read = |memory: &mut MemoryAccount, at_most: u64| {
        let amounts = vec![Some(MemoryUse { at_least: 100 << 20, at_most: at_most << 20 })];
        memory.take_reading(
            &MemoryReading { amounts, shareable: Default::default(), is_populated: true },
            &IDLE,
            0,
            now,
        );
    };
    read(&mut memory, 700);
    memory.start_scan(now);
    memory.lazy_pages.take_scan(Some(MemoryScan { used: 100 << 20, ..MemoryScan::default() }), now);
    let soon = Some(now + SCAN_AFTER_A_CHANGE.0);
    assert_eq!(scan(&memory, false, Urgency::Urgent, Some(now + FRESH_FOR), now), soon);
    let next = [103, 700, 800].map(|at_most| {
        read(&mut memory, at_most);
        scan(&memory, false, Urgency::Routine, None, now)
    });
    assert_eq!(next, [None, Some(now + ROUTINE_SCAN.0), soon]);
}
