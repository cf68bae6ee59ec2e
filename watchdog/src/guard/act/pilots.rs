//! Follows each pilot's payloads, ends the one that is to blame, and waits for its room.

use std::time::{Duration, Instant};

use crate::guard::effect::Effect;
use crate::guard::events;
use crate::guard::jobs::pilot::{Debt, EndedPayload, Listing};
use crate::guard::jobs::{Job, Life};
use crate::guard::node::Node;
use crate::guard::policy::payloads::{self, Part};
use crate::model::{CgroupId, Culprit, JobKey, Outcome, Payload, Resource, Usage};

/// For each step, before the policy.
pub fn follow(node: &mut Node, now: Instant, effects: &mut Vec<Effect>) {
    for job in node.roster.jobs.values_mut() {
        if !job.claim.as_ref().is_some_and(|claim| node.config.pilots.cover(claim)) {
            job.pilot = None;
            continue;
        }
        job.pilot.get_or_insert_default();
        follow_the_ended(job, node.config.pilots.deadline.0, now, effects);
    }
}

pub fn take_listing(node: &mut Node, job: JobKey, payloads: Vec<Payload>, now: Instant) {
    let Some(job) = node.roster.jobs.get_mut(&job) else { return };
    let Some(pilot) = &mut job.pilot else { return };
    let has_gone =
        |reported: &mut CgroupId| payloads.iter().all(|payload| payload.cgroup.id != *reported);
    if pilot.reported.take_if(has_gone).is_some() && job.life.is_reported() {
        job.life = Life::Running;
    }
    (pilot.payloads, pilot.listing) = (payloads, Listing::EndedAt(now));
}

fn follow_the_ended(
    job: &mut Job,
    time_to_clean_up: Duration,
    now: Instant,
    effects: &mut Vec<Effect>,
) {
    let Some(mut pilot) = job.pilot.take() else { return };
    pilot.forget_what_has_arrived(now);
    for EndedPayload { payload, died, debts, deadline, was_deadline_moved } in &mut pilot.ended {
        // The verdict may have rested on an early part of a walk, and the rest is the payload's too.
        for debt in debts.iter_mut().filter(|debt| debt.resource != Resource::Memory) {
            debt.held = debt.held.max(job.amount_of(payload, debt.resource).unwrap_or_default());
        }
        let Some(died) = *died else { continue };
        for debt in debts.iter_mut().filter(|debt| is_given_back(job, payload, debt, died)) {
            debt.given_back.get_or_insert(now);
        }
        // A pilot that waits for room cannot make any.
        if now >= *deadline && job.paused.is_some() && !*was_deadline_moved {
            (*deadline, *was_deadline_moved) = (now + time_to_clean_up, true);
        }
    }
    for overdue in pilot.ended.extract_if(.., |ended| now >= ended.deadline) {
        if overdue.died.is_none() {
            pilot.is_indivisible = true;
            let ending = Outcome::Lost.with("it has not died by the deadline");
            effects.push(events::payload_outcome(job, &overdue.payload, ending).into());
        } else if overdue.debts.iter().any(|debt| debt.given_back.is_none()) {
            let name = overdue.payload.name;
            let message = format!(
                "the pilot has not given back all that payload {name} held, and is now judged for it"
            );
            effects.push(events::job_notice(job, message).into());
        }
    }
    job.pilot = Some(pilot);
}

fn is_given_back(job: &Job, payload: &Payload, debt: &Debt, died: Instant) -> bool {
    let &Debt { resource, held, held_by_the_pilot, .. } = debt;
    if job.measured_at(resource) < Some(died) {
        return false;
    }
    match resource {
        // Its cgroup may be gone, while its files in a tmpfs stay.
        Resource::Memory => {
            job.amount(resource) <= Some(held_by_the_pilot.saturating_sub(held / 2))
        }
        _ => {
            let is_whole = job.disk.as_ref().is_none_or(|disk| disk.figure().is_complete());
            is_whole && job.amount_of(payload, resource) <= Some(held / 8)
        }
    }
}

/// What a verdict on a pilot comes to.
pub struct Blame {
    pub culprit: Culprit,
    ended: EndedPayload,
}

/// `None` if the whole job has to go.
pub fn blame(node: &Node, resource: Resource, usage: &Usage, now: Instant) -> Option<Blame> {
    let job = node.roster.jobs.get(&usage.job)?;
    let pilot = job.pilot.as_ref().filter(|pilot| !pilot.is_indivisible)?;
    let is_alive = |payload: &&Payload| {
        pilot.ended.iter().all(|ended| ended.payload.cgroup.id != payload.cgroup.id)
    };
    let alive: Vec<_> = pilot.payloads.iter().filter(is_alive).collect();
    let held_by = |payload| job.amount_of(payload, resource).unwrap_or_default();
    let asked_by = |payload: &Payload| {
        let calls = job.paused.iter().flat_map(|paused| paused.calls_by_thread(resource));
        let own = calls.filter(|(thread, _)| payload.threads.contains(thread));
        own.map(|(_, call)| call.growth.at_most).sum::<u64>().min(usage.ask().at_least)
    };
    let part = |&payload| Part {
        used: held_by(payload) + asked_by(payload),
        own_limit: payload.memory_limit.filter(|_| resource == Resource::Memory),
    };
    let parts: Vec<_> = alive.iter().map(part).collect();
    let terms =
        node.config.terms(job.claim.as_ref()?, resource, node.capacity(resource), node.clock);
    let total = usage.proven().saturating_sub(pilot.excused(resource));
    let (index, line) = payloads::to_blame(&parts, total, &terms)?;

    let (payload, Part { used, own_limit }) = (alive[index], parts[index]);
    let name = payload.name.clone();
    // It may have run away with more than one resource.
    let debt = |on: Resource| Debt {
        resource: on,
        held: job.amount_of(payload, on).unwrap_or_default(),
        asked: if on == resource { asked_by(payload) } else { 0 },
        held_by_the_pilot: job.amount(on).unwrap_or_default(),
        given_back: None,
    };
    Some(Blame {
        culprit: Culprit { name, used, line, has_own_limit: own_limit == Some(line) },
        ended: EndedPayload {
            payload: payload.clone(),
            died: None,
            debts: job.resources().into_iter().flatten().map(debt).collect(),
            deadline: now + node.config.pilots.deadline.0,
            was_deadline_moved: false,
        },
    })
}

/// In observe mode. The pilot is judged again once that payload has gone.
pub fn report(job: &mut Job, blame: &Blame) {
    job.life = Life::Reported;
    job.pilot.get_or_insert_default().reported = Some(blame.ended.payload.cgroup.id);
}

pub fn end_payload(key: JobKey, job: &mut Job, blame: Blame, effects: &mut Vec<Effect>) {
    effects.push(Effect::EndPayload { job: key, cgroup: blame.ended.payload.cgroup.clone() });
    job.pilot.get_or_insert_default().ended.push(blame.ended);
}

/// `result` says whether the payload's cgroup is empty now, or why not.
pub fn take_kill(
    job: &mut Job,
    cgroup: CgroupId,
    result: Result<(), String>,
    now: Instant,
    effects: &mut Vec<Effect>,
) {
    let Some(pilot) = &mut job.pilot else { return };
    let is_it = |ended: &EndedPayload| ended.payload.cgroup.id == cgroup;
    let Some(index) = pilot.ended.iter().position(is_it) else { return };
    let payload = pilot.ended[index].payload.clone();
    let ending = match result {
        Ok(()) => {
            pilot.ended[index].died = Some(now);
            // Its held calls have died with it.
            pilot.ended[index].debts.iter_mut().for_each(|debt| debt.asked = 0);
            pilot.payloads.retain(|payload| payload.cgroup.id != cgroup);
            Outcome::PayloadEnded.with("it was ended by an OOM kill, and the pilot runs on")
        }
        Err(error) => {
            pilot.ended.remove(index);
            pilot.is_indivisible = true;
            Outcome::Lost.with(format!("it cannot be ended, so the pilot is judged whole: {error}"))
        }
    };
    effects.push(events::payload_outcome(job, &payload, ending).into());
}
