//! When each kind of work is next worth doing. `None` if nothing calls for it.

use std::time::{Duration, Instant};

use watchdog_ebpf::Counts;

use crate::guard::budget::Budget;
use crate::guard::discovery::Discovery;
use crate::guard::evidence::{DiskAccount, MemoryAccount};
use crate::guard::jobs::pilot::Listing;
use crate::guard::jobs::{Job, Urgency};
use crate::guard::node::Node;
use crate::guard::tuning::{
    EAGER_SURVEY_EVERY, FRESH_FOR, LIST_EVERY, RETRY_SOON, RETRY_SURVEY_EVERY, ROUTINE_SCAN,
    ROUTINE_WALK, Rest, SCAN_AFTER_A_CHANGE, SCHEDULER_LEFT_IN_PEACE, STEPS_IN_A_ROUND,
    SURVEY_EVERY, TRIFLE, URGENT_SCAN, URGENT_WALK, WALK_WORTH_FINISHING,
};
use crate::model::{FilesystemKind, Resource};

fn after(Rest(least, lengths): Rest, begun: Instant, ended: Instant) -> Instant {
    ended + least.max((ended - begun) * lengths)
}

pub fn walk_of(job: &Job, budget: Budget, now: Instant) -> Option<Instant> {
    let disk = job.disk.as_ref()?;
    let at = walk(disk, job.disk_urgency, &job.counts, now)?;
    Some(match (job.disk_urgency, job.came_at()) {
        (Urgency::Later, _) => now + budget.tick(),
        // Where jobs come and go, a new one may well be gone by the next step.
        (Urgency::Routine, Some(came)) if !disk.is_suspect => {
            at.max(came + budget.round() / STEPS_IN_A_ROUND)
        }
        _ => at,
    })
}

/// It replaces any walk that is running.
pub fn walk(
    disk: &DiskAccount,
    urgency: Urgency,
    counts: &Counts,
    now: Instant,
) -> Option<Instant> {
    if let Some(running) = &disk.running {
        let is_useless = urgency == Urgency::Verdict && disk.predates_the_trouble(running);
        return is_useless.then(|| running.begun + WALK_WORTH_FINISHING);
    }
    if let Some(failures) = disk.failures {
        let rest = if urgency < Urgency::Urgent { ROUTINE_WALK } else { Rest(RETRY_SOON, 0) };
        return Some(after(rest, failures.last_begun, failures.last_ended));
    }
    let Some(origin) = &disk.origin else { return Some(now) };
    let (last, ended) = (&origin.walk, origin.arrived);
    let has_written = (last.counts.written, last.counts.files) != (counts.written, counts.files);
    let has_changed = has_written || disk.is_suspect;
    // The longer a long write has stalled, the less often it is looked for.
    let long_write = origin.long_write_seen.filter(|_| !has_written);
    let following = long_write.map(|seen| after(Rest(URGENT_WALK, 1), seen.min(last.begun), ended));
    match urgency {
        // The job may only have deleted files, which no probe sees.
        Urgency::Verdict if has_changed || disk.predates_the_trouble(last) => Some(ended),
        Urgency::Verdict => following.into_iter().chain([ended + FRESH_FOR / 2]).min(),
        Urgency::Urgent if has_changed => Some(ended + URGENT_WALK),
        _ => following.or(has_changed.then(|| after(ROUTINE_WALK, last.begun, ended))),
    }
}

/// Only a job that has freed pages lazily needs one, or one that may share some.
pub fn scan(
    memory: &MemoryAccount,
    is_sharing_in_doubt: bool,
    urgency: Urgency,
    short_since: Option<Instant>,
    now: Instant,
) -> Option<Instant> {
    let doubt = memory.doubt().or(is_sharing_in_doubt.then_some(0));
    let doubt = doubt.filter(|_| memory.lazy_pages.running.is_none())?;
    let Some(last) = memory.lazy_pages.last else { return Some(now) };
    let has_grown = doubt > last.doubt + TRIFLE.0.max(last.doubt / 16);
    let rest = match urgency {
        _ if has_grown || Some(last.begun) < short_since => SCAN_AFTER_A_CHANGE,
        Urgency::Verdict | Urgency::Urgent => URGENT_SCAN,
        Urgency::Routine | Urgency::Later => ROUTINE_SCAN,
    };
    Some(after(rest, last.begun, last.ended))
}

pub fn survey(node: &Node, discovery: &Discovery, now: Instant) -> Option<Instant> {
    let raises_questions = |job: &Job| {
        let waits_since = match job.life.pending_verdict() {
            Some(verdict) => Some(verdict.passed),
            None => job.paused.as_ref().map(|paused| paused.since),
        };
        waits_since
            .is_some_and(|since| job.claim.is_none() || now >= since + SCHEDULER_LEFT_IN_PEACE)
            || job.awaits_request(now)
            || job.may_run_outside_any_cgroup()
    };
    // It counts against the room in full, and nothing else shows when it is given up.
    let has_an_idle_grant = node.grants.iter().flat_map(|it| &it.slots).any(|it| it.run.is_none());
    let rest: Duration = if discovery.is_surveying {
        return None;
    } else if discovery.problem().is_some() || !node.partitions.problems.is_empty() {
        RETRY_SURVEY_EVERY
    } else if discovery.has_news {
        discovery.profile.least_rest
    } else if node.roster.jobs.values().any(raises_questions) {
        EAGER_SURVEY_EVERY
    } else if discovery.is_partly_answered() || has_an_idle_grant {
        RETRY_SURVEY_EVERY
    } else {
        SURVEY_EVERY
    };
    Some(discovery.surveyed.map_or(now, |then| then + rest))
}

// The last two are never worth a step of their own.

pub fn is_settling_due(node: &Node, index: usize, now: Instant) -> bool {
    let partition = &node.partitions.list[index];
    if partition.filesystem.kind == FilesystemKind::Plain || partition.settling.is_some() {
        return false;
    }
    let Some(last) = partition.settled else { return true };
    let has_written = partition.may_have_been_written_since(last);
    let is_wanted = partition.looks_tight()
        || node.is_tight(Resource::Inodes(index))
        || node.roster.pauses().any(|paused| paused.is_for(index));
    // A sync takes time, so btrfs starts well before the reserve.
    let has_halved = matches!(partition.filesystem.kind, FilesystemKind::Btrfs(_))
        && node.level(Resource::Disk(index)).0.free < last.headroom / 2;
    let rest = if has_written { RETRY_SOON } else { FRESH_FOR / 2 };
    partition.doubts_its_last_settling()
        || (has_written && has_halved)
        || (is_wanted && now - last.at > rest)
}

/// Of a pilot's payloads.
pub fn is_listing_due(job: &Job, now: Instant) -> bool {
    let pilot = job.pilot.as_ref().filter(|_| !job.cgroups.is_empty());
    pilot.is_some_and(|pilot| match pilot.listing {
        Listing::Never => true,
        Listing::Running => false,
        Listing::EndedAt(then) => now - then >= LIST_EVERY,
    })
}

#[cfg(test)]
mod tests;
