//! HTCondor: the startd says who runs where, and carries out verdicts that the relay brings it.

pub mod drop_in;
mod settings;
mod slots;
mod starters;

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::BoxFuture;
use tokio::process::Command;
use tokio::sync::watch;

use super::{Census, Order, Scheduler, Survey};
use crate::measure::cgroup::{Base, Cgroup};
use crate::model::Text;
use settings::Settings;

const TOOL_DEADLINE: Duration = Duration::from_secs(15);

/// The pending verdicts. Each connected relay holds a receiver.
pub type Outbox = watch::Sender<Vec<Order>>;

pub struct Htcondor {
    usual_base: Base,
    outbox: Outbox,
}

impl Htcondor {
    pub fn new(outbox: Outbox) -> Result<Self> {
        Ok(Self { usual_base: Base::named("htcondor")?, outbox })
    }
}

impl Scheduler for Htcondor {
    fn base(&self) -> Base {
        self.usual_base.clone()
    }

    /// A schedd on the same host puts its local jobs under the base too, but on no slot.
    fn is_job(&self, cgroup: &Cgroup) -> bool {
        cgroup.name().contains('@')
    }

    fn survey(&self, cgroups: Vec<Cgroup>) -> BoxFuture<'static, Result<Survey>> {
        Box::pin(async move {
            let settings = Settings::parse(&tool("condor_config_val", &settings::QUERY).await?)?;
            Ok(Survey { site: settings.site()?, census: census(&settings, &cgroups).await })
        })
    }

    fn rest(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn preempt(&self, pending: &[(&Order, Option<&Cgroup>)]) {
        self.outbox.send_if_modified(|sent| {
            let orders = pending.iter().map(|(order, _)| *order);
            let differs = !orders.clone().eq(sent.iter());
            if differs {
                *sent = orders.cloned().collect();
            }
            differs
        });
    }

    fn obstacle(&self) -> Option<String> {
        (self.outbox.receiver_count() == 0).then(|| {
            "the startd is not running the relay: save the output of `condor-watchdog \
             condor-config` in HTCondor's config.d, and run condor_reconfig"
                .into()
        })
    }
}

async fn census(settings: &Settings, cgroups: &[Cgroup]) -> Result<Census> {
    let file = &settings.startd_address_file;
    let down = || format!("HTCondor's startd is down ({})", file.display());
    let address = fs::read_to_string(file).with_context(down)?;
    let address = address.lines().next().with_context(down)?;
    let scratches = starters::scratch_directories(&settings.site()?.execute);
    let query = ["-direct", address, "-json", "-attributes", slots::ATTRIBUTES];
    let ads = tool("condor_status", &query).await.context("HTCondor's startd does not answer")?;
    let slots = slots::parse(&ads)?;
    Ok(Census {
        claims: slots.iter().filter_map(|slot| slot.claim(cgroups, &scratches)).collect(),
        cores: slots.iter().map(|slot| (settings.execute_of(slot.id), slot.cores())).collect(),
        // The startd writes the file as the user that it runs the relay as.
        service_user: Some(fs::metadata(file).with_context(down)?.uid()),
    })
}

async fn tool(program: &str, arguments: &[&str]) -> Result<String> {
    let output =
        Command::new(program).args(arguments).stdin(Stdio::null()).kill_on_drop(true).output();
    let output = match tokio::time::timeout(TOOL_DEADLINE, output).await {
        Err(_) => bail!("{program} took more than {} s", TOOL_DEADLINE.as_secs()),
        Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
            bail!("HTCondor is not installed ({program} is not on the PATH)")
        }
        Ok(output) => output.with_context(|| format!("running {program}"))?,
    };
    ensure!(output.status.success(), "{program}: {}", Text::new(output.stderr.trim_ascii()));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
