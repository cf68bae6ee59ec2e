//! Says when HTCondor's own limit on memory comes before the watchdog.

use crate::model::Finding;
use crate::report::status::Status;

/// What is wrong and what to do, if the scheduler's limit comes first.
pub fn about_the_caps(status: &Status) -> Option<Finding> {
    let (whom, fix) = match status.capped_jobs.len() {
        _ if status.caps_new_jobs => (
            "every job, at its request".into(),
            "Run `condor-watchdog enable`, which relaxes that limit for new jobs.",
        ),
        0 => return None,
        count => (
            format!("{count} of the running jobs, such as {}", status.capped_jobs[0]),
            "A job keeps the limit with which it has started, and a Docker job's is its request.",
        ),
    };
    let what = format!("HTCondor's own memory limit acts before the watchdog for {whom}.");
    Some(Finding::advice(what, fix.into()))
}
