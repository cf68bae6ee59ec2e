use super::*;
use crate::model::JobKey;

pub const DISK: Resource = Resource::Disk(0);
pub const IDLE: Counts = Counts::ZERO;
pub const WALK: WalkId = WalkId { job: JobKey(1), serial: 1 };

pub fn bytes(bytes: u64) -> DiskUse {
    DiskUse { bytes, inodes: 1, ..DiskUse::default() }
}

pub fn wrote(written: u64) -> Counts {
    Counts { written, ..IDLE }
}

pub fn begun(counts: Counts, now: Instant) -> Walk {
    Walk { id: WALK, begun: now, looks_outside: Some(counts), counts, unclaimed: Rc::default() }
}

pub fn walked(now: Instant, report: WalkReport) -> DiskAccount {
    let mut account = DiskAccount::new("scratch".into(), 0, false);
    account.walk(IDLE, report, now);
    account
}

pub fn measured(now: Instant) -> DiskAccount {
    walked(now, WalkReport::Complete(bytes(100)))
}

impl DiskAccount {
    pub fn walk(&mut self, counts: Counts, report: WalkReport, now: Instant) {
        self.start_walk(begun(counts, now));
        self.take_report(WALK, report, now);
    }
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
    account.start_walk(Walk {
        unclaimed: Rc::new([(CgroupId(7), wrote(400))].into()),
        ..begun(IDLE, now)
    });
    account.take_report(WALK, WalkReport::Complete(bytes(500)), now);
    account.take_in(CgroupId(7));
    assert_eq!(account.ceiling(DISK, &wrote(450)), Some(550));
}

#[test]
fn a_leaving_jobs_last_walk_can_only_raise_its_figure() {
    let now = Instant::now();
    let after_finding = |found| {
        let mut account = measured(now);
        account.start_walk(begun(IDLE, now));
        account.take_report_unless_smaller(WALK, WalkReport::Complete(bytes(found)), now);
        assert!(account.running.is_none());
        account.amount(DISK)
    };
    assert_eq!([0, 99, 101].map(after_finding), [Some(100), Some(100), Some(101)]);
}

#[test]
fn something_may_be_outside_after_more_writes_and_for_as_long_as_a_walk_finds_any() {
    let now = Instant::now();
    let mut account = measured(now);
    assert_eq!(
        [100, 101].map(|it| account.may_have_made_outside(&wrote(it), 100, 0)),
        [false, true]
    );
    account.walk(IDLE, WalkReport::Complete(DiskUse { inodes_outside: 1, ..bytes(5) }), now);
    assert!(account.may_have_made_outside(&IDLE, 100, 0));
}
