//! Words the journal's entries, and keeps a lasting condition to one entry.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::effect::Effect;
use super::jobs::{Job, Paused};
use super::node::Node;
use crate::model::{
    Alarm, Decision, Ending, Entry, EntryKind, Leak, Payload, Reason, Resource, Supply, Text,
    Verdict,
};

/// The alarms that have been raised in each resource's present trouble.
#[derive(Default)]
pub struct RaisedAlarms(BTreeMap<Resource, Vec<Alarm>>);

impl RaisedAlarms {
    /// Says what is new in a decision, apart from its verdicts. `node` still has the one before.
    pub fn announce(
        &mut self,
        node: &Node,
        supply: &Supply,
        decision: &Decision,
        effects: &mut Vec<Effect>,
    ) {
        let resource = supply.resource;
        if let Some(leak) = decision.outlook.new_leak {
            effects.push(warning(node, resource, leak).into());
        }

        let was_short = node.decisions.get(&resource).is_some_and(|before| before.is_short);
        if decision.is_short != was_short {
            let (left, reserve) = (resource.show(supply.headroom), resource.show(supply.reserve.0));
            if decision.is_short {
                let message = format!("is short: {left} left, reserve {reserve}");
                effects.push(resource_entry(node, resource, EntryKind::Shortage, &message).into());
            } else {
                let message = format!("is no longer short: {left} left");
                effects.push(resource_entry(node, resource, EntryKind::Recovery, &message).into());
            }
        }
        if !decision.is_short && decision.alarms.is_empty() {
            self.0.remove(&resource);
        }
        for alarm in &decision.alarms {
            let raised = self.0.entry(resource).or_default();
            if !raised.contains(alarm) {
                raised.push(*alarm);
                effects.extend(raise(*alarm, node, supply));
            }
        }
    }
}

/// `predicate` follows the resource's name.
fn resource_entry(node: &Node, resource: Resource, kind: EntryKind, predicate: &str) -> Entry {
    let message = format!("{} {predicate}", place(node, resource));
    Entry { kind, message, ..about_resource(node, resource) }
}

fn warning(node: &Node, resource: Resource, leak: Leak) -> Entry {
    let (subject, entry) = match leak.job.and_then(|job| node.roster.jobs.get(&job)) {
        Some(job) => ("it is over its request and", about_job(node, job, resource)),
        None => ("use outside the jobs", about_resource(node, resource)),
    };
    let seconds = leak.time_left.as_secs();
    Entry {
        kind: EntryKind::Warning,
        message: format!(
            "{subject} grows steadily by {}/s: {} will be short in about {seconds} s",
            resource.show(leak.per_second),
            place(node, resource)
        ),
        seconds_to_reserve: Some(seconds),
        growth_per_second: Some(leak.per_second),
        ..entry
    }
}

pub fn job_notice(job: &Job, message: String) -> Entry {
    naming(job, Entry::notice(message))
}

pub fn job_alarm(job: &Job, message: String) -> Entry {
    naming(job, Entry::alarm(message))
}

pub fn pause(node: &Node, job: &Job) -> Option<Entry> {
    let paused = job.paused.as_ref()?;
    let resource = *paused.resources.first()?;
    let asked = Some(paused.ask(resource).at_most).filter(|&asked| asked > 0);
    let call = asked.map(|asked| format!(", before a call for {}", resource.show(asked)));
    let message = format!("paused for {}{}", place(node, resource), call.unwrap_or_default());
    Some(Entry { kind: EntryKind::Pause, message, asked, ..about_job(node, job, resource) })
}

pub fn oom_kill(node: &Node, job: &Job) -> Entry {
    let left = Resource::Memory.show(node.level(Resource::Memory).0.free);
    let message = format!(
        "the kernel's OOM killer has ended a process of it, though the node had {left} left at \
         the last look. A limit on its cgroup, or a NUMA node that has run out, can cause that: \
         see `dmesg`"
    );
    Entry { kind: EntryKind::Alarm, message, ..about_job(node, job, Resource::Memory) }
}

pub fn frozen_instead(job: &Job, cause: String) -> Entry {
    let message = format!("it is frozen instead of slowed, as {cause}");
    Entry { frozen_because: Some(cause), ..job_notice(job, message) }
}

pub fn resume(node: &Node, job: &Job, paused: &Paused, now: Instant) -> Entry {
    let resource = paused.resources.first().copied().unwrap_or(Resource::Memory);
    let seconds = (now - paused.since).as_secs_f64();
    Entry {
        kind: EntryKind::Resume,
        message: format!("resumed after {seconds:.3} s"),
        paused_seconds: Some(seconds),
        ..about_job(node, job, resource)
    }
}

pub fn verdict(
    node: &Node,
    job: &Job,
    verdict: Verdict,
    reason: &Reason,
    grace: Option<Duration>,
) -> Entry {
    let time = grace.map(humantime::format_duration);
    let addition = time.map(|time| format!(" It has {time} to save its work."));
    Entry {
        kind: EntryKind::Verdict,
        message: format!("{reason}{}", addition.unwrap_or_default()),
        payload: reason.culprit.as_ref().map(|culprit| culprit.name.clone()),
        grace_seconds: grace.map(|length| length.as_secs()),
        used: Some(reason.used),
        asked: Some(reason.asked),
        headroom: Some(reason.headroom),
        action: Some(verdict.action),
        cause: Some(verdict.cause()),
        enforced: Some(node.enforces()),
        ..about_job(node, job, reason.resource)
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

pub fn payload_outcome(pilot: &Job, payload: &Payload, ending: Ending) -> Entry {
    let message = format!("payload {}: {}", payload.name, ending.message);
    naming(pilot, Entry { message, payload: Some(payload.name.clone()), ..Entry::outcome(ending) })
}

fn naming(job: &Job, entry: Entry) -> Entry {
    match &job.claim {
        Some(claim) => entry.about(claim),
        None => Entry { job: Some(job.name()), ..entry },
    }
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

fn raise(alarm: Alarm, node: &Node, supply: &Supply) -> Option<Effect> {
    let predicate = match alarm {
        Alarm::VerdictIsDeferred(job) => {
            let most = node.config.max_verdicts_per_minute.0;
            let message = format!("its verdict has to wait, as max_verdicts_per_minute is {most}");
            let about = about_job(node, node.roster.jobs.get(&job)?, supply.resource);
            return Some(Entry { kind: EntryKind::Alarm, message, ..about }.into());
        }
        Alarm::OutsideGrowth if node.hides_much(supply.resource) => format!(
            "is short because the jobs have taken {} that their files do not show; one is \
             preempted for it once a trial shows that it is taking more",
            supply.resource.show(node.outside.unfound(supply.resource))
        ),
        Alarm::OutsideGrowth => format!(
            "is short because use outside the jobs grew by {}{}{}; no job is preempted for it \
             unless it is over, and it or others then wait for long",
            supply.resource.show(supply.outside_growth),
            last_writer(node, supply.resource).unwrap_or_default(),
            largest_exempt(node, supply.resource).unwrap_or_default()
        ),
        Alarm::BeyondTheJobs => "is at its floor, and the jobs hold too little to end that".into(),
        Alarm::LeftBehind => format!(
            "stays short until the {} that preempted jobs left behind is freed; no further job is \
             preempted for it",
            supply.resource.show(supply.left_behind)
        ),
        Alarm::PauseExpired => {
            "kept a job paused for max_pause with no verdict; that job now runs on".into()
        }
    };
    let entry = resource_entry(node, supply.resource, EntryKind::Alarm, &predicate);
    if (alarm, supply.resource) != (Alarm::OutsideGrowth, Resource::Memory) {
        return Some(entry.into());
    }
    let jobs = node.roster.jobs.values().filter(|job| !job.is_exempt);
    Some(Effect::JournalWithOutsider(
        entry.into(),
        jobs.flat_map(|job| job.cgroups.list()).collect(),
    ))
}

fn largest_exempt(node: &Node, resource: Resource) -> Option<String> {
    let exempt = node.roster.jobs.values().filter(|job| job.is_exempt);
    let uses = exempt.filter_map(|job| Some((job.amount(resource)?, job)));
    let (amount, job) = uses.max_by_key(|(amount, _)| *amount)?;
    Some(format!(" (exempt job {} uses {})", job.name(), resource.show(amount)))
}

fn last_writer(node: &Node, resource: Resource) -> Option<String> {
    let name = node.partition(resource)?.counts.outside_writer.split(|&byte| byte == 0).next()?;
    (!name.is_empty()).then(|| format!(" (last written by {})", Text::new(name)))
}
