//! `events`: the daemon's journal.

use std::io::{self, Write};

use anyhow::Result;

use crate::model::Entry;
use crate::report::client::{Client, NotRunning};
use crate::report::journal_files::JournalFiles;
use crate::report::protocol::{Reply, Request};

pub async fn show(json: bool, follow: bool) -> Result<()> {
    let print = |entry: &Entry| {
        let line = if json { serde_json::to_string(entry)? } else { describe(entry) };
        anyhow::Ok(writeln!(io::stdout(), "{line}")?)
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
    let kind = match (entry.action, entry.enforced) {
        (Some(action), Some(false)) => format!("would {action:?}"),
        (Some(action), _) => format!("{action:?}"),
        (None, _) => format!("{:?}", entry.kind),
    };
    let job = entry.job.as_ref().map(|job| format!("job {job}: ")).unwrap_or_default();
    format!("{}  {:<8}  {job}{}", entry.time, kind.to_lowercase(), entry.message)
}
