//! Finds jobs: their cgroups by looking, and their requests by asking the scheduler.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::mpsc::Sender;
use tracing::{info, warn};
use watchdog_ebpf::NodeLines;

use super::Finished;
use super::node::Node;
use super::partition::Partitions;
use crate::config::Mode;
use crate::enforce;
use crate::measure::cgroup::{Base, Cgroup};
use crate::model::CgroupId;
use crate::probes::Counters;
use crate::report::server;
use crate::scheduler::{Scheduler, Survey};

/// The probes announce new cgroups; this only covers a lost event.
const SCAN_EVERY: Duration = Duration::from_secs(5);
const SURVEY_EVERY: Duration = Duration::from_secs(30);
const RETRY_EVERY: Duration = Duration::from_secs(3);

pub struct Discovery {
    pub scheduler: Box<dyn Scheduler>,
    pub base: Base,
    bases: Vec<Cgroup>,
    scanned: Option<Instant>,
    /// When the last survey ended.
    surveyed: Option<Instant>,
    is_surveying: bool,
    has_news: bool,
    /// Why the last survey failed.
    pub problem: Option<String>,
}

impl Discovery {
    pub fn new(scheduler: Box<dyn Scheduler>, counters: &mut Counters) -> Result<Self> {
        let base = scheduler.base();
        // The probes watch for new jobs before the first look, so that none falls in between.
        counters.draw_node(NodeLines::IDLE, &base, false)?;
        Ok(Self {
            bases: base.find(),
            base,
            scheduler,
            scanned: None,
            surveyed: None,
            is_surveying: false,
            has_news: false,
            problem: Some("the daemon is starting".into()),
        })
    }

    pub fn expect_changes(&mut self) {
        self.scanned = None;
    }

    fn job_cgroups(&self) -> BTreeMap<CgroupId, Cgroup> {
        let children = self.bases.iter().flat_map(|base| base.children().unwrap_or_default());
        children.filter(|it| self.scheduler.is_job(it)).map(|it| (it.id, it)).collect()
    }

    pub fn scan(&mut self, node: &mut Node, counters: &mut Counters, now: Instant) {
        if self.scanned.is_some_and(|then| now - then < SCAN_EVERY) {
            return;
        }
        self.scanned = Some(now);
        let enrolled = counters.enrolled();
        self.bases = self.bases.iter().flat_map(|base| Cgroup::at(&base.path)).collect();
        let mut found = self.job_cgroups();
        if enrolled.iter().any(|id| !found.contains_key(id)) {
            self.bases = self.base.find();
            found = self.job_cgroups();
        }
        if node.config.mode == Mode::Enforce && !node.config.memory.job_swap {
            self.bases.iter().for_each(enforce::forbid_swap);
        }
        for id in found.keys() {
            if counters.job(*id).is_none()
                && let Err(error) = counters.enrol(*id)
            {
                warn!("cannot enrol cgroup {}: {error:#}", id.0);
            }
        }
        let strays: Vec<_> = enrolled.into_iter().filter(|id| !found.contains_key(id)).collect();
        let known = node.roster.jobs.len();
        let gone = node.roster.take_cgroups(found, now);
        self.has_news |= node.roster.jobs.len() > known;
        strays.into_iter().chain(gone).for_each(|id| counters.dismiss(id));
    }

    /// Starts a survey if one is due, and otherwise returns when one will be.
    pub fn survey(
        &mut self,
        node: &mut Node,
        any_pause: bool,
        results: &Sender<Finished>,
        now: Instant,
    ) -> Option<Instant> {
        self.has_news |= node.partitions.listing_changed();
        if self.is_surveying {
            return None;
        }
        let jobs = &node.roster.jobs;
        let is_eager = any_pause
            || jobs.values().any(|job| job.awaits_request(now) || job.pending_order().is_some());
        let rest = match () {
            () if self.problem.is_some() || !node.partitions.problems.is_empty() => RETRY_EVERY,
            () if self.has_news => self.scheduler.rest(),
            () if is_eager => Duration::from_secs(1),
            () => SURVEY_EVERY,
        };
        if let Some(due) = self.surveyed.map(|then| then + rest).filter(|due| *due > now) {
            return Some(due);
        }
        (self.is_surveying, self.has_news) = (true, false);
        let (survey, results) = (self.scheduler.survey(node.roster.cgroups()), results.clone());
        tokio::spawn(async move {
            results.send(Finished::Survey { began: now, survey: survey.await }).await
        });
        None
    }

    pub fn take_survey(
        &mut self,
        survey: Result<Survey>,
        began: Instant,
        node: &mut Node,
        counters: &mut Counters,
    ) {
        let now = Instant::now();
        (self.is_surveying, self.surveyed) = (false, Some(now));
        let census = survey.and_then(|Survey { site, census }| {
            if site.base != self.base {
                counters.draw_node(NodeLines::IDLE, &site.base, false)?;
                (self.bases, self.base) = (site.base.find(), site.base);
            }
            node.set_partitions(Partitions::find(&site.execute, &node.config.disk));
            census
        });
        // A claim must not be given to a cgroup that has gone since the question.
        self.expect_changes();
        self.scan(node, counters, now);
        let problem = census.as_ref().err().map(|error| format!("{error:#}"));
        match (&problem, &self.problem) {
            (Some(new), old) if old.as_ref() != Some(new) => warn!("waiting: {new}"),
            (None, Some(_)) => info!("found the scheduler"),
            _ => {}
        }
        self.problem = problem;
        if let Ok(census) = census {
            census.service_user.into_iter().for_each(server::admit);
            node.partitions.take_cores(&census.cores);
            node.roster.take_claims(census.claims, began, &node.partitions);
        }
    }
}
