//! Hosts without HTCondor: each child of one cgroup is a job, and preempting it kills it.

use std::future::ready;
use std::num::NonZeroU32;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use futures_util::future::BoxFuture;
use futures_util::stream;
use serde::Deserialize;
use tracing::warn;

use super::{Bulletins, Scheduler};
use crate::config::{self, Config, Size, TomlFile};
use crate::enforce;
use crate::measure::cgroup::{CgroupFiles, find_bases};
use crate::measure::filesystem;
use crate::model::{
    Action, Base, Bytes, Census, Cgroup, Claim, Ending, Finding, JobKey, Order, Outcome, Provision,
    SchedulerLimits, SchedulerProfile, Site, SlotName, Statement, Survey, Text, Vitals,
};

#[derive(Clone)]
pub struct PlainCgroups {
    base: Base,
    execute: PathBuf,
    request_memory: Size,
    request_disk: Size,
    cores: u32,
}

/// A job's own requests, from `NAME.toml` beside its scratch directory.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Requests {
    request_memory: Option<Size>,
    request_disk: Option<Size>,
    request_cpus: Option<NonZeroU32>,
    owner: Option<String>,
    accounting_group: Option<String>,
}

impl PlainCgroups {
    pub fn new(settings: &config::Scheduler) -> Result<Self> {
        let missing = "the [scheduler] section is incomplete";
        let online = aya::util::online_cpus().map_err(|(_, error)| error)?.len() as u32;
        Ok(Self {
            base: Base::at(settings.parent.as_deref().context(missing)?)?,
            execute: settings.execute.clone().context(missing)?,
            request_memory: settings.request_memory.context(missing)?,
            request_disk: settings.request_disk.context(missing)?,
            cores: settings.cores.map_or(online, NonZeroU32::get),
        })
    }

    fn fixed_site(&self) -> Site {
        let (base, execute) = (self.base.clone(), vec![self.execute.clone()]);
        Site { base, execute, limits: SchedulerLimits::default() }
    }

    fn requests(&self, job: &str) -> Result<Requests> {
        let path = self.execute.join(format!("{job}.toml"));
        let file = match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Requests::default()),
            other => other?,
        };
        ensure!(
            file.is_file() && file.uid() == 0 && file.mode() & 0o022 == 0,
            "{} must be a plain file that only root can write",
            path.display()
        );
        TomlFile::read(&path)?.parse()
    }

    fn claim(&self, cgroup: &Cgroup) -> Result<Claim> {
        let name = Text::new(cgroup.name());
        let requests = self.requests(&cgroup.name())?;
        let scratch = self.execute.join(cgroup.path.file_name().unwrap_or_default());
        Ok(Claim {
            run: cgroup.id.0.to_string(),
            slot: SlotName(name.to_string()),
            name,
            owner: requests.owner.map(Text::new),
            group: requests.accounting_group.map(Text::new),
            cgroups: vec![cgroup.id],
            scratch: Some(scratch),
            cores: requests.request_cpus.map_or(1, NonZeroU32::get),
            memory: requests.request_memory.unwrap_or(self.request_memory).0,
            disk: requests.request_disk.unwrap_or(self.request_disk).0,
            // A file's time stays put, unlike the directory's, which follows its sub-cgroups.
            started: fs::metadata(cgroup.path.join("cgroup.events"))?.modified()?,
            starts: None,
            runs_without_a_cgroup: false,
            global_id: None,
            layer: None,
            deserves_grace: false,
        })
    }
}

impl Scheduler for PlainCgroups {
    /// The watchdog ends these jobs itself, so something always listens.
    fn profile(&self) -> SchedulerProfile {
        SchedulerProfile {
            least_rest: Duration::from_millis(50),
            if_nothing_listens: "the daemon is starting",
            if_no_echo: "the jobs' requests have not been read yet",
            last_resort: "is killed again and again: look for a process that is stuck in the kernel",
            commands_to_raise: |_, _, _, _| Vec::new(),
        }
    }

    fn base(&self) -> Base {
        self.base.clone()
    }

    fn is_job(&self, _: &Cgroup) -> bool {
        true
    }

    fn containers(&self) -> Vec<Cgroup> {
        Vec::new()
    }

    fn site(&self) -> BoxFuture<'static, Result<Site>> {
        Box::pin(ready(Ok(self.fixed_site())))
    }

    fn survey(&self, cgroups: Vec<Cgroup>) -> BoxFuture<'static, Result<Survey>> {
        let this = self.clone();
        let survey = move || {
            let claim = |cgroup: &Cgroup| {
                let unknown = |error: &anyhow::Error| {
                    if cgroup.is_populated().is_ok() {
                        warn!(job = ?cgroup.name(), cause = ?format!("{error:#}"), "unknown request");
                    }
                };
                this.claim(cgroup).inspect_err(unknown).ok()
            };
            let claims = cgroups.iter().filter_map(claim).collect();
            let (execute, cores) = (this.execute.clone(), this.cores);
            let slots = vec![Provision { execute, cores, memory: Bytes(0), disk: Bytes(0) }];
            let site = this.fixed_site();
            Survey {
                execute: filesystem::execute_directories(&site.execute),
                site,
                census: Ok(Census {
                    grants: None,
                    caps: Default::default(),
                    claims,
                    slots,
                    has_echo: true,
                    service_user: None,
                    gaps: Vec::new(),
                }),
            }
        };
        Box::pin(async { Ok(tokio::task::spawn_blocking(survey).await?) })
    }

    fn publish(&self, pending: Vec<(Order, Vec<Cgroup>)>, _: bool, _: Vitals) {
        pending.iter().flat_map(|(_, cgroups)| cgroups).for_each(enforce::kill);
    }

    /// There is no history to keep them in.
    fn take_accounts(&self, _: &[(JobKey, Option<Statement>)]) {}

    /// With no queue, a kill is all there is to either action.
    fn outcome(&self, order: &Order, was_withdrawn: bool) -> BoxFuture<'static, Ending> {
        Box::pin(ready(match order.action {
            _ if was_withdrawn => {
                Outcome::Withdrawn.with("its verdict was withdrawn, and it runs on")
            }
            Action::Hold => Outcome::Held.with("it was killed"),
            Action::Evict | Action::EndPayload => Outcome::Evicted.with("it was killed"),
        }))
    }

    fn bulletins(&self) -> Bulletins {
        Arc::new(|| Box::pin(stream::pending()))
    }

    fn listens(&self) -> bool {
        true
    }

    /// There is nothing stronger than the kill, which every step repeats.
    fn force_out(&self, _: &Claim) -> BoxFuture<'static, Result<()>> {
        Box::pin(ready(Ok(())))
    }

    fn allows_kill(&self, _: &Claim) -> bool {
        true
    }

    fn take_settings(&self, _: &Config) {}

    fn audit(&self, _: &Config) -> BoxFuture<'static, Result<Vec<Finding>>> {
        let base = find_bases(&self.base).unwrap_or_default().into_iter().next();
        let controllers = base.and_then(|base| base.read("cgroup.subtree_control").ok());
        let has = |name| controllers.iter().flat_map(|list| list.split(' ')).any(|it| it == name);
        let mut findings = vec![match has("memory") {
            true => Finding::ok("The jobs' cgroups get the memory controller.".into()),
            false => Finding::error(
                "scheduler.parent is missing, or gives its jobs no memory controller.".into(),
                "Make that cgroup, and write +memory to its cgroup.subtree_control.".into(),
            ),
        }];
        if !has("cpu") {
            findings.push(Finding::advice(
                "The jobs' cgroups lack the cpu controller, so a pause has to freeze a job, which \
                 interrupts its calls."
                    .into(),
                "Write +cpu to the cgroup.subtree_control of scheduler.parent.".into(),
            ));
        }
        Box::pin(ready(Ok(findings)))
    }
}
