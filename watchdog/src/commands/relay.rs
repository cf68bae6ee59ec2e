//! `relay`: runs as a cron job of the startd, and prints the daemon's verdicts for it to read.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;

use crate::report::client::Client;
use crate::report::{Reply, Request};
use crate::scheduler::htcondor::drop_in;

const RECONNECT_EVERY: Duration = Duration::from_secs(1);

pub async fn serve() -> Result<()> {
    // An orphan would look to the daemon like a startd that listens.
    set_pdeathsig(Signal::SIGKILL)?;
    write!(io::stdout(), "{}", drop_in::BLANK_RECORD)?;
    loop {
        if let Ok(mut daemon) = Client::ask(Request::Orders).await {
            while let Ok(Reply::Orders(orders)) = daemon.wait().await {
                write!(io::stdout(), "{}", orders.iter().map(drop_in::record).collect::<String>())?;
            }
        }
        tokio::time::sleep(RECONNECT_EVERY).await;
    }
}
