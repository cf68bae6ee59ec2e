//! Finds jobs: their cgroups by looking, and their requests by asking the scheduler.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::mpsc::Sender;
use tracing::{debug, info, warn};
use watchdog_ebpf::NodeLines;

use super::Finished;
use super::job::Job;
use super::node::Node;
use super::partition::Partitions;
use crate::enforce;
use crate::measure::cgroup::CgroupFiles;
use crate::model::{Base, Cgroup, CgroupId};
use crate::probes::Counters;
use crate::report::server;
use crate::scheduler::{Scheduler, Survey};
use crate::state::unless_missing;

/// The probes announce the cgroups that they follow, so this is for the end of any other.
const SCAN_EVERY: Duration = Duration::from_secs(5);
const SURVEY_EVERY: Duration = Duration::from_secs(30);
const RETRY_EVERY: Duration = Duration::from_secs(3);

pub struct Discovery {
    pub scheduler: Box<dyn Scheduler>,
    pub base: Base,
    bases: Vec<Cgroup>,
    scanned: Option<Instant>,
    lost_events: u64,
    /// When the last survey ended.
    surveyed: Option<Instant>,
    is_surveying: bool,
    has_news: bool,
    /// Why the last survey failed.
    pub problem: Option<String>,
    pub answering_since: Option<Instant>,
    has_echo: bool,
}

impl Discovery {
    pub fn new(scheduler: Box<dyn Scheduler>, counters: &mut Counters) -> Result<Self> {
        let base = scheduler.base();
        // The probes watch for new jobs before the first look, so that none falls in between.
        counters.draw_node(NodeLines::IDLE, &base, false)?;
        Ok(Self {
            bases: crate::measure::cgroup::find_bases(&base),
            base,
            scheduler,
            scanned: None,
            lost_events: 0,
            surveyed: None,
            is_surveying: false,
            has_news: false,
            problem: Some("the daemon is starting".into()),
            answering_since: None,
            has_echo: false,
        })
    }

    pub fn expect_changes(&mut self) {
        self.scanned = None;
    }

    pub fn has_surveyed(&self) -> bool {
        self.surveyed.is_some()
    }

    /// Why a verdict would not be carried out just now.
    pub fn obstacle(&self) -> Option<&'static str> {
        match (self.scheduler.listens(), self.has_echo) {
            (false, _) => Some(
                "the startd is not running the relay: save the output of `condor-watchdog \
                 condor-config` in HTCondor's config.d, and run condor_reconfig",
            ),
            (true, false) => Some(
                "the heartbeat does not come back through the relay: if that lasts, end the \
                 process `condor-watchdog relay`, which the startd starts anew",
            ),
            (true, true) => None,
        }
    }

    /// `None` if a listing fails, which must not pass for the end of every job.
    fn job_cgroups(&self) -> Option<BTreeMap<CgroupId, Cgroup>> {
        let listings = self.bases.iter().map(|base| unless_missing(base.children()).ok());
        let children = listings.collect::<Option<Vec<_>>>()?.into_iter().flatten().flatten();
        Some(children.filter(|it| self.scheduler.is_job(it)).map(|it| (it.id, it)).collect())
    }

    pub fn scan(&mut self, node: &mut Node, counters: &mut Counters, now: Instant) {
        let is_unfollowed = |job: &Job| job.cgroup.is_some() && !job.is_counted;
        let is_due =
            |then| now - then >= SCAN_EVERY && node.roster.jobs.values().any(is_unfollowed);
        let lost_events = std::mem::replace(&mut self.lost_events, node.counts.dropped_events);
        if !self.scanned.is_none_or(is_due) && lost_events == self.lost_events {
            return;
        }
        let enrolled = counters.enrolled();
        self.bases = self.bases.iter().flat_map(|base| Cgroup::at(&base.path)).collect();
        let mut found = self.job_cgroups();
        if found.as_ref().is_some_and(|found| enrolled.iter().any(|id| !found.contains_key(id))) {
            self.bases = crate::measure::cgroup::find_bases(&self.base);
            found = self.job_cgroups();
        }
        self.scanned = found.as_ref().map(|_| now);
        let Some(found) = found else { return };
        let forbids_swap = node.enforces() && !node.config.memory.job_swap;
        self.bases.iter().for_each(if forbids_swap {
            enforce::forbid_swap
        } else {
            enforce::allow_swap
        });
        // To the probes, an exempt job is no job.
        let exempt = node.roster.jobs.values().filter(|job| job.is_exempt);
        let exempt: BTreeSet<_> = exempt.filter_map(|job| job.id()).collect();
        for id in found.keys().filter(|id| !exempt.contains(id)) {
            if !enrolled.contains(id)
                && let Err(error) = counters.enrol(*id)
            {
                debug!("cannot enrol cgroup {}: {error:#}", id.0);
            }
        }
        let strays: Vec<_> = enrolled.into_iter().filter(|id| !found.contains_key(id)).collect();
        let known = node.roster.jobs.len();
        let gone = node.roster.take_cgroups(found, now);
        self.has_news |= node.roster.jobs.len() > known;
        strays.into_iter().chain(gone).chain(exempt).for_each(|id| counters.dismiss(id));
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
        let has_questions = |job: &Job| {
            job.awaits_request(now)
                || job.may_run_outside_any_cgroup()
                || job.pending_order().is_some()
        };
        let is_eager = any_pause || jobs.values().any(has_questions);
        let rest = match () {
            () if self.problem.is_some() || !node.partitions.problems.is_empty() => RETRY_EVERY,
            () if self.has_news => self.scheduler.rest(),
            () if is_eager => Duration::from_secs(1),
            () if self.scheduler.listens() && !self.has_echo => RETRY_EVERY,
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
                (self.bases, self.base) =
                    (crate::measure::cgroup::find_bases(&site.base), site.base);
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
        self.answering_since = self.answering_since.or(Some(now)).filter(|_| problem.is_none());
        self.problem = problem;
        self.has_echo = census.as_ref().is_ok_and(|census| census.has_echo);
        if let Ok(census) = census {
            census.service_user.into_iter().for_each(server::admit);
            node.partitions.take_cores(&census.slots);
            node.roster.take_claims(census.claims, began, &node.partitions);
        }
    }
}
