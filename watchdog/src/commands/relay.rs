//! `relay`: runs as a cron job of the startd, and prints the daemon's bulletins for it to read.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::report::client::Client;
use crate::report::protocol::{Reply, Request};
use crate::scheduler::htcondor::collector::Updater;
use crate::scheduler::htcondor::{Bulletin, records};

const RECONNECT_EVERY: Duration = Duration::from_secs(1);
/// A tool is kept ready for the next verdict. Starting it sooner would slow the startd with the last.
const STANDBY_AFTER: Duration = Duration::from_secs(2);
/// By then the daemon's lines have lapsed too.
const HUNG_AFTER: Duration = Duration::from_secs(40);

pub async fn serve() -> Result<()> {
    // An orphan would look to the daemon like a startd that listens.
    set_pdeathsig(Signal::SIGKILL)?;
    write!(io::stdout(), "{}", records::BLANK)?;
    let (news, unsent) = watch::channel(());
    tokio::spawn(tell_the_collector(unsent));
    let mut last = Bulletin::default();
    let mut pass_on = |change: &dyn Fn(&Bulletin) -> Bulletin| {
        let next = change(&last);
        if records::is_news(&last, &next) || records::has_new_order(&last, &next) {
            news.send_replace(());
        }
        write!(io::stdout(), "{}", records::between(&std::mem::replace(&mut last, next), &last))
    };
    // After an upgrade, the startd starts the new program in place of this one.
    while std::env::current_exe()?.exists() {
        if let Ok(mut daemon) = Client::ask(Request::Bulletins).await {
            loop {
                match timeout(HUNG_AFTER, daemon.wait()).await {
                    Ok(Ok(Reply::Bulletin(bulletin))) => {
                        let bulletin: Bulletin = serde_json::from_value(bulletin)?;
                        pass_on(&|_| bulletin.clone())?;
                    }
                    Ok(_) => break,
                    Err(_) => pass_on(&Bulletin::without_daemon)?,
                }
            }
            pass_on(&Bulletin::without_daemon)?;
        }
        tokio::time::sleep(RECONNECT_EVERY).await;
    }
    Ok(())
}

/// A task of its own, so that a slow tool never holds up a verdict.
async fn tell_the_collector(mut news: watch::Receiver<()>) -> Result<()> {
    loop {
        if let Ok(changed) = timeout(STANDBY_AFTER, news.changed()).await {
            changed?;
        } else {
            let standby = Updater::start().await;
            news.changed().await?;
            // It has the settings of when it was started, so a new one may yet succeed.
            if async { standby?.update().await }.await.is_ok() {
                continue;
            }
        }
        if let Err(error) = async { Updater::start().await?.update().await }.await {
            eprintln!("condor_update_machine_ad: {error:#}");
        }
    }
}
