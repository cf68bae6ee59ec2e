//! HTCondor: the startd says who runs where, and carries out verdicts that the relay brings it.
//!
//! Execute directories and the base cgroup come from `condor_config_val`. Requests come from `condor_status
//! -direct`, at most once a second, and never from `.job.ad`, which the job can forge. The drop-in copies
//! the number of starts, and whether a job can save its work, into the slot's ad. A job's cgroup is named
//! for its slot, with `.slice` from 24.8. Its scratch directory and its Docker container are named for its
//! starter.

mod ads;
mod audit;
mod census;
pub mod collector;
pub mod daemons;
mod docker;
pub mod drop_in;
mod dump;
pub mod footprints;
#[cfg(any(test, feature = "fuzz"))]
mod fuzz;
pub mod history;
pub mod installation;
mod job_ads;
pub mod job_record;
pub mod lending;
pub mod occupancy;
mod order_file;
mod orders;
mod outbox;
mod outcomes;
pub mod pool;
pub mod records;
mod settings;
pub mod site_policy;
mod slots;
mod starters;
mod traces;
mod update_ad;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Once};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::BoxFuture;
use tokio::process::Command;
use tracing::warn;

use super::{Bulletins, Scheduler};
use crate::config::Config;
use crate::model::{
    Base, Cgroup, Claim, Ending, Finding, JobKey, Order, SchedulerProfile, Site, Statement, Survey,
    Text, TimedOut, Vitals,
};
use crate::state::{self, STATE_DIRECTORY};
use ads::Query;
use docker::Docker;
use job_ads::JobAds;
pub use orders::{WrittenOrder, commands_to_raise};
pub use outbox::Bulletin;
use outbox::Outbox;
use starters::Starters;

const TOOL_DEADLINE: Duration = Duration::from_secs(15);

pub struct Htcondor {
    usual_base: Base,
    further_configs: Vec<PathBuf>,
    outbox: Outbox,
    docker: Docker,
    starters: Starters,
    job_ads: JobAds,
    /// It starts with the first bulletin, as only the daemon may write that file.
    order_file: Once,
}

impl Htcondor {
    pub fn new(further_configs: Vec<PathBuf>) -> Result<Self> {
        Ok(Self {
            usual_base: Base::named("htcondor")?,
            further_configs,
            outbox: Outbox::default(),
            docker: Docker::default(),
            starters: Starters::default(),
            job_ads: JobAds::default(),
            order_file: Once::new(),
        })
    }
}

impl Scheduler for Htcondor {
    fn profile(&self) -> SchedulerProfile {
        SchedulerProfile {
            least_rest: Duration::from_secs(1),
            if_nothing_listens: "the startd is not running the relay: unless it is shutting down, run \
                `condor-watchdog enable`, or `check` for the cause",
            if_no_echo: "the heartbeat does not come back through the relay: if that lasts, end the \
                process `condor-watchdog relay`, which the startd starts anew",
            last_resort: "`condor_vacate -fast`, or else a signal to its starter, evicts it with no \
                reason once the startd answers: run `condor-watchdog check`",
            commands_to_raise,
        }
    }

    fn base(&self) -> Base {
        self.usual_base.clone()
    }

    /// A schedd on the same host puts its local jobs under the base too, but on no slot.
    fn is_job(&self, cgroup: &Cgroup) -> bool {
        cgroup.name().contains('@')
    }

    fn containers(&self) -> Vec<Cgroup> {
        self.docker.list()
    }

    fn site(&self) -> BoxFuture<'static, Result<Site>> {
        let further_configs = self.further_configs.clone();
        Box::pin(
            async move { settings::site(&settings::of_all_startds(&further_configs).await?.found) },
        )
    }

    fn survey(&self, cgroups: Vec<Cgroup>) -> BoxFuture<'static, Result<Survey>> {
        let (further_configs, outbox) = (self.further_configs.clone(), self.outbox.clone());
        let (docker, starters) = (self.docker.clone(), self.starters.clone());
        Box::pin(async move {
            let startds = settings::of_all_startds(&further_configs).await?;
            census::survey(&startds, cgroups, docker, starters, &outbox).await
        })
    }

    fn publish(&self, pending: Vec<(Order, Vec<Cgroup>)>, closes_admission: bool, vitals: Vitals) {
        self.order_file.call_once(|| {
            tokio::spawn(order_file::keep_up(self.outbox.clone(), self.further_configs.clone()));
        });
        let orders = pending.into_iter().map(|(order, _)| order.into());
        self.outbox.post(orders.collect(), closes_admission, vitals);
    }

    /// Without the drop-in, no starter would read them.
    fn take_accounts(&self, changes: &[(JobKey, Option<Statement>)]) {
        let is_wanted =
            |(_, statement): &&(JobKey, Option<Statement>)| statement.is_none() || self.listens();
        self.job_ads.take(changes.iter().filter(is_wanted).cloned().collect());
    }

    fn outcome(&self, order: &Order, was_withdrawn: bool) -> BoxFuture<'static, Ending> {
        Box::pin(outcomes::ask(order.clone(), was_withdrawn))
    }

    fn bulletins(&self) -> Bulletins {
        let outbox = self.outbox.clone();
        Arc::new(move || outbox.for_a_relay())
    }

    fn listens(&self) -> bool {
        self.outbox.has_relay()
    }

    fn force_out(&self, claim: &Claim) -> BoxFuture<'static, Result<()>> {
        let (slot, scratch) = (claim.slot.0.clone(), claim.scratch.clone());
        Box::pin(async move {
            // Given a bare host name, the tool vacates every slot.
            ensure!(slot.contains('@'), "{} does not name one slot", Text::new(&slot));
            let Err(error) = tool("condor_vacate", &["-fast", "-name", &slot]).await else {
                return Ok(());
            };
            // The tool needs the collector, and one of version 23.9 cannot locate a slot.
            if scratch.as_deref().is_some_and(starters::shut_down) { Ok(()) } else { Err(error) }
        })
    }

    /// A starter takes its signals before it reaps, so it reports an eviction.
    fn allows_kill(&self, claim: &Claim) -> bool {
        claim.scratch.as_deref().is_some_and(starters::shut_down)
    }

    fn take_settings(&self, config: &Config) {
        let text = site_policy::lenient_file(config);
        tokio::task::spawn_blocking(move || {
            let path = Path::new(site_policy::LENIENT_FILE);
            let written = fs::create_dir_all(STATE_DIRECTORY)
                .and_then(|()| state::replace(path, text.as_bytes(), 0o644));
            if let Err(error) = written {
                warn!("HTCondor's memory limit cannot follow: {}: {error}", path.display());
            }
        });
    }

    fn audit(&self, config: &Config) -> BoxFuture<'static, Result<Vec<Finding>>> {
        Box::pin(audit::run(config.clone()))
    }
}

async fn tool(program: &str, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(program);
    command.args(arguments);
    output_of(command, TOOL_DEADLINE).await
}

/// Gives what `Query::ads` reads.
async fn ask(deadline: Duration, program: &str, options: &[&str], query: Query) -> Result<String> {
    let mut command = Command::new(program);
    command.args(options).args(query.arguments());
    output_of(command, deadline).await
}

async fn output_of(mut command: Command, deadline: Duration) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = match tokio::time::timeout(deadline, output).await {
        Err(_) => bail!(TimedOut(format!("{program} took more than {} s", deadline.as_secs()))),
        Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
            bail!("HTCondor is not installed ({program} is not on the PATH)")
        }
        Ok(output) => output.with_context(|| format!("running {program}"))?,
    };
    ensure!(output.status.success(), "{program}: {}", Text::new(output.stderr.trim_ascii()));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
