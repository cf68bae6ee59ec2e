//! When the next step is due. A step visits every job, so a quiet node takes few.

use std::time::{Duration, Instant};

use watchdog_ebpf::Counts;

use crate::guard::jobs::Job;
use crate::guard::node::Node;
use crate::model::{Bytes, Decision};

const BUSY_TICK: Duration = Duration::from_millis(50);
const USUAL_TICK: Duration = Duration::from_secs(1);
/// Six of these leave a second to spare in the 30 s that a figure may be old.
pub const USUAL_TICK_IF_CROWDED: Duration = Duration::from_millis(4800);
/// This is the pace of the scheduler's heartbeat, and well within the lines' lapse.
const RESTING_TICK: Duration = Duration::from_secs(10);
/// News that can wait does so for this many times the length of a step.
const PATIENCE_IN_STEPS: u32 = 20;
const MOST_PATIENCE: Duration = Duration::from_millis(200);
/// The same on a crowded node that has room.
const PATIENCE_IN_STEPS_IF_CROWDED: u32 = 200;
/// A node that has done no more than this since the last step is still at rest.
const TRIFLE: Counts =
    Counts { major_faults: 16, charged: Bytes::mib(4).0, written: Bytes::mib(1).0, ..Counts::ZERO };

pub struct Cadence {
    stepped: Instant,
    /// How long after the last step news can wait.
    patience: Duration,
    /// The same for work that falls due. Only a crowded node puts that off.
    least_rest: Duration,
    /// These two are as of the last step.
    counts: Counts,
    headroom: Vec<u64>,
    step_at: Instant,
    glance_at: Instant,
    has_news: bool,
}

impl Cadence {
    pub fn new(now: Instant) -> Self {
        Self {
            stepped: now,
            patience: Duration::ZERO,
            least_rest: Duration::ZERO,
            counts: Counts::ZERO,
            headroom: Vec::new(),
            step_at: now,
            glance_at: now,
            has_news: false,
        }
    }

    pub fn wake_at(&self) -> Instant {
        self.step_at.min(self.glance_at)
    }

    pub fn step_is_due(&self, now: Instant) -> bool {
        now >= self.step_at
    }

    pub fn glance_is_due(&self, now: Instant) -> bool {
        now >= self.glance_at
    }

    /// The last step may be too old to answer a question from.
    pub fn step_if_behind(&mut self, now: Instant) {
        if self.has_news || now - self.stepped > USUAL_TICK {
            self.step_at_once();
        }
    }

    pub fn step_at_once(&mut self) {
        self.step_at = self.stepped;
    }

    /// For such things as a job's start, of which one step can take in many.
    pub fn step_soon(&mut self) {
        self.has_news = true;
        self.step_by(self.stepped + self.patience);
    }

    /// For news that only a question would miss.
    pub fn keep_for_the_next_step(&mut self) {
        self.has_news = true;
    }

    pub fn start_work_by(&mut self, deadline: Instant) {
        self.step_by(deadline.max(self.stepped + self.least_rest));
    }

    pub fn step_by(&mut self, deadline: Instant) {
        self.step_at = self.step_at.min(deadline);
    }

    /// Takes the node's own figures, measured anew.
    pub fn take_glance(&mut self, node: &Node, now: Instant) {
        self.glance_at = now + USUAL_TICK;
        let (counts, before) = (node.counts.total, self.counts);
        let has_worked = counts.major_faults > before.major_faults + TRIFLE.major_faults
            || counts.charged > before.charged + TRIFLE.charged
            || counts.written > before.written + TRIFLE.written
            || counts.files > before.files + TRIFLE.files;
        if self.has_moved(node) {
            self.step_at_once();
        } else if has_worked {
            self.step_by(usual_step_after(self.stepped, node));
        }
    }

    /// A large call is counted as it starts but takes its space over time, so while any headroom
    /// moves, the guard follows it without waiting to be woken.
    pub fn take_step(
        &mut self,
        node: &Node,
        is_troubled: bool,
        is_space_on_its_way: bool,
        began: Instant,
        ended: Instant,
    ) {
        let any_pause = node.roster.jobs.values().any(|job| job.paused.is_some());
        let is_pressing =
            any_pause || node.resources().into_iter().any(|resource| node.is_tight(resource));
        // The space of a victim that is only reported never arrives.
        let awaits_space = is_space_on_its_way && node.enforces();
        let is_moving = node.reservations.are_any_under_way() || self.has_moved(node);
        let took = ended - began;
        // This caps the steps' share of a core, unless a job is waiting or a line is crossed.
        let least_rest = match (node.is_crowded() && !any_pause, is_pressing) {
            (false, _) => Duration::ZERO,
            (true, true) => (took * PATIENCE_IN_STEPS).min(USUAL_TICK),
            (true, false) => (took * PATIENCE_IN_STEPS_IF_CROWDED).min(USUAL_TICK),
        };
        let step_at = if any_pause || awaits_space || is_moving {
            began + BUSY_TICK.max(least_rest)
        } else if is_pressing {
            began + USUAL_TICK
        } else if is_troubled || has_timers(node) {
            usual_step_after(began, node)
        } else {
            began + RESTING_TICK
        };
        let patience = if is_pressing {
            Duration::ZERO
        } else {
            (took * PATIENCE_IN_STEPS).min(MOST_PATIENCE)
        };
        *self = Self {
            stepped: began,
            patience: patience.max(least_rest),
            least_rest,
            counts: node.counts.total,
            headroom: node
                .resources()
                .into_iter()
                .map(|resource| node.level(resource).0.free)
                .collect(),
            step_at,
            glance_at: began + USUAL_TICK,
            has_news: false,
        };
    }

    /// For a step that decided nothing.
    pub fn take_busy_step(&mut self, began: Instant) {
        (self.stepped, self.step_at, self.glance_at) =
            (began, began + BUSY_TICK, began + USUAL_TICK);
    }

    fn has_moved(&self, node: &Node) -> bool {
        node.resources().into_iter().zip(&self.headroom).any(|(resource, &before)| {
            node.level(resource).0.free.abs_diff(before) > node.notable_change(resource)
        })
    }
}

/// A crowded node's come at fixed times, at which the jobs' turns begin.
pub fn usual_step_after(time: Instant, node: &Node) -> Instant {
    if node.is_crowded() {
        node.started + USUAL_TICK_IF_CROWDED * (ticks_in(node.uptime(time)) + 1)
    } else {
        time + USUAL_TICK
    }
}

/// Those of a crowded node.
pub fn ticks_in(uptime: Duration) -> u32 {
    (uptime.as_millis() as u64 / USUAL_TICK_IF_CROWDED.as_millis() as u64) as u32
}

/// Whether anything may fall due with no further change.
fn has_timers(node: &Node) -> bool {
    let lasts = |decision: &Decision| {
        decision.closes_admission || decision.outlook.is_warned || !decision.alarms.is_empty()
    };
    let is_unsettled = |job: &Job| {
        job.life.is_leaving()
            || job.life.is_saving()
            || job.pilot.as_ref().is_some_and(|pilot| !pilot.ended.is_empty())
            || job.disk.is_none()
            || job.memory_is_in_doubt(node.memory.held)
    };
    node.disarmed_until.is_some()
        || node.needs_polling()
        || node.thrashing.is_thrashing()
        || node.decisions.values().any(lasts)
        || node.roster.jobs.values().any(is_unsettled)
}
