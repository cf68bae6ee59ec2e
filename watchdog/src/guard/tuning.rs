//! Every threshold of the guard, with its reason. What a site can set is in `config`, and the levels
//! that follow from a reserve are in `model::Reserve`.

use std::time::Duration;

use crate::model::Bytes;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

// The budget. Prices are processor time at a billion instructions a second, from `xtask bench busy`.

/// What each job adds to a step.
pub const PRICE_OF_A_VISIT: Duration = Duration::from_micros(30);
/// One reading of a job's memory, and one walk of a hundred files.
pub const PRICE_OF_A_TURN: Duration = Duration::from_micros(750);
/// Routine work gets one part in this many of a core.
pub const ROUTINE_PARTS: u32 = 150;
/// The same for the steps of a node that is tight.
pub const TIGHT_PARTS: u32 = 20;
/// Whatever that costs, every job has a turn within this time, so no figure is 30 s old.
pub const LONGEST_ROUND: Duration = millis(28_800);
/// A round takes this many steps at most, as each step visits every job.
pub const STEPS_IN_A_ROUND: u32 = 6;
/// It takes four figures to name a leak, and a job that is over is named within a minute.
pub const TURNS_IF_OVER: u32 = 3;
/// With a round of one step, a headroom has moved notably by one part in this many.
pub const NOTABLE_PARTS: u64 = 48;

// Steps.

/// A paused job waits no longer than this for its next ruling.
pub const BUSY_TICK: Duration = millis(50);
/// For a node at work. It is also the pace of the glances between steps.
pub const USUAL_TICK: Duration = seconds(1);
/// For a node at rest. This is the pace of the scheduler's heartbeat.
pub const RESTING_TICK: Duration = seconds(10);
/// A node that has had no more since the last step is still at rest.
pub const FEW_MAJOR_FAULTS: u64 = 16;
/// For work that a verdict or a resume is waiting for, and that must not become a busy loop.
pub const RETRY_SOON: Duration = millis(200);

// Measurements.

/// A walk, a scan or a filesystem's settled figure may convict for this long.
pub const FRESH_FOR: Duration = seconds(2);
/// Other jobs' verdicts, and a new daemon's takeover, wait no longer than this for a walk.
pub const MEASUREMENT_PATIENCE: Duration = seconds(2);
/// The kernel's own figures lag by about this much.
pub const TRIFLE: Bytes = Bytes::mib(4);
/// The same for inodes.
pub const FEW_INODES: u64 = 16;
/// Small writes can be this far ahead of their count, in the probes' batches.
pub const UNCOUNTED: Bytes = Bytes::mib(1);
/// A job is far from a line until it has covered one part in this many of the way. A runaway comes
/// half of the way between two measurements.
pub const PARTS_OF_THE_WAY: u64 = 4;
/// No probe sees memory being freed, so a job with no new charges is read this often while the
/// node's memory moves.
pub const QUIET_MEMORY_READ_EVERY: Duration = seconds(5);
/// For payloads, which only the views need between verdicts, and cgroups that no probe follows.
pub const LIST_EVERY: Duration = seconds(5);

/// The pause after a slow measurement: at least a time, and so many times its own length.
pub struct Rest(pub Duration, pub u32);
/// No one job's routine measurements take more than a fiftieth of a core.
pub const ROUTINE_WALK: Rest = Rest(seconds(2), 50);
pub const ROUTINE_SCAN: Rest = Rest(seconds(5), 50);
/// A scan locks the job's memory map, so even an urgent one leaves it most of its time.
pub const URGENT_SCAN: Rest = Rest(seconds(1), 4);
pub const SCAN_AFTER_A_CHANGE: Rest = Rest(millis(50), 2);
/// This only gathers a fast writer's calls into one walk.
pub const URGENT_WALK: Duration = millis(20);
/// A walk that a verdict cannot use is given up once it has run for this long.
pub const WALK_WORTH_FINISHING: Duration = seconds(1);
/// Each walk has a thread. Routine ones leave the disk to the jobs.
pub const MOST_ROUTINE_WALKS: usize = 4;
pub const MOST_WALKS: usize = 32;
/// A scratch directory vanishes a moment before its job is known to have ended.
pub const FAILED_WALK_IS_NEWS_AFTER: Duration = seconds(10);
/// Looking outside a scratch directory reads the probes' whole record, so it waits for this many.
pub const FILES_WORTH_A_LOOK: u64 = 256;
/// On XFS, free space that rises by more is a deletion, and no loan that has come back.
pub const XFS_DELETION: u64 = Bytes::mib(1).0;
/// Space that was not counted shows in every settling. A new loan shows in about one of twenty.
pub const XFS_SETTLINGS_TO_AGREE: u32 = 3;

// Elimination.

/// The kernel writes dirty pages back, and btrfs commits, within this time.
pub const WRITEBACK_WITHIN: Duration = seconds(30);
/// In each wait of a trial, nothing may take space uncounted for this long.
pub const STANDS_STILL_FOR: Duration = seconds(1);
/// A job that writes nothing for this long is no danger, and gives way to the next suspect.
pub const IDLE_AFTER: Duration = seconds(2);

// Growth.

/// What happened longer ago is no cause of today's shortage. `max_verdicts_per_minute` goes by it too.
pub const RECENT: Duration = seconds(60);
/// A rate over less than this is noise.
pub const TREND_SPACING: Duration = seconds(1);
/// An amount that last rose longer ago than this has stopped growing.
pub const STILL_GROWING_FOR: Duration = seconds(15);
/// The finest sees a leak after 15 s. The others see one that comes in chunks.
pub const LEAK_SPACINGS: [Duration; 3] = [seconds(5), seconds(30), seconds(180)];
/// Fewer rises in a row could be a step or a sawtooth.
pub const LEAK_INTERVALS: usize = 3;
/// Growth is steady if its fastest interval is at most this many times its slowest.
pub const LEAK_SPREAD: f64 = 3.0;
/// Of what is left, leaks must be about to take this much. Less is a trickle beside honest growth.
pub const LEAKS_SHARE: f64 = 0.25;
/// A leak that falters for a moment is neither named again nor opens the node.
pub const WARNING_STANDS_FOR: Duration = seconds(20);
/// The chart in `explain` then has about as many points as a terminal has columns.
pub const CHART_SPAN: Duration = Duration::from_mins(10);
pub const CHART_SPACING: Duration = seconds(20);

// Thrashing.

/// Reclaim comes in bursts, so it takes this many windows of this length.
pub const THRASHING_WINDOWS: u32 = 2;
pub const THRASHING_WINDOW: Duration = seconds(3);
/// Below these three, the jobs hardly notice. The last is 2 MiB.
pub const STALLED_SHARE: f64 = 0.1;
pub const MAJOR_FAULTS_PER_SECOND: f64 = 10.0;
pub const PAGES_PER_SECOND: f64 = 512.0;
/// Pages that come back one at a time, at a pace that even a spinning disk keeps.
pub const SINGLE_FAULTS_PER_SECOND: f64 = 50.0;
/// The default read-ahead, of 128 KiB.
pub const PAGES_AROUND_A_FAULT: f64 = 32.0;

// Pauses.

/// A CPU takes free pages in batches of up to this much, so the brake comes one batch early.
pub const FREE_MEMORY_STEP: Bytes = Bytes::mib(8);
/// A slowed job that is over may creep on by as much again as its ration.
pub const CREEP_IN_RATIONS: u64 = 2;
/// A few false alarms at a limit then cover any rate of work and any length of a walk.
pub const LEEWAY_WIDENS_BY: u64 = 4;
/// A measurement that is under way when a pause would begin does not count, and the next may be slower.
pub const MEASUREMENTS_TO_SPARE: f64 = 4.0;
/// A stopped job that grows by more is in a long call. One that shrinks by more is being killed.
pub const THROTTLE_AFTER: Bytes = Bytes::mib(8);
/// Linux 5.10 puts a throttle's sleep off until the call's end, so even a frozen job is then slowed.
pub const SLOW_TOO_AFTER: Bytes = Bytes::mib(40);
/// `memory.stat` leaves out up to 64 pages of each CPU, and the probes' count of writes as much.
pub const LAG_OF_EACH_CPU: Bytes = Bytes::kib(256);
/// A failure that passes sooner is no reason for an alarm.
pub const FAILED_RESUME_IS_NEWS_AFTER: Duration = seconds(1);
/// A parent that has seen its child stop may not have run yet when the child is resumed.
pub const PARENTS_WATCHED_FOR: Duration = seconds(5);
pub const PARENTS_WOKEN_EVERY: Duration = millis(500);

// Verdicts.

/// Verdicts on other jobs wait no longer than this for a new job's request.
pub const REQUEST_PATIENCE: Duration = seconds(10);
/// The brakes hold the floor, so honest jobs need not be evicted for a moment's dip.
pub const EVICT_AT_THE_FLOOR_AFTER: Duration = seconds(2);
/// Two of these, and the time that a verdict takes, keep a wait at the floor within 10 s.
pub const PATIENCE_AT_THE_FLOOR: Duration = seconds(4);
/// An evicted job would be straight back, so admission stays closed for up to this long.
pub const CLOSED_AFTER_AN_EVICTION: Duration = Duration::from_mins(5);
/// By then the scheduler should have carried a verdict out.
pub const OVERDUE_AFTER: Duration = seconds(30);
/// A scheduler that has just come back gets this long to act first, so the owner gets a reason.
pub const CHANCE_TO_ACT: Duration = seconds(15);
/// A victim's space counts as on its way until forcing it out has failed too.
pub const CONDEMNED_LEAVES_WITHIN: Duration = seconds(60);
/// A job that ends by itself may take hours to send its output.
pub const FINISHED_LEAVES_WITHIN: Duration = seconds(10);
/// Freed pages and blocks take a moment to show as free.
pub const RELEASE_DELAY: Duration = seconds(2);
/// A victim that leaves less behind is no reason for an alarm.
pub const FEW_LEFTOVER_BYTES: Bytes = Bytes::mib(1);

// Lending.

/// The record of programs has this many, each with the peaks of this many runs: 400 KiB at most.
pub const MOST_PROGRAMS: usize = 512;
pub const PEAKS_KEPT: usize = 32;
/// With fewer runs, a program's request counts as one more.
pub const RUNS_TO_TRUST: usize = 3;
/// What is held back after an eviction halves in this time.
pub const CAUTION_HALVES_IN: Duration = Duration::from_mins(30);
/// A crash costs the record this much of what it has learned.
pub const SAVE_PROGRAMS_EVERY: Duration = seconds(10);

// The scheduler.

/// New jobs bring a survey of their own, so this is only for changes to its settings.
pub const SURVEY_EVERY: Duration = seconds(30);
/// While a job's request is missing, or a verdict is slow.
pub const EAGER_SURVEY_EVERY: Duration = seconds(1);
/// Questions would only slow a scheduler that is about to carry out a verdict.
pub const SCHEDULER_LEFT_IN_PEACE: Duration = seconds(3);
/// One that does not answer may be overloaded.
pub const RETRY_SURVEY_EVERY: Duration = seconds(3);
/// Until then a container may have no cgroup.
pub const CONTAINER_STARTS_WITHIN: Duration = seconds(15);

// Restarts.

/// With no daemon, no job stays paused for longer than this after the last step.
pub const LINES_LAPSE_AFTER: Duration = seconds(30);
/// The keeper releases every job this long before that, or once no daemon has lasted for its patience.
pub const ABOUT_TO_LAPSE: Duration = seconds(3);
pub const KEEPER_PATIENCE: Duration = seconds(26);
/// A daemon that has guarded for this long is no longer taken to be crashing.
pub const STEADY_AFTER: Duration = seconds(10);
/// Longer than a survey waits for a scheduler that hangs.
pub const TAKE_OVER_WITHIN: Duration = seconds(18);
pub const TAKE_OVER_AHEAD_OF_THE_LAPSE: Duration = seconds(4);
/// After this, an earlier daemon's victim has run on for so long that it has to be judged anew.
pub const INHERITED_STANDS_FOR: Duration = Duration::from_mins(5);

const _: () = {
    let lapse = LINES_LAPSE_AFTER.as_secs();
    assert!(RESTING_TICK.as_secs() + ABOUT_TO_LAPSE.as_secs() < lapse);
    assert!(KEEPER_PATIENCE.as_secs() + ABOUT_TO_LAPSE.as_secs() < lapse);
    assert!(TAKE_OVER_WITHIN.as_secs() < KEEPER_PATIENCE.as_secs());
    assert!(TAKE_OVER_AHEAD_OF_THE_LAPSE.as_secs() > ABOUT_TO_LAPSE.as_secs());
    assert!(CONDEMNED_LEAVES_WITHIN.as_secs() > OVERDUE_AFTER.as_secs() + CHANCE_TO_ACT.as_secs());
    assert!(LONGEST_ROUND.as_secs() / (STEPS_IN_A_ROUND as u64) < RESTING_TICK.as_secs());
    assert!(EVICT_AT_THE_FLOOR_AFTER.as_secs() >= MEASUREMENT_PATIENCE.as_secs());
};
