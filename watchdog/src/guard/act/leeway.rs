//! Gives leeway to each job that its limit has paused for nothing.

use std::time::Duration;

use watchdog_ebpf::{Position, Zone};

use super::distances::crumb;
use crate::guard::jobs::leeway::Widths;
use crate::guard::jobs::{Job, Roster};
use crate::guard::snapshot::Judgement;
use crate::guard::tuning::MEASUREMENTS_TO_SPARE;
use crate::model::{Resource, Usage};

/// This comes before the step's new lines, as it goes by the old ones.
pub fn widen(roster: &mut Roster, judgement: &Judgement, max_pause: Duration) {
    for (supply, decision) in &judgement.0 {
        for user in supply.users.iter().filter(|user| user.pause.is_some()) {
            let Some(job) = roster.jobs.get_mut(&user.job) else { continue };
            // A figure from before the pause can move the lines while the job still waits.
            if has_reached_the_alert(job, supply.resource, user.ask().at_most)
                && let Some(paused) = &mut job.paused
            {
                paused.at_its_limit.insert(supply.resource);
            }
            if !decision.ruling(user.job).pauses() {
                take_clearance(job, supply.resource, user, max_pause);
            }
        }
    }
}

fn take_clearance(job: &mut Job, resource: Resource, user: &Usage, max_pause: Duration) {
    let (Some(pause), Some(terms)) = (user.pause, user.terms) else { return };
    let Some(limit) = terms.limit else { return };
    let Some(paused) = &job.paused else { return };
    let (was_alerted, was_stopped) = (paused.at_its_limit.contains(&resource), paused.is_stopped);
    let per_second = resource.count_in(&job.rates.per_second);
    let Some(leeway) = job.leeway_mut(resource) else { return };
    if pause.lasted >= max_pause && (was_alerted || user.may_exceed(limit)) {
        // No figure has come, or no verdict, so the limit would only pause it again at once.
        leeway.amount = u64::MAX;
    } else if was_alerted {
        // A stop shows only that the daemon was late, or that the job's calls are large.
        let for_a_stop = terms.margin_of_limit() + crumb(resource) + pause.ask.at_most;
        let most = if was_stopped { for_a_stop } else { u64::MAX };
        // That is enough for the job to run on through the next measurement.
        let enough = MEASUREMENTS_TO_SPARE * per_second as f64 * pause.lasted.as_secs_f64();
        let widths = Widths { first: crumb(resource), least_later: enough as u64, most };
        leeway.take_clearance(user.amount, limit, widths);
    }
}

fn has_reached_the_alert(job: &Job, resource: Resource, asked: u64) -> bool {
    job.cgroups.members.iter().any(|member| {
        let Some(lines) = &member.lines else { return false };
        let own = match resource {
            Resource::Memory => &lines.charged,
            Resource::Disk(_) => &lines.written,
            Resource::Inodes(_) => &lines.files,
        };
        Position::of((resource.count_in(&member.counts) + asked) as i64, own).ahead == Zone::Hard
    })
}
