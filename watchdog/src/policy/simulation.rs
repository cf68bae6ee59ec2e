//! Thousands of random nodes, each followed through time: jobs grow, the brakes stop them, victims
//! leave slowly. The promises are checked against the node's true state, not the policy's view.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use watchdog_ebpf::must_brake;

use super::budget::Budget;
use super::*;
use crate::model::{Ask, Pause, Reserve, Resource, Terms, Usage};

const MIB: u64 = 1 << 20;
const NODES: u32 = 4000;
const SECONDS: u64 = 40;

#[derive(Clone, Debug)]
struct Job {
    terms: Terms,
    wants: u64,
    speed: u64,
    known_from: u64,
    seconds_to_leave: u64,
    used: u64,
    paused_since: Option<u64>,
    gone_at: Option<u64>,
}

#[derive(Clone, Debug)]
struct Node {
    size: u64,
    reserve: Reserve,
    outside_speed: u64,
    outside: u64,
    jobs: Vec<Job>,
}

fn any_job() -> impl Strategy<Value = Job> {
    let percent_of_request = prop_oneof![3 => 10..100_u64, 2 => 110..160_u64, 1 => 200..5000_u64];
    let known_from = prop_oneof![4 => Just(0), 1 => 0..12_u64];
    let cores = prop_oneof![4 => Just(1), 1 => 2..64_u32];
    (50..3000_u64, percent_of_request, 10..800_u64, known_from, 1..8_u64, cores, 0..9999_u64)
        .prop_map(|(request, percent, speed, known_from, seconds_to_leave, cores, age)| Job {
            terms: Terms {
                requested: request * MIB,
                allowance: request * MIB * 11 / 10,
                limit: None,
                starts: None,
                cores,
                run_time: Duration::from_secs(age),
            },
            wants: request * percent / 100 * MIB,
            speed,
            known_from,
            seconds_to_leave,
            used: 0,
            paused_since: None,
            gone_at: None,
        })
}

fn any_node() -> impl Strategy<Value = Node> {
    let outside_speed = prop_oneof![5 => Just(0), 1 => 1..600_u64];
    (4000..24_000_u64, 200..1000_u64, outside_speed, prop::collection::vec(any_job(), 1..16))
        .prop_map(|(size, reserve, outside_speed, jobs)| Node {
            size: size * MIB,
            reserve: Reserve(reserve * MIB),
            outside_speed,
            outside: 0,
            jobs,
        })
}

impl Job {
    fn is_over(&self) -> bool {
        self.used > self.terms.allowance
    }
}

impl Node {
    fn headroom(&self) -> u64 {
        self.size - self.outside - self.jobs.iter().map(|job| job.used).sum::<u64>()
    }

    /// One second of growth against the budgets of the last renewal, as the probes would judge it.
    fn grow(&mut self, now: u64) {
        let (reserve, at_renewal) = (self.reserve, self.headroom());
        let node_lines = Budget::for_node(at_renewal, reserve).lines_from(0);
        self.outside += (self.outside_speed * MIB).min(at_renewal);
        let mut headroom = self.headroom();
        for job in
            self.jobs.iter_mut().filter(|job| job.paused_since.is_none() && job.gone_at.is_none())
        {
            let is_known = now >= job.known_from;
            let budget = Budget::for_job(Resource::Memory, job.used, &job.terms);
            let own_lines =
                (if is_known { budget } else { Budget::SPENT }).lines_from(job.used as i64);
            let goal = job.wants.min(job.used + job.speed * MIB);
            while job.used < goal && headroom > 0 {
                let step = (2 * MIB).min(goal - job.used).min(headroom);
                (job.used, headroom) = (job.used + step, headroom - step);
                if must_brake(
                    node_lines.zone((at_renewal - headroom) as i64),
                    own_lines.zone(job.used as i64),
                ) {
                    assert!(headroom < reserve.0, "P3: a job was stopped on a node with room");
                    assert!(
                        job.is_over() || !is_known || headroom < reserve.floor(),
                        "P2: an honest job was signalled"
                    );
                    job.paused_since = Some(now);
                    break;
                }
            }
        }
    }

    fn supply(&self, now: u64) -> Supply {
        let usage = |(key, job): (usize, &Job)| Usage {
            job: JobKey(key as u64),
            amount: job.used,
            is_fresh: true,
            rate: 0.0,
            ceiling: Some(job.used),
            is_awaited: now < job.known_from,
            growth: job.used,
            terms: Some(job.terms).filter(|_| now >= job.known_from),
            pause: job.paused_since.map(|since| Pause {
                lasted: Duration::from_secs(now - since),
                ask: Ask::default(),
            }),
        };
        Supply {
            resource: Resource::Memory,
            headroom: self.headroom(),
            reserve: self.reserve,
            outside_rate: 0.0,
            is_settled: true,
            is_thrashing: false,
            may_evict: true,
            arriving: self
                .jobs
                .iter()
                .filter(|job| job.gone_at.is_some())
                .map(|job| job.used)
                .sum(),
            outside_growth: self.outside,
            users: self
                .jobs
                .iter()
                .enumerate()
                .filter(|(_, job)| job.gone_at.is_none())
                .map(usage)
                .collect(),
        }
    }

    fn check(&self, supply: &Supply, decision: &Decision, was_ever_short: bool) {
        let victims: Vec<_> =
            decision.verdicts.iter().map(|it| &self.jobs[it.job.0 as usize]).collect();
        let Some(last) = decision.verdicts.last() else { return };
        assert!(
            was_ever_short && supply.headroom < self.reserve.recovered(),
            "P3: a verdict on a node with room"
        );
        let lacking = self.reserve.recovered().saturating_sub(supply.headroom + supply.arriving);
        let mut staying: Vec<_> = self.jobs.iter().filter(|job| job.gone_at.is_none()).collect();
        let fewer = victims.len() - 1;
        let one_fewer_frees: u64 = if last.action == Action::Hold {
            assert!(victims.iter().all(|job| job.is_over()), "P2: an honest job was held");
            victims[..fewer].iter().map(|job| job.used).sum()
        } else {
            assert!(
                self.reserve.floor_is_reached(supply.headroom),
                "P2: an eviction above the floor"
            );
            let is_offender =
                |user: &Usage| user.terms.is_some_and(|it| user.amount > it.allowance);
            assert!(
                !supply.users.iter().any(is_offender),
                "P2: an honest job went in an offender's place"
            );
            assert!(
                victims.iter().map(|job| job.used).sum::<u64>() >= lacking,
                "an eviction in vain"
            );
            staying.sort_by_key(|job| std::cmp::Reverse(job.used));
            staying[..fewer].iter().map(|job| job.used).sum()
        };
        assert!(one_fewer_frees < lacking, "more jobs went than the shortage needed");
    }

    /// Returns the verdicts.
    fn live(mut self) -> Vec<Verdict> {
        let mut policy = Policy::new(super::stories::RULES);
        let (mut verdicts, mut was_ever_short) = (Vec::new(), false);
        for now in 0..SECONDS {
            self.jobs
                .iter_mut()
                .filter(|job| job.gone_at == Some(now))
                .for_each(|job| job.used = 0);
            self.grow(now);
            let snapshot =
                Snapshot { time: Duration::from_secs(now), supplies: vec![self.supply(now)] };
            let (decision, supply) = (policy.decide(&snapshot).remove(0), &snapshot.supplies[0]);
            was_ever_short |= supply.headroom <= self.reserve.0 * 9 / 8;
            self.check(supply, &decision, was_ever_short);
            assert!(self.outside > 0 || supply.headroom > 0, "P1: the jobs took everything");
            for (key, job) in self.jobs.iter_mut().enumerate() {
                let key = JobKey(key as u64);
                job.paused_since = job.paused_since.filter(|_| decision.keep_paused.contains(&key));
                if decision.verdicts.iter().any(|verdict| verdict.job == key) {
                    job.gone_at = Some(now + job.seconds_to_leave);
                }
            }
            verdicts.extend(decision.verdicts);
        }
        verdicts
    }
}

#[test]
fn the_promises_hold_on_thousands_of_random_nodes() {
    let [holds, evictions, calm_nodes] = [0; 3].map(AtomicUsize::new);
    let live = |node: Node| {
        let verdicts = node.live();
        let count = |action| verdicts.iter().filter(|verdict| verdict.action == action).count();
        holds.fetch_add(count(Action::Hold), Relaxed);
        evictions.fetch_add(count(Action::Evict), Relaxed);
        calm_nodes.fetch_add(verdicts.is_empty().into(), Relaxed);
        Ok(())
    };
    TestRunner::new(crate::seeded(NODES)).run(&any_node(), live).unwrap();
    // A policy that never acts would keep every promise above.
    let seen = [holds, evictions, calm_nodes].map(AtomicUsize::into_inner);
    assert!(seen.iter().all(|&count| count > 200), "holds, evictions, calm nodes: {seen:?}");
}
