//! When the loop takes its next step. A step visits every job, so a quiet node takes few.

use std::time::{Duration, Instant};

use watchdog_ebpf::Counts;

use super::node::Node;
use crate::model::Bytes;

const BUSY_TICK: Duration = Duration::from_millis(50);
const USUAL_TICK: Duration = Duration::from_secs(1);
/// The relay's heartbeat, and well within the lines' lapse.
const RESTING_TICK: Duration = Duration::from_secs(10);
/// News that can wait does so for this many times the length of a step.
const PATIENCE_IN_STEPS: u32 = 20;
const MOST_PATIENCE: Duration = Duration::from_millis(200);
/// A node that has done no more than this since the last step is still at rest.
const TRIFLE: Counts =
    Counts { major_faults: 16, charged: Bytes::mib(4).0, written: Bytes::mib(1).0, ..Counts::ZERO };

/// What the node asks of the loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Demand {
    /// Nothing is due at any time, so only a change needs a step.
    None,
    Usual,
    /// A job is paused, or a resource is tight: no news can wait.
    Pressing,
}

pub struct Cadence {
    stepped: Instant,
    patience: Duration,
    demand: Demand,
    /// At the last step.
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
            demand: Demand::Usual,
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

    /// Whether the last step is too old to answer a question from.
    pub fn is_behind(&self, now: Instant) -> bool {
        self.has_news || now - self.stepped > USUAL_TICK
    }

    pub fn step_at_once(&mut self) {
        self.step_at = self.stepped;
    }

    /// For such things as a job's start, of which one step can take in many.
    pub fn step_soon(&mut self) {
        self.has_news = true;
        let wait = if self.demand == Demand::Pressing { Duration::ZERO } else { self.patience };
        self.step_by(self.stepped + wait);
    }

    pub fn step_by(&mut self, deadline: Instant) {
        self.step_at = self.step_at.min(deadline);
    }

    /// Takes the node's own figures, measured anew.
    pub fn take_glance(&mut self, node: &Node, now: Instant) {
        self.glance_at = now + USUAL_TICK;
        let counts: [fn(&Counts) -> u64; 4] =
            [|it| it.major_faults, |it| it.charged, |it| it.written, |it| it.files];
        let has_worked = |count: &fn(&Counts) -> u64| {
            count(&node.counts.total) - count(&self.counts) > count(&TRIFLE)
        };
        if counts.iter().any(has_worked) || self.has_moved(node) {
            self.step_at_once();
        }
    }

    /// A large call is counted as it starts but takes its space over time, so while any headroom
    /// moves, the daemon follows it without waiting to be woken.
    pub fn take_step(&mut self, node: &Node, demand: Demand, awaits_change: bool, began: Instant) {
        let tick = match demand {
            _ if awaits_change || self.has_moved(node) => BUSY_TICK,
            Demand::None => RESTING_TICK,
            Demand::Usual | Demand::Pressing => USUAL_TICK,
        };
        *self = Self {
            stepped: began,
            patience: (began.elapsed() * PATIENCE_IN_STEPS).min(MOST_PATIENCE),
            demand,
            counts: node.counts.total,
            headroom: node.resources().into_iter().map(|it| node.level(it).0.free).collect(),
            step_at: began + tick,
            glance_at: began + USUAL_TICK,
            has_news: false,
        };
    }

    fn has_moved(&self, node: &Node) -> bool {
        let levels = node.resources().into_iter().map(|resource| node.level(resource));
        let mut levels = levels.zip(&self.headroom);
        levels.any(|((level, reserve), &before)| level.free.abs_diff(before) > reserve.0 / 64)
    }
}
