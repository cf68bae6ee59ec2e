//! `events`: the daemon's journal.

use std::io::{self, Write};
use std::time::SystemTime;

use anyhow::Result;

use super::times;
use crate::model::{Action, Entry, EntryKind, Text};
use crate::report::client::{Client, NotRunning};
use crate::report::explanation::is_meant;
use crate::report::journal_files::JournalFiles;
use crate::report::protocol::{Reply, Request};

/// An event is shown if it fits all that are given.
#[derive(Default, clap::Args)]
pub struct Filter {
    /// From this time on: one such as 2h ago, or a date and time in UTC
    #[arg(long, value_name = "TIME", value_parser = times::parse)]
    since: Option<SystemTime>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = times::parse, conflicts_with = "follow")]
    until: Option<SystemTime>,
    /// With or without the domain
    #[arg(long, value_name = "USER")]
    owner: Option<String>,
    /// Such as 17.3, a cluster such as 17, a slot, or a GlobalJobId
    #[arg(long)]
    job: Option<String>,
    /// One or more, between commas
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    kind: Vec<EntryKind>,
}

impl Filter {
    fn admits(&self, entry: &Entry) -> bool {
        let time = humantime::parse_rfc3339(&entry.time).ok();
        let is_its_owner = |typed: &String| {
            let rest =
                entry.owner.as_ref().and_then(|owner| owner.as_str().strip_prefix(typed.trim()));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('@'))
        };
        let is_its_job = |typed: &String| {
            entry.global_job_id == Some(Text::new(typed.trim()))
                || entry
                    .job
                    .as_ref()
                    .is_some_and(|job| is_meant(typed.trim(), job, entry.slot.as_ref()))
        };
        self.since.is_none_or(|since| time >= Some(since))
            && self.until.is_none_or(|until| time < Some(until))
            && self.owner.as_ref().is_none_or(is_its_owner)
            && self.job.as_ref().is_none_or(is_its_job)
            && (self.kind.is_empty() || self.kind.contains(&entry.kind))
    }
}

pub async fn show(json: bool, follow: bool, filter: &Filter) -> Result<()> {
    let print = |entry: &Entry| {
        if filter.admits(entry) {
            let line = if json { serde_json::to_string(entry)? } else { describe(entry) };
            writeln!(io::stdout(), "{line}")?;
        }
        anyhow::Ok(())
    };
    let mut daemon = match Client::ask(Request::Events { follow }).await {
        Err(error) if error.is::<NotRunning>() && !follow && JournalFiles::default().exists() => {
            let entries = JournalFiles::default().read()?;
            eprintln!("condor-watchdog: the daemon is not running; these are its saved events");
            return entries.iter().try_for_each(print);
        }
        other => other?,
    };
    loop {
        let reply = if follow { daemon.wait().await? } else { daemon.answer().await? };
        let Reply::Event(entry) = reply else { return Ok(()) };
        print(&entry)?;
    }
}

fn describe(entry: &Entry) -> String {
    let verb = |action| if action == Action::EndPayload { "end" } else { Action::name(action) };
    let kind = match (entry.action.map(verb), entry.enforced) {
        (Some(verb), Some(false)) => format!("would {verb}"),
        (Some(verb), _) => verb.into(),
        (None, _) => format!("{:?}", entry.kind).to_lowercase(),
    };
    let owner = entry.owner.as_ref().map(|owner| format!(" of {owner}")).unwrap_or_default();
    let job = entry.job.as_ref().map(|job| format!("job {job}{owner}: ")).unwrap_or_default();
    format!("{}  {kind:<8}  {job}{}", entry.time, entry.message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pause() -> Entry {
        Entry {
            time: "2026-01-31T12:00:00.000Z".into(),
            kind: EntryKind::Pause,
            message: "paused".into(),
            job: Some(Text::new("17.3")),
            global_job_id: Some(Text::new("ap#17.3#1")),
            owner: Some(Text::new("ann@site")),
            ..Entry::default()
        }
    }

    #[test]
    fn each_filter_keeps_only_what_it_names() {
        let shows = |filter: Filter| filter.admits(&pause());
        let owner = |name: &str| shows(Filter { owner: Some(name.into()), ..Filter::default() });
        assert_eq!(["ann", "ann@site", "an", "ann@other"].map(owner), [true, true, false, false]);
        let job = |name: &str| shows(Filter { job: Some(name.into()), ..Filter::default() });
        assert_eq!(["17", "ap#17.3#1", "1", "bp#17.3#1"].map(job), [true, true, false, false]);
        let kind = |kind| shows(Filter { kind: vec![EntryKind::Alarm, kind], ..Filter::default() });
        assert_eq!([EntryKind::Pause, EntryKind::Verdict].map(kind), [true, false]);
        let days = ["2026-01-31", "2026-02-01"].map(|day| times::parse(day).ok());
        assert_eq!(days.map(|since| shows(Filter { since, ..Filter::default() })), [true, false]);
        assert_eq!(days.map(|until| shows(Filter { until, ..Filter::default() })), [false, true]);
    }

    #[test]
    fn the_text_names_the_owner() {
        assert!(describe(&pause()).ends_with("pause     job 17.3 of ann@site: paused"));
    }
}
