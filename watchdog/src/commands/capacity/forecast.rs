//! Follows one node whose queue never empties, under the product's own rules.
//!
//! Jobs are drawn at random and start in that order. Each grows evenly to its peak in the first half
//! of its run, and stays there. One that is evicted runs again elsewhere.

use std::time::Duration;

use serde::Serialize;

use crate::config::{Config, Overcommit};
use crate::guard::policy::Policy;
use crate::guard::policy::lending::{self, Lender, Tenant};
use crate::model::{
    Bytes, Footprint, Grounds, JobKey, Reserve, Resource, Rules, Snapshot, Supply, Terms, Usage,
};

/// The unit of time is the run of a typical job. The first runs are not counted, as the node starts
/// empty and knows no program.
const TICKS_IN_A_RUN: f64 = 100.0;
const TICKS_TO_WARM_UP: u32 = 10_000;
const TICKS_COUNTED: u32 = 100_000;

#[derive(Clone, Copy)]
pub struct NodeSize {
    pub cores: u32,
    pub memory: Bytes,
    pub reserve: Reserve,
}

impl NodeSize {
    /// What its jobs can be promised.
    pub fn real(self) -> u64 {
        self.memory.0 - self.reserve.0
    }
}

#[derive(Debug, Serialize)]
pub struct Forecast {
    /// The share of the cores that do work which is kept.
    pub busy_cores: f64,
    /// The share of all work that preemptions cost.
    pub lost_work: f64,
    pub jobs_at_once: f64,
}

struct Running<'a> {
    key: JobKey,
    job: &'a Footprint,
    age: u32,
    ticks: u32,
}

impl<'a> Running<'a> {
    fn used(&self) -> u64 {
        (self.job.peak as f64 * (2.0 * f64::from(self.age) / f64::from(self.ticks)).min(1.0)) as u64
    }

    fn as_a_tenant(&self) -> Tenant<'a> {
        let program = &self.job.program;
        Tenant { request: program.request, program: Some(program), peak_so_far: self.used() }
    }
}

struct Node<'a> {
    size: NodeSize,
    history: &'a [Footprint],
    random: fastrand::Rng,
    tick: Duration,
    time: Duration,
    /// The oldest first.
    running: Vec<Running<'a>>,
    next: &'a Footprint,
    started: u64,
    /// `None` on a node that goes by the requests alone.
    lender: Option<Lender>,
    policy: Policy,
}

/// Every job in `history` must fit the node, and some must have taken time.
pub fn of(size: NodeSize, history: &[Footprint], lends: bool) -> Forecast {
    let mean_seconds = history.iter().map(|job| job.seconds).sum::<f64>() / history.len() as f64;
    let rules = Rules { verdicts_per_minute: usize::MAX, ..Config::default().rules() };
    let mut node = Node {
        size,
        history,
        random: fastrand::Rng::with_seed(1),
        tick: Duration::from_secs_f64((mean_seconds / TICKS_IN_A_RUN).clamp(1e-3, 1e6)),
        time: Duration::ZERO,
        running: Vec::new(),
        next: &history[0],
        started: 0,
        lender: lends.then(Lender::default),
        policy: Policy::new(rules),
    };
    (0..TICKS_TO_WARM_UP).for_each(|_| _ = node.pass_a_tick());
    let (mut worked, mut lost, mut jobs) = (0, 0, 0);
    for _ in 0..TICKS_COUNTED {
        lost += node.pass_a_tick();
        worked += u64::from(node.busy_cores());
        jobs += node.running.len();
    }
    Forecast {
        busy_cores: worked.saturating_sub(lost) as f64
            / f64::from(TICKS_COUNTED)
            / f64::from(size.cores),
        lost_work: (lost as f64 / worked.max(1) as f64).min(1.0),
        jobs_at_once: jobs as f64 / f64::from(TICKS_COUNTED),
    }
}

impl Node<'_> {
    fn busy_cores(&self) -> u32 {
        self.running.iter().map(|running| running.job.cores).sum()
    }

    fn requests(&self) -> impl Iterator<Item = u64> {
        self.running.iter().map(|running| running.job.program.request)
    }

    fn headroom(&self) -> u64 {
        self.size.memory.0.saturating_sub(self.running.iter().map(Running::used).sum())
    }

    /// Returns the work that is lost, in ticks of one core.
    fn pass_a_tick(&mut self) -> u64 {
        self.time += self.tick;
        self.running.iter_mut().for_each(|running| running.age += 1);
        for ended in self.running.extract_if(.., |running| running.age >= running.ticks) {
            self.lender.iter_mut().for_each(|it| it.take_an_end(ended.as_a_tenant(), false));
        }
        let mut lost = 0;
        while self.lender.is_some()
            && let Some(work) = self.preempt()
        {
            lost += work;
        }
        while self.admits_the_next() {
            let ticks = (self.next.seconds / self.tick.as_secs_f64()).round().max(1.0) as u32;
            self.started += 1;
            self.running.push(Running { key: JobKey(self.started), job: self.next, age: 0, ticks });
            self.next = &self.history[self.random.usize(..self.history.len())];
        }
        lost
    }

    /// As the drop-in's `START` does.
    fn admits_the_next(&self) -> bool {
        let (NodeSize { memory, reserve, .. }, request) = (self.size, self.next.program.request);
        let has_room = |lender: &Lender| {
            let usable = lending::usable(self.size.real(), memory.0, 0, reserve);
            let room =
                lender.room(usable, self.running.iter().map(Running::as_a_tenant), self.time);
            let ceiling = self.size.real() as f64 * Overcommit::Auto.ceiling();
            request as i64 <= room && (self.requests().sum::<u64>() + request) as f64 <= ceiling
        };
        self.busy_cores() + self.next.cores <= self.size.cores
            && (self.requests().sum::<u64>() + request <= self.size.real()
                || self.lender.as_ref().is_some_and(has_room))
    }

    /// Returns the work that is lost, unless nobody has to go.
    fn preempt(&mut self) -> Option<u64> {
        let (headroom, reserve) = (self.headroom(), self.size.reserve);
        self.policy.shortages.observe(Resource::Memory, headroom, reserve, self.time);
        self.policy.shortages.since(Resource::Memory)?;
        let supply = Supply::of(Resource::Memory, headroom, reserve, self.users());
        let decisions = self.policy.decide(&Snapshot { time: self.time, supplies: vec![supply] });
        let verdict = decisions.first()?.verdicts().next()?;
        let victim = self.running.extract_if(.., |running| running.key == verdict.job).next()?;
        let lender = self.lender.as_mut()?;
        if verdict.grounds == Grounds::Borrowed {
            lender.take_an_eviction(victim.as_a_tenant(), self.time);
        }
        lender.take_an_end(victim.as_a_tenant(), true);
        Some(u64::from(victim.age) * u64::from(victim.job.cores))
    }

    fn users(&self) -> Vec<Usage> {
        let guaranteed = lending::guaranteed(self.requests(), self.size.real());
        let usage = |(place, running): (usize, &Running)| {
            let (cores, run_time) = (running.job.cores, self.tick * running.age);
            let usual = Terms {
                requested: running.job.program.request,
                cores,
                run_time,
                ..Terms::default()
            };
            let terms = Terms { allowance: usual.bare_allowance(), ..usual };
            Usage {
                is_a_borrower: place >= guaranteed,
                ..Usage::exactly(running.key, running.used(), terms)
            }
        };
        self.running.iter().enumerate().map(usage).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Program, Text};

    /// For 16 cores and 17 GiB, and jobs that request 4 GiB and reach these MiB.
    fn stock_and_borrowing(peaks: &[u64]) -> [Forecast; 2] {
        let program =
            Program { owner: Text::new("ann"), executable: Text::new("sim"), request: 4 << 30 };
        let job = |(&peak, minutes): (&u64, u32)| Footprint {
            program: program.clone(),
            cores: 1,
            peak: peak << 20,
            seconds: 60.0 * f64::from(minutes),
        };
        let history: Vec<_> = peaks.iter().zip(60..).map(job).collect();
        let size = NodeSize { cores: 16, memory: Bytes::gib(17), reserve: Reserve(1 << 30) };
        [false, true].map(|lends| of(size, &history, lends))
    }

    #[test]
    fn padded_requests_are_lent_out_and_exact_ones_are_not() {
        let [stock, borrowing] = stock_and_borrowing(&[1024, 1024]);
        assert_eq!(
            [stock.busy_cores, borrowing.busy_cores, borrowing.lost_work],
            [0.25, 0.75, 0.0]
        );
        assert_eq!(stock_and_borrowing(&[4096, 4096]).map(|it| it.busy_cores), [0.25; 2]);
    }

    #[test]
    fn runs_that_differ_widely_cost_some_work_which_is_not_counted_as_busy() {
        let [stock, borrowing] = stock_and_borrowing(&[100, 100, 100, 4400]);
        assert!(borrowing.busy_cores > 1.5 * stock.busy_cores, "{borrowing:?}");
        assert!(borrowing.lost_work > 0.0 && borrowing.lost_work < 0.02, "{borrowing:?}");
        assert!(borrowing.busy_cores * 16.0 < borrowing.jobs_at_once);
    }
}
