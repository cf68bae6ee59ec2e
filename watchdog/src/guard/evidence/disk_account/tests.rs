use super::*;
use crate::model::JobKey;

const DISK: Resource = Resource::Disk(0);
const IDLE: Counts = Counts::ZERO;
const WALK: WalkId = WalkId { job: JobKey(1), serial: 1 };

fn bytes(bytes: u64) -> DiskUse {
    DiskUse { bytes, inodes: 1, ..DiskUse::default() }
}

fn wrote(written: u64) -> Counts {
    Counts { written, ..IDLE }
}

fn walked(now: Instant, report: WalkReport) -> DiskAccount {
    let mut account = DiskAccount::new("scratch".into(), 0, Trend::default);
    account.walk(IDLE, report, now);
    account
}

fn measured(now: Instant) -> DiskAccount {
    walked(now, WalkReport::Complete(bytes(100)))
}

impl DiskAccount {
    fn walk(&mut self, counts: Counts, report: WalkReport, now: Instant) {
        self.start_walk(WALK, counts, Rc::default(), Some(counts), now);
        self.take_report(WALK, report, now);
    }

    fn next_walk_for(&mut self, need: Need, counts: &Counts, now: Instant) -> Option<Instant> {
        self.need = need;
        self.next_walk(counts, now)
    }
}

#[test]
fn a_job_is_walked_again_only_after_writing_or_unexplained_growth() {
    let now = Instant::now();
    let mut account = measured(now);
    assert_eq!(account.next_walk_for(Need::Urgent, &IDLE, now), None);
    assert_eq!(account.next_walk_for(Need::Routine, &wrote(1), now), Some(now + ROUTINE_REST));
    account.is_suspect = true;
    assert_eq!(account.next_walk_for(Need::Urgent, &IDLE, now), Some(now + URGENT_REST));
}

#[test]
fn a_long_write_is_followed_to_its_end() {
    let now = Instant::now();
    let (mut account, counts) = (measured(now), wrote(60 << 20));
    let mut next = Some(now);
    let mut rest_after_finding = |mib: u64| {
        let now = next?;
        account.walk(counts, WalkReport::Complete(bytes(mib << 20)), now);
        next = account.next_walk(&counts, now);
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
    account.start_walk(WALK, counts, Rc::default(), Some(counts), now);
    account.take_report(WALK, WalkReport::Complete(bytes(0)), later);
    assert_eq!(account.next_walk_for(Need::Verdict, &counts, later), Some(later + FRESH_FOR / 2));
}

#[test]
fn a_job_that_writes_and_deletes_is_walked_no_more_often() {
    let now = Instant::now();
    let mut account = measured(now);
    account.walk(wrote(1 << 30), WalkReport::Complete(bytes(0)), now);
    assert_eq!(account.next_walk(&wrote(2 << 30), now), Some(now + ROUTINE_REST));
}

#[test]
fn an_old_or_overtaken_figure_cannot_convict() {
    let now = Instant::now();
    let account = measured(now);
    assert!(account.is_fresh(DISK, &IDLE, now));
    assert!(!account.is_fresh(DISK, &IDLE, now + FRESH_FOR));
    assert!(!account.is_fresh(DISK, &wrote(1 << 30), now));
}

#[test]
fn a_walk_from_before_the_shortage_is_repeated_before_any_verdict() {
    let now = Instant::now();
    let (mut account, soon) = (measured(now), now + URGENT_REST);
    account.trouble_since = Some(soon);
    assert!(!account.is_fresh(DISK, &IDLE, soon));
    assert_eq!(account.next_walk_for(Need::Verdict, &IDLE, soon), Some(now));
}

#[test]
fn a_partial_walk_can_convict_but_not_acquit() {
    let now = Instant::now();
    for report in [WalkReport::Progress(bytes(100)), WalkReport::CutShort(bytes(100))] {
        let account = walked(now, report);
        assert!(account.is_fresh(DISK, &IDLE, now));
        assert_eq!((account.amount(DISK), account.ceiling(DISK, &IDLE)), (Some(100), None));
    }
}

#[test]
fn a_part_of_a_walk_does_not_hide_what_the_probes_have_counted() {
    let now = Instant::now();
    let mut account = measured(now);
    account.walk(wrote(500), WalkReport::CutShort(bytes(150)), now);
    assert_eq!((account.amount(DISK), account.presumed_then(DISK)), (Some(150), 600));
    account.walk(wrote(500), WalkReport::Complete(bytes(200)), now);
    assert_eq!(account.presumed_then(DISK), 200);
}

#[test]
fn what_a_cgroup_wrote_before_it_was_matched_counts_once() {
    let now = Instant::now();
    let mut account = measured(now);
    account.start_walk(WALK, IDLE, Rc::new([(CgroupId(7), wrote(400))].into()), Some(IDLE), now);
    account.take_report(WALK, WalkReport::Complete(bytes(500)), now);
    account.take_in(CgroupId(7));
    assert_eq!(account.ceiling(DISK, &wrote(450)), Some(550));
}

#[test]
fn a_long_walk_from_before_the_shortage_convicts_nobody_and_is_begun_anew() {
    let now = Instant::now();
    let (mut account, later) = (walked(now, WalkReport::Progress(bytes(100))), now + 5 * FRESH_FOR);
    account.trouble_since = Some(later);
    account.take_report(WALK, WalkReport::Progress(bytes(200)), later);
    assert!(!account.is_fresh(DISK, &IDLE, later));
    assert_eq!(account.next_walk_for(Need::Urgent, &IDLE, later), None);
    assert_eq!(account.next_walk_for(Need::Verdict, &IDLE, later), Some(now + WORTH_FINISHING));

    account.start_walk(WalkId { serial: 2, ..WALK }, IDLE, Rc::default(), Some(IDLE), later);
    account.take_report(WALK, WalkReport::Complete(bytes(900)), later);
    assert_eq!(account.amount(DISK), Some(200), "the abandoned walk was listened to");
}

#[test]
fn a_failed_walk_is_neither_guilt_nor_innocence_and_is_tried_again() {
    let now = Instant::now();
    let mut account = walked(now, WalkReport::Failed);
    assert_eq!((account.amount(DISK), account.ceiling(DISK, &IDLE)), (None, None));
    assert_eq!(account.next_walk_for(Need::Verdict, &IDLE, now), Some(now + REST_AFTER_FAILURE));
    assert!(!account.keeps_failing(now) && account.keeps_failing(now + FAILURE_IS_NEWS_AFTER));

    let (mut account, later) = (measured(now), now + FRESH_FOR);
    account.walk(wrote(50), WalkReport::Failed, later);
    assert!(!account.is_fresh(DISK, &wrote(50), later));
    assert_eq!(account.ceiling(DISK, &wrote(50)), Some(150));
}

#[test]
fn a_leaving_jobs_last_walk_can_only_raise_its_figure() {
    let now = Instant::now();
    let after_finding = |found| {
        let mut account = measured(now);
        account.start_walk(WALK, IDLE, Rc::default(), None, now);
        account.take_report_unless_smaller(WALK, WalkReport::Complete(bytes(found)), now);
        assert_eq!(account.running_walk(), None);
        account.amount(DISK)
    };
    assert_eq!([0, 99, 101].map(after_finding), [Some(100), Some(100), Some(101)]);
}

#[test]
fn a_walk_looks_outside_once_that_could_matter_and_for_as_long_as_it_finds_anything() {
    let now = Instant::now();
    let mut account = measured(now);
    assert_eq!(
        [100, 101].map(|bytes| account.should_look_outside(&wrote(bytes), 1600)),
        [false, true]
    );
    account.need = Need::Verdict;
    assert_eq!([0, 1].map(|bytes| account.should_look_outside(&wrote(bytes), 1600)), [false, true]);
    account.walk(IDLE, WalkReport::Complete(DiskUse { inodes_outside: 1, ..bytes(5) }), now);
    assert!(account.should_look_outside(&IDLE, 1600));
}
