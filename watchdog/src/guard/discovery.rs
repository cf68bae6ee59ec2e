//! Finds jobs: their cgroups by looking, and their requests by asking the scheduler.

use std::collections::BTreeSet;
use std::time::Instant;

use watchdog_ebpf::NodeLines;

use super::effect::{Effect, Read};
use super::evidence::Partitions;
use super::jobs::Job;
use super::node::Node;
use super::tuning::LIST_EVERY;
use crate::model::{
    ActivityReading, Base, Capability, Census, CgroupListing, Resource, SchedulerProfile, Survey,
};

pub struct Discovery {
    pub profile: SchedulerProfile,
    pub base: Base,
    /// `None` if the cgroups may have changed since they were last listed.
    listed: Option<Instant>,
    /// How many events the probes had dropped by then.
    dropped_events: u64,
    /// When the last survey ended.
    pub surveyed: Option<Instant>,
    pub is_surveying: bool,
    /// A job has come or gone since the last survey began.
    pub has_news: bool,
    /// Since when surveys have succeeded, or why the last one failed.
    answering: Result<Instant, String>,
    listens: bool,
    has_echo: bool,
    /// Those of the last census.
    pub gaps: Vec<String>,
    /// With the time at which its survey began. It waits for a new listing of the cgroups.
    census: Option<(Instant, Census)>,
}

impl Discovery {
    pub fn new(profile: SchedulerProfile, base: Base) -> Self {
        Self {
            profile,
            base,
            listed: None,
            dropped_events: 0,
            surveyed: None,
            is_surveying: false,
            has_news: false,
            answering: Err("the daemon is starting".into()),
            listens: false,
            has_echo: false,
            gaps: Vec::new(),
            census: None,
        }
    }

    pub fn is_partly_answered(&self) -> bool {
        (self.listens && !self.has_echo) || !self.gaps.is_empty()
    }

    pub fn problem(&self) -> Option<&str> {
        self.answering.as_ref().err().map(String::as_str)
    }

    pub fn answering_since(&self) -> Option<Instant> {
        self.answering.as_ref().ok().copied()
    }

    /// Why a verdict would not be carried out just now.
    pub fn obstacle(&self) -> Option<&'static str> {
        if !self.listens {
            Some(self.profile.if_nothing_listens)
        } else if !self.has_echo {
            Some(self.profile.if_no_echo)
        } else {
            None
        }
    }

    pub fn expect_changes(&mut self) {
        self.listed = None;
    }

    pub fn listing_is_due(&self, node: &Node, now: Instant) -> bool {
        let Some(listed) = self.listed else { return true };
        let is_unfollowed = |job: &Job| !job.cgroups.are_all_counted();
        node.counts.dropped_events != self.dropped_events
            || node.lacks(Capability::JobCgroups)
            || (now - listed >= LIST_EVERY && node.roster.jobs.values().any(is_unfollowed))
    }

    pub fn take_listing(
        &mut self,
        node: &mut Node,
        listing: Option<CgroupListing>,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        let Some(CgroupListing { found, enrolled }) = listing else {
            self.listed = None;
            return;
        };
        (self.listed, self.dropped_events) = (Some(now), node.counts.dropped_events);
        // Until the first survey, it is not known whether a job depends on swap.
        let is_allowed = !node.enforces() || node.jobs_may_swap();
        if is_allowed || node.caps.for_new_jobs.is_some() {
            effects.push(Effect::SetSwap { is_allowed });
        }

        // To the probes, an exempt job is no job.
        let exempt = node.roster.jobs.values().filter(|job| job.is_exempt);
        let exempt: BTreeSet<_> = exempt.flat_map(|job| job.cgroups.ids()).collect();
        let missing = found.keys().filter(|id| !exempt.contains(id) && !enrolled.contains(id));
        effects.extend(missing.copied().map(Effect::Enrol));
        let strays: Vec<_> = enrolled.into_iter().filter(|id| !found.contains_key(id)).collect();

        let known = node.roster.jobs.len();
        let gone = node.roster.take_cgroups(found, now);
        self.has_news |= node.roster.jobs.len() > known;
        effects.extend(strays.into_iter().chain(gone).chain(exempt).map(Effect::Dismiss));
    }

    pub fn take_activity(&mut self, node: &mut Node, activity: &ActivityReading) {
        self.listens = activity.scheduler_listens;
        self.has_news |= node.partitions.take_modification_times(&activity.execute_modified);
    }

    pub fn start_survey(&mut self, node: &Node) -> Effect {
        (self.is_surveying, self.has_news) = (true, false);
        Effect::Survey(node.roster.jobs.values().flat_map(|job| job.cgroups.list()).collect())
    }

    pub fn take_survey(
        &mut self,
        node: &mut Node,
        began: Instant,
        outcome: Result<Survey, String>,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        (self.is_surveying, self.surveyed) = (false, Some(now));
        let census = outcome.and_then(|survey| self.take_site(node, survey, effects));
        let problem = census.as_ref().err();
        if problem != self.answering.as_ref().err() {
            effects.push(Effect::LogScheduler(problem.cloned().map_or(Ok(()), Err)));
        }
        self.answering = match problem {
            Some(problem) => Err(problem.clone()),
            None => Ok(self.answering_since().unwrap_or(now)),
        };
        self.has_echo = census.as_ref().is_ok_and(|census| census.has_echo);
        self.gaps = census.as_ref().map(|census| census.gaps.clone()).unwrap_or_default();
        // A claim must not be given to a cgroup that has gone since the question.
        self.census = census.ok().map(|census| (began, census));
        effects.push(Effect::Read(Read::Cgroups(self.base.clone())));
    }

    /// The scheduler's settings can be known even while it does not answer.
    fn take_site(
        &mut self,
        node: &mut Node,
        Survey { site, execute, census }: Survey,
        effects: &mut Vec<Effect>,
    ) -> Result<Census, String> {
        if site.base != self.base {
            // The probes watch for new jobs before the first look, so that none falls in between.
            let (lines, base) = (Box::new(NodeLines::IDLE), site.base.clone());
            effects.push(Effect::DrawNodeLines { lines, base, may_brake: false });
            self.base = site.base;
        }
        node.set_partitions(Partitions::of(execute, &node.config.disk));
        node.caps.for_new_jobs = Some(site.limits);
        let census = census.map_err(|error| format!("{error:#}"))?;
        node.caps.take_census(&census, &node.config, node.capacity(Resource::Memory), node.clock);
        Ok(census)
    }

    /// Returns when the census began, if there was one.
    pub fn apply_census(&mut self, node: &mut Node, now: Instant) -> Option<Instant> {
        let (began, census) = self.census.take()?;
        let is_whole = census.gaps.is_empty();
        node.partitions.take_cores(&census.slots, is_whole);
        if is_whole {
            node.roster.end_those_without(&census.claims, now);
            node.grants = census.grants;
            node.grants.iter_mut().for_each(|it| it.slots.sort_by_key(|grant| grant.seniority));
        }
        node.roster.take_claims(census.claims, began, now);
        Some(began)
    }
}
