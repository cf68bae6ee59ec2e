//! When the next step is due. A step visits every job, so a quiet node takes few.

use std::time::{Duration, Instant};

use watchdog_ebpf::Counts;

use crate::guard::jobs::Job;
use crate::guard::node::Node;
use crate::guard::tuning::{
    BUSY_TICK, FEW_MAJOR_FAULTS, RESTING_TICK, TRIFLE, UNCOUNTED, USUAL_TICK,
};
use crate::model::Decision;

/// How soon something calls for a step.
#[derive(Clone, Copy)]
pub enum Call {
    AtOnce,
    /// For such things as a job's start, of which one step can take in many.
    Soon,
    /// The node is at work.
    AsUsual,
}

pub struct Steps {
    stepped: Instant,
    /// These three are as of the last step.
    rest: Duration,
    tick: Duration,
    counts: Counts,
    pub step_at: Instant,
    /// A glance reads only the node's own figures.
    pub glance_at: Instant,
    has_news: bool,
}

impl Steps {
    pub fn new(now: Instant) -> Self {
        let (rest, tick, counts) = (Duration::ZERO, USUAL_TICK, Counts::ZERO);
        Self { stepped: now, rest, tick, counts, step_at: now, glance_at: now, has_news: false }
    }

    /// This caps the steps' share of a core, unless a job is waiting or a line is crossed.
    pub fn rest(node: &Node) -> Duration {
        if node.has_a_paused_job() {
            Duration::ZERO
        } else {
            node.budget().rest(node.is_any_tight())
        }
    }

    pub fn call(&mut self, call: Call) {
        self.has_news = true;
        self.step_by(match call {
            Call::AtOnce => self.stepped,
            Call::Soon => self.stepped + self.rest,
            Call::AsUsual => self.stepped + self.tick,
        });
    }

    /// The last step may be too old to answer a question from.
    pub fn step_if_behind(&mut self, now: Instant) {
        if self.has_news || now - self.stepped > USUAL_TICK {
            self.call(Call::AtOnce);
        }
    }

    pub fn step_by(&mut self, deadline: Instant) {
        self.step_at = self.step_at.min(deadline);
    }

    pub fn take_glance(&mut self, node: &Node, has_a_headroom_moved: bool, now: Instant) {
        self.glance_at = now + USUAL_TICK;
        let (counts, before) = (node.counts.total, self.counts);
        if has_a_headroom_moved {
            self.call(Call::AtOnce);
        } else if counts.major_faults > before.major_faults + FEW_MAJOR_FAULTS
            || counts.charged > before.charged + TRIFLE.0
            || counts.written > before.written + UNCOUNTED.0
            || counts.files > before.files
        {
            self.call(Call::AsUsual);
        }
    }

    /// A large call is counted as it starts but takes its space over time, so while room `is_moving`,
    /// the guard follows it without waiting to be woken.
    pub fn take_step(&mut self, node: &Node, is_moving: bool, began: Instant) {
        let (rest, tick) = (Self::rest(node), node.budget().tick());
        let wait = if is_moving || node.has_a_paused_job() {
            BUSY_TICK.max(rest)
        } else if node.is_any_tight() {
            USUAL_TICK
        } else if has_timers(node) {
            tick
        } else {
            RESTING_TICK
        };
        let (step_at, glance_at) = (began + wait, began + USUAL_TICK);
        *self =
            Self { rest, tick, counts: node.counts.total, step_at, glance_at, ..Self::new(began) };
    }

    /// For a step that decided nothing.
    pub fn take_busy_step(&mut self, began: Instant) {
        (self.stepped, self.step_at, self.glance_at) =
            (began, began + BUSY_TICK, began + USUAL_TICK);
    }
}

/// Whether anything may fall due with no further change.
fn has_timers(node: &Node) -> bool {
    let lasts = |decision: &Decision| {
        decision.closes_admission || decision.outlook.is_warned || !decision.alarms.is_empty()
    };
    let is_unsettled = |job: &Job| {
        !(job.is_just_running() || job.life.is_reported())
            || job.disk.is_none()
            || job.memory_is_in_doubt(node.memory.held)
    };
    node.disarmed_until.is_some()
        || node.needs_polling()
        || node.thrashing.is_thrashing()
        || node.decisions.values().any(lasts)
        || node.roster.jobs.values().any(is_unsettled)
}
