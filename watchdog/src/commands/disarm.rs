//! `disarm` and `arm`. Both work with the daemon dead or hung, and with the disk full.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::config::Period;
use crate::disarmament::{self, Disarmament, LONGEST};
use crate::enforce;
use crate::process;
use crate::report::client::{Client, NotRunning};
use crate::report::protocol::Request;

pub fn parse_length(text: &str) -> Result<Duration, String> {
    let Period(length) = text.parse()?;
    let too_long = || "the most is 30 days: for longer, set mode = \"observe\"".into();
    (length <= LONGEST).then_some(length).ok_or_else(too_long)
}

/// `None` arms.
pub async fn set(length: Option<Duration>) -> Result<()> {
    process::require_root("disarming or arming")?;
    let disarmament = length.map(Disarmament::starting_now);
    let stored = Disarmament::store(disarmament);
    let told = async { Client::ask(Request::Disarm(disarmament)).await?.answer().await }.await;
    if told.is_err() && length.is_some() {
        enforce::release().unless_failed()?;
    }
    let remark = match told {
        Ok(_) => "",
        Err(error) => {
            ensure!(error.is::<NotRunning>(), error);
            " The daemon is not running; this applies when it starts."
        }
    };
    stored.context("this lasts only until the daemon next starts")?;
    let outcome = length.map_or("Armed.".into(), |length| {
        format!("Disarmed until {}. No job is paused.", disarmament::show_end(length))
    });
    Ok(writeln!(io::stdout(), "{outcome}{remark}")?)
}
