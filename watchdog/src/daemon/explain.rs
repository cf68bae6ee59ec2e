//! Gathers what `explain` shows of one job.

use std::time::Instant;

use super::job::Job;
use super::{Daemon, remedy, snapshot};
use crate::model::{JobKey, LargestFew, Supply, Verdict};
use crate::policy::grounds::{self, Ranked};
use crate::report::explanation::{
    Explanation, Fix, Histories, Item, Judgement, Point, Rival, is_meant,
};

const MOST_RIVALS: usize = 8;
const MOST_RUNNING_JOBS: usize = 32;

/// A verdict, with those passed beside it.
pub struct Trial<'a> {
    pub verdict: Verdict,
    pub all: &'a [Verdict],
    pub reason: String,
}

impl Daemon {
    /// One with a verdict has its saved explanation instead.
    pub(super) fn explain_running(&self, typed: &str) -> Vec<Explanation> {
        let now = Instant::now();
        let mut snapshot = self.take_snapshot(now);
        snapshot::keep_those_in_play(&mut snapshot, &self.node);
        let is_it = |(_, job): &(&JobKey, &Job)| {
            job.exit.is_none()
                && !job.is_reported
                && is_meant(typed, &job.name(), job.slot().as_ref())
        };
        let explain = |(&key, job): (&JobKey, &Job)| {
            let share = |supply: &&Supply| {
                let usage = supply.users.iter().find(|user| user.job == key);
                let share =
                    usage.and_then(|it| Some(it.amount as f64 / it.terms?.allowance as f64));
                share.map(|share| (share * 1000.0) as u64)
            };
            // Among equals the last wins, which is to be memory.
            let supply = snapshot.supplies.iter().rev().max_by_key(share)?;
            self.explain(key, supply, None, &job.largest_processes(), now)
        };
        self.node
            .roster
            .jobs
            .iter()
            .filter(is_it)
            .take(MOST_RUNNING_JOBS)
            .filter_map(explain)
            .collect()
    }

    pub(super) fn explain(
        &self,
        key: JobKey,
        supply: &Supply,
        trial: Option<Trial>,
        processes: &LargestFew,
        now: Instant,
    ) -> Option<Explanation> {
        let (node, enforced) = (&self.node, self.node.enforces());
        let job = node.roster.jobs.get(&key)?;
        let verdict = trial.as_ref().map(|trial| trial.verdict);
        let ranking = grounds::ranking(supply, trial.as_ref().map_or(&[], |trial| trial.all));
        let listed =
            ranking.iter().zip(0..).filter(|(it, at)| *at < MOST_RIVALS || it.usage.job == key);
        let rivals: Vec<_> = listed.filter_map(|(ranked, _)| self.rival(ranked)).collect();
        let fix = supply.users.iter().find(|user| user.job == key).and_then(|usage| {
            let rate = job.trend(supply.resource).and_then(|trend| trend.rate(now));
            let is_growing = rate.is_some() && usage.ask().at_least == 0;
            remedy::suggest(node, job, (supply.resource, usage), verdict, is_growing)
        });
        let [memory, disk, inodes] = job.histories.each_ref().map(|history| {
            history
                .points(now)
                .map(|(seconds_before, used)| Point { seconds_before, used })
                .collect()
        });
        let files = job.disk.as_ref().and_then(|disk| disk.found());
        let resources = node.resources().into_iter();
        Some(Explanation {
            time: humantime::format_rfc3339_millis(node.clock).to_string(),
            status: self.job_status(job),
            resources: resources.map(|resource| self.resource_status(resource)).collect(),
            resource: supply.resource.name().into(),
            history: Histories { memory, disk, inodes },
            why: grounds::why(supply, &ranking, key, verdict.map(|verdict| verdict.cause)),
            verdict: trial.map(
                |Trial { verdict: Verdict { action, cause, .. }, reason, .. }| Judgement {
                    action,
                    cause,
                    enforced,
                    reason,
                },
            ),
            jobs_not_listed: ranking.len() - rivals.len(),
            ranking: rivals,
            largest_files: files.map(|found| Item::list(&found.largest)).unwrap_or_default(),
            largest_processes: Item::list(processes),
            fix: fix.unwrap_or_else(|| Fix { advice: "Nothing.".into(), ..Fix::default() }),
        })
    }

    fn rival(&self, &Ranked { usage, standing, excess_per_core }: &Ranked) -> Option<Rival> {
        let job = self.node.roster.jobs.get(&usage.job)?;
        Some(Rival {
            job: job.name(),
            owner: job.owner(),
            standing,
            used: usage.amount,
            asked: usage.ask().at_least,
            allowance: usage.terms.map(|terms| terms.allowance).filter(|&it| it < u64::MAX),
            excess_per_core,
            cores: usage.terms.map(|terms| terms.cores),
            run_seconds: usage.terms.map(|terms| terms.run_time.as_secs()),
        })
    }
}
