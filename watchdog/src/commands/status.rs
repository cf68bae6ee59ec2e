//! `status`: headroom, and each job's use, request, rates and state.

use std::io::{self, Write};

use anyhow::{Result, ensure};

use super::table::{amount, or_dash, size, table};
use crate::check::caps::about_the_caps;
use crate::config::Mode;
use crate::model::{Bytes, JobState};
use crate::report::client::Client;
use crate::report::status::{JobStatus, PayloadStatus, ResourceStatus, Status, UseStatus};

pub async fn show(json: bool) -> Result<()> {
    let status = Client::status().await?;
    let text = if json { serde_json::to_string(&status)? } else { describe(&status) };
    let printed = writeln!(io::stdout(), "{text}");
    ensure!(status.guarding, "not guarding: {}", status.problems.join("; "));
    Ok(printed?)
}

pub fn headline(status: &Status) -> String {
    let mut headline = match (&status.disarmed_until, status.guarding, status.mode) {
        (Some(end), ..) => format!("Disarmed until {end}."),
        (_, false, _) => "Not guarding.".into(),
        (_, true, Mode::Enforce) if status.caps_new_jobs => {
            "Guarding the disk. Memory is left to HTCondor's own limit.".into()
        }
        (_, true, Mode::Enforce) => "Guarding.".into(),
        (_, true, Mode::Observe) => "Observing: verdicts are reported, not carried out.".into(),
    };
    headline.extend(status.admission_closed.then_some(" No new job is admitted."));
    headline.extend(
        status.lending.as_ref().map(|lending| {
            format!(" Lent: {}. Room: {}.", Bytes(lending.lent), Bytes(lending.room))
        }),
    );
    headline
}

pub fn state_of(job: &JobStatus) -> &'static str {
    match job.state {
        _ if job.exempt => "exempt",
        JobState::Running if job.borrower => "borrows",
        state => state.name(),
    }
}

pub fn resource_table(resources: &[ResourceStatus]) -> String {
    table(["RESOURCE", "HEADROOM", "RESERVE", "FLOOR", "STATE"], resources.iter().map(resource_row))
}

fn describe(status: &Status) -> String {
    let mut headline = headline(status);
    headline.extend(status.config_error.iter().map(|it| format!("\nThe last reload failed: {it}")));
    headline.extend(status.journal_error.iter().map(|it| format!("\nEvents are not saved: {it}")));
    headline.extend(status.missing.iter().map(|it| format!("\n{} {}", it.what, it.fix)));
    let caps = about_the_caps(status);
    headline.extend(caps.map(|it| format!("\n{} {}", it.what, it.fix.unwrap_or_default())));
    let volumes = "\nEach job has a volume of its own, which is HTCondor's to guard.";
    headline.extend(status.scheduler_limits_disk.then_some(volumes));
    let limits = status.resources.iter().filter_map(|resource| resource.limited_by.as_ref());
    headline
        .extend(limits.map(|it| format!("\nThe jobs' memory is limited by memory.max of {it}.")));
    let resources = resource_table(&status.resources);
    let header = ["JOB", "OWNER", "STATE", "MEMORY", "DISK", "FAULTS/S", "CHARGED/S", "WRITTEN/S"];
    let jobs = match status.jobs.is_empty() {
        true => "No jobs.".into(),
        false => table(header, status.jobs.iter().map(job_row)),
    };
    let payloads = payload_table(&status.jobs).map(|table| format!("\n\n{table}"));
    format!("{headline}\n\n{resources}\n\n{jobs}{}", payloads.unwrap_or_default())
}

/// `None` if none of the jobs has a payload.
pub fn payload_table(jobs: &[JobStatus]) -> Option<String> {
    let payloads =
        jobs.iter().flat_map(|job| job.payloads.iter().map(move |payload| (job, payload)));
    let row = |(job, payload): (&JobStatus, &PayloadStatus)| {
        let (memory, limit) = (Bytes(payload.memory), or_dash(payload.memory_limit.map(Bytes)));
        [
            job.job.to_string(),
            memory.to_string(),
            limit,
            size(payload.disk),
            payload.name.to_string(),
        ]
    };
    let mut rows = payloads.map(row).peekable();
    rows.peek()?;
    Some(table(["PILOT", "MEMORY", "LIMIT", "DISK", "PAYLOAD"], rows))
}

pub fn resource_row(row: &ResourceStatus) -> [String; 5] {
    let show = |figure| amount(&row.resource, figure);
    let name = format!("{} {}", row.resource, row.path.as_deref().unwrap_or_default());
    let state = match row.seconds_to_reserve.filter(|_| row.warning) {
        _ if row.short => "short".into(),
        Some(seconds) => format!("short in {seconds} s"),
        None => "ok".into(),
    };
    [name, show(row.headroom), show(row.reserve), show(row.floor), state]
}

fn job_row(job: &JobStatus) -> [String; 8] {
    let against_request = |it: &UseStatus| format!("{} of {}", size(it.used), size(it.requested));
    let rates = job.per_second;
    [
        job.job.to_string(),
        or_dash(job.owner.as_ref()),
        state_of(job).into(),
        against_request(&job.memory),
        against_request(&job.disk),
        rates.faults().to_string(),
        Bytes(rates.charged).to_string(),
        Bytes(rates.written).to_string(),
    ]
}
