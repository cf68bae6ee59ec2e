//! Words the journal's entries, and keeps a lasting condition to one entry.

use std::collections::{BTreeMap, BTreeSet};

use super::job::Job;
use super::node::Node;
use crate::enforce::Paused;
use crate::measure::cgroup::CgroupFiles;
use crate::measure::job_memory;
use crate::model::{
    Alarm, Decision, Entry, EntryKind, Leak, Reason, Resource, Supply, Text, Verdict,
};
use crate::report::journal::Journal;
use crate::report::tally::Tally;

pub struct Announcer {
    journal: Journal,
    pub tally: Tally,
    /// The resources that are short, with the alarms already raised in that shortage.
    short: BTreeMap<Resource, Vec<Alarm>>,
}

impl Announcer {
    pub fn new(journal: Journal, tally: Tally) -> Self {
        Self { journal, tally, short: BTreeMap::new() }
    }

    pub fn is_short(&self, resource: Resource) -> bool {
        self.short.contains_key(&resource)
    }

    pub fn decision(&mut self, node: &Node, supply: &Supply, decision: &Decision) {
        let resource = supply.resource;
        let waiting = decision.waiting.iter().filter(|waiting| waiting.is_new);
        for job in waiting.filter_map(|waiting| node.roster.jobs.get(&waiting.job)) {
            let most = node.config.max_verdicts_per_minute.0;
            let message = format!("its verdict has to wait, as max_verdicts_per_minute is {most}");
            self.journal.record(Entry {
                kind: EntryKind::Alarm,
                message,
                ..about_job(node, job, resource)
            });
        }
        decision.outlook.new_leak.into_iter().for_each(|leak| self.warning(node, resource, leak));
        let record = |kind, message: String| {
            let message = format!("{} {message}", place(node, resource));
            self.journal.record(Entry { kind, message, ..about_resource(node, resource) });
        };
        let (left, reserve) =
            (|| resource.show(supply.headroom), || resource.show(supply.reserve.0));
        let is_short = decision.is_short || !decision.alarms.is_empty();
        if !is_short {
            if self.short.remove(&resource).is_some() {
                record(EntryKind::Recovery, format!("is no longer short: {} left", left()));
            }
            return;
        }
        let raised = self.short.entry(resource).or_insert_with(|| {
            record(
                EntryKind::Shortage,
                format!("is short: {} left, reserve {}", left(), reserve()),
            );
            Vec::new()
        });
        for alarm in &decision.alarms {
            if !raised.contains(alarm) {
                raised.push(*alarm);
                record(EntryKind::Alarm, explain(*alarm, node, supply));
            }
        }
    }

    fn warning(&self, node: &Node, resource: Resource, leak: Leak) {
        let (subject, entry) = match leak.job.and_then(|job| node.roster.jobs.get(&job)) {
            Some(job) => ("it is over its request and", about_job(node, job, resource)),
            None => ("use outside the jobs", about_resource(node, resource)),
        };
        let seconds = leak.time_left.as_secs();
        self.journal.record(Entry {
            kind: EntryKind::Warning,
            message: format!(
                "{subject} grows steadily by {}/s: {} will be short in about {seconds} s",
                resource.show(leak.per_second),
                place(node, resource)
            ),
            seconds_to_reserve: Some(seconds),
            growth_per_second: Some(leak.per_second),
            ..entry
        });
    }

    pub fn notice(&self, message: String) {
        self.journal.record(Entry { kind: EntryKind::Notice, message, ..Entry::default() });
    }

    pub fn alarm(&self, message: String) {
        self.journal.alarm(message);
    }

    pub fn job_notice(&self, job: &Job, message: String) {
        self.journal.record(Entry {
            kind: EntryKind::Notice,
            message,
            ..naming(job, Entry::default())
        });
    }

    pub fn job_alarm(&self, job: &Job, message: String) {
        self.journal.record(Entry {
            kind: EntryKind::Alarm,
            message,
            ..naming(job, Entry::default())
        });
    }

    pub fn pause(&self, node: &Node, job: &Job, paused: &Paused) {
        let Some(&resource) = paused.resources.first() else { return };
        let asked = paused.on(resource).map(|pause| pause.ask.at_most).filter(|&it| it > 0);
        let call = asked.map(|it| format!(", before a call for {}", resource.show(it)));
        let message = format!("paused for {}{}", place(node, resource), call.unwrap_or_default());
        self.journal.record(Entry {
            kind: EntryKind::Pause,
            message,
            asked,
            ..about_job(node, job, resource)
        });
    }

    pub fn resume(&self, node: &Node, job: &Job, paused: &Paused) {
        let resource = paused.resources.first().copied().unwrap_or(Resource::Memory);
        let seconds = paused.since.elapsed().as_secs_f64();
        self.journal.record(Entry {
            kind: EntryKind::Resume,
            message: format!("resumed after {seconds:.3} s"),
            paused_seconds: Some(seconds),
            ..about_job(node, job, resource)
        });
    }

    pub fn verdict(
        &mut self,
        node: &Node,
        job: &Job,
        verdict: Verdict,
        reason: &Reason,
        enforced: bool,
    ) {
        self.journal.record(Entry {
            kind: EntryKind::Verdict,
            message: reason.to_string(),
            asked: Some(reason.asked),
            action: Some(verdict.action),
            cause: Some(verdict.cause),
            enforced: Some(enforced),
            ..about_job(node, job, reason.resource)
        });
        self.journal.last().and_then(|entry| self.tally.take(&entry));
    }
}

fn place(node: &Node, resource: Resource) -> String {
    match node.partition(resource) {
        Some(partition) => {
            format!("{} on {}", resource.name(), partition.filesystem.path.display())
        }
        None => resource.name().into(),
    }
}

fn about_resource(node: &Node, resource: Resource) -> Entry {
    let (level, reserve) = node.level(resource);
    let resource = Some(resource.name().into());
    Entry { resource, headroom: Some(level.free), reserve: Some(reserve.0), ..Entry::default() }
}

fn naming(job: &Job, entry: Entry) -> Entry {
    Entry { job: Some(job.name()), slot: job.slot(), owner: job.owner(), ..entry }
}

fn about_job(node: &Node, job: &Job, resource: Resource) -> Entry {
    let terms = node.terms(job, resource);
    Entry {
        used: job.amount(resource),
        requested: terms.map(|terms| terms.requested),
        allowance: terms.map(|terms| terms.allowance),
        ..naming(job, about_resource(node, resource))
    }
}

fn explain(alarm: Alarm, node: &Node, supply: &Supply) -> String {
    match alarm {
        Alarm::OutsideGrowth => format!(
            "is short because use outside the jobs grew by {}{}{}; no job is preempted for it",
            supply.resource.show(supply.outside_growth),
            culprit(node, supply.resource).unwrap_or_default(),
            largest_exempt(node, supply.resource).unwrap_or_default()
        ),
        Alarm::BeyondTheJobs => "is at its floor, and the jobs hold too little to end that".into(),
        Alarm::PauseExpired => {
            "kept a job paused for max_pause with no verdict; that job now runs on".into()
        }
    }
}

fn largest_exempt(node: &Node, resource: Resource) -> Option<String> {
    let exempt = node.roster.jobs.values().filter(|job| job.is_exempt);
    let uses = exempt.filter_map(|job| Some((job.amount(resource)?, job)));
    let (amount, job) = uses.max_by_key(|(amount, _)| *amount)?;
    Some(format!(" (exempt job {} uses {})", job.name(), resource.show(amount)))
}

fn culprit(node: &Node, resource: Resource) -> Option<String> {
    if let Some(partition) = node.partition(resource) {
        let name = partition.counts.outside_writer.split(|&byte| byte == 0).next()?;
        return (!name.is_empty()).then(|| format!(" (last written by {})", Text::new(name)));
    }
    let jobs = node.roster.jobs.values().filter(|job| !job.is_exempt);
    let in_jobs: BTreeSet<_> =
        jobs.flat_map(|job| &job.cgroup).flat_map(|it| it.processes()).collect();
    let pids = procfs::process::all_processes().ok()?.flatten().map(|process| process.pid);
    let largest = job_memory::largest_processes(pids.filter(|pid| !in_jobs.contains(pid)));
    let largest = largest.first()?;
    Some(format!(" (largest process there: {}, {})", largest.name, largest.size))
}
