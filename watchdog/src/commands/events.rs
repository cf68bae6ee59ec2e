//! `events`: the daemon's journal.

use std::io::{self, Write};

use anyhow::Result;

use crate::report::client::Client;
use crate::report::journal::Entry;
use crate::report::{Reply, Request};

pub async fn show(json: bool, follow: bool) -> Result<()> {
    let mut daemon = Client::ask(Request::Events { follow }).await?;
    loop {
        let reply = if follow { daemon.wait().await? } else { daemon.answer().await? };
        let Reply::Event(entry) = reply else { return Ok(()) };
        let line = if json { serde_json::to_string(&entry)? } else { describe(&entry) };
        writeln!(io::stdout(), "{line}")?;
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
