//! Runs beside the loop whatever is slow or may block. Each result comes back through one channel.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc::Sender;
use tokio::task::{JoinSet, spawn_blocking};
use tracing::{debug, warn};

use crate::config::Source;
use crate::disarmament::Disarmament;
use crate::enforce;
use crate::guard::{Input, SiteSurvey};
use crate::measure::{filesystem, job_memory, payloads, scratch};
use crate::model::{
    Cgroup, Ending, Filesystem, JobKey, Order, Site, Space, WalkId, WalkReport, WalkRequest,
};
use crate::probes::MadeFiles;
use crate::report::server;
use crate::scheduler::Survey;

/// tokio ends a thread that has been idle for 10 s.
const USE_A_THREAD_EVERY: Duration = Duration::from_secs(6);

pub enum Finished {
    Input(Input),
    /// The loop adds the partition's count, which only it can read.
    Settling {
        partition: usize,
        space: Option<Space>,
    },
}

/// A send fails only when the daemon is stopping, and then nobody needs the result.
pub struct Background {
    results: Sender<Finished>,
    made_files: Arc<MadeFiles>,
    /// The flag that makes each running walk give up.
    walks: BTreeMap<WalkId, Weak<AtomicBool>>,
    /// Dropping a set ends its task.
    forcing: BTreeMap<JobKey, JoinSet<()>>,
}

fn describe(error: anyhow::Error) -> String {
    format!("{error:#}")
}

fn with_its_partitions(Survey { site, census }: Survey) -> SiteSurvey {
    if let Some(user) = census.as_ref().ok().and_then(|census| census.service_user) {
        server::admit(user);
    }
    let Site { base, execute, cap_policy, has_volumes } = site;
    let examine = |path: &PathBuf| filesystem::execute_directory(path).map_err(describe);
    let execute = execute.iter().map(examine).collect();
    SiteSurvey { base, execute, cap_policy, has_volumes, census: census.map_err(describe) }
}

/// tokio panics if it cannot start a thread and has none left. While it has one, the work only waits.
async fn keep_one_thread() {
    loop {
        spawn_blocking(|| ());
        tokio::time::sleep(USE_A_THREAD_EVERY).await;
    }
}

impl Background {
    pub fn new(results: Sender<Finished>, made_files: Arc<MadeFiles>) -> Self {
        tokio::spawn(keep_one_thread());
        Self { results, made_files, walks: BTreeMap::new(), forcing: BTreeMap::new() }
    }

    pub fn survey(&self, survey: BoxFuture<'static, Result<Survey>>, began: Instant) {
        let results = self.results.clone();
        tokio::spawn(async move {
            let survey = survey.await.map_err(describe);
            // A partition that hangs must not take the loop with it.
            spawn_blocking(move || {
                let outcome = survey.map(with_its_partitions);
                let _ = results.blocking_send(Finished::Input(Input::Survey { began, outcome }));
            });
        });
    }

    pub fn force_out(&mut self, job: JobKey, attempt: BoxFuture<'static, Result<()>>) {
        let (results, mut task) = (self.results.clone(), JoinSet::new());
        task.spawn(async move {
            if let Err(error) = attempt.await.map_err(describe) {
                let _ = results.send(Finished::Input(Input::NotForcedOut { job, error })).await;
            }
        });
        self.forcing.insert(job, task);
    }

    pub fn keep_forcing_only(&mut self, is_pending: impl Fn(JobKey) -> bool) {
        self.forcing.retain(|&job, _| is_pending(job));
    }

    pub fn ask_outcome(&self, order: Box<Order>, answer: BoxFuture<'static, Ending>) {
        let results = self.results.clone();
        tokio::spawn(async move {
            let _ = results.send(Finished::Input(Input::Outcome(order, answer.await))).await;
        });
    }

    fn beside_the_loop(&self, work: impl FnOnce() -> Input + Send + 'static) {
        let results = self.results.clone();
        spawn_blocking(move || drop(results.blocking_send(Finished::Input(work()))));
    }

    pub fn list_payloads(&self, job: JobKey, cgroups: Vec<Cgroup>) {
        self.beside_the_loop(move || Input::Payloads(job, payloads::list(&cgroups)));
    }

    pub fn end_payload(&self, job: JobKey, cgroup: Cgroup) {
        let results = self.results.clone();
        spawn_blocking(move || {
            enforce::oom_kill(&cgroup, |result| {
                let (cgroup, result) = (cgroup.id, result.map_err(describe));
                let input = Input::PayloadEnded { job, cgroup, result };
                let _ = results.blocking_send(Finished::Input(input));
            });
        });
    }

    pub fn scan(&self, job: JobKey, cgroups: Vec<Cgroup>) {
        self.beside_the_loop(move || Input::Scan { job, found: job_memory::scan(&cgroups) });
    }

    pub fn walk(&mut self, request: WalkRequest) {
        let (results, is_abandoned) = (self.results.clone(), Arc::new(AtomicBool::new(false)));
        self.walks.retain(|_, flag| flag.strong_count() > 0);
        self.walks.insert(request.id, Arc::downgrade(&is_abandoned));
        let made_files = self.made_files.clone();
        spawn_blocking(move || {
            let report = |report| {
                results.blocking_send(Finished::Input(Input::Walk(request.id, report))).is_ok()
            };
            let last = scratch::walk(&request, &*made_files, |found| {
                !is_abandoned.load(Relaxed) && report(WalkReport::Progress(found))
            });
            report(last);
        });
    }

    pub fn abandon(&mut self, walk: WalkId) {
        if let Some(flag) = self.walks.remove(&walk).and_then(|flag| flag.upgrade()) {
            flag.store(true, Relaxed);
        }
    }

    pub fn settle(&self, partition: usize, filesystem: Filesystem) {
        let results = self.results.clone();
        spawn_blocking(move || {
            let space = filesystem::settle(&filesystem)
                .inspect_err(|error| debug!("not settled: {error:#}"));
            let _ = results.blocking_send(Finished::Settling { partition, space: space.ok() });
        });
    }

    pub fn reload(&self, source: Source) {
        self.beside_the_loop(move || {
            Input::Reload(source.reload().map(Box::new).map_err(describe))
        });
    }

    pub fn forget_disarmament(&self) {
        spawn_blocking(|| Disarmament::store(None).inspect_err(|error| warn!("{error:#}")));
    }
}
