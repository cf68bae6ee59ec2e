//! Runs beside the loop whatever is slow or may block. Each result comes back through one channel.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc::Sender;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use tracing::{debug, warn};

use crate::config::Source;
use crate::disarmament::Disarmament;
use crate::enforce;
use crate::guard::Input;
use crate::measure::{filesystem, job_memory, payloads, scratch, shared_memory};
use crate::model::{
    Case, Cgroup, Claim, Ending, Entry, Filesystem, Inspection, JobKey, Largest, Order, Resource,
    Space, Survey, WalkId, WalkReport, WalkRequest,
};
use crate::probes::MadeFiles;
use crate::report::server;

/// tokio ends a thread that has been idle for 10 s.
const USE_A_THREAD_EVERY: Duration = Duration::from_secs(6);
/// A verdict or an alarm then goes out without the name of a process.
const SEARCH_DEADLINE: Duration = Duration::from_secs(5);

pub enum Finished {
    Input(Input),
    /// For the journal alone.
    Entry(Box<Entry>),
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
            let outcome = survey.await.map_err(describe);
            let census = outcome.iter().flat_map(|survey| &survey.census);
            census.filter_map(|census| census.service_user).for_each(server::admit);
            let input = Input::Survey { began, outcome: Box::new(outcome) };
            let _ = results.send(Finished::Input(input)).await;
        });
    }

    pub fn inspect(
        &self,
        mut case: Box<Case>,
        cgroups: Vec<Cgroup>,
        started: SystemTime,
        is_a_pilot: bool,
    ) {
        let (results, made_files) = (self.results.clone(), self.made_files.clone());
        let is_for_memory = case.supply.resource == Resource::Memory;
        let look = spawn_blocking(move || {
            let mut found = Inspection::default();
            if is_for_memory {
                found.processes = job_memory::largest_processes_in(&cgroups);
                found.leftovers = Some(shared_memory::left_by(&cgroups, started, &*made_files));
            }
            Inspection { payloads: is_a_pilot.then(|| payloads::list(&cgroups)), ..found }
        });
        tokio::spawn(async move {
            if let Ok(Ok(inspection)) = timeout(SEARCH_DEADLINE, look).await {
                case.inspection = inspection;
            }
            let _ = results.send(Finished::Input(Input::Inspected(case))).await;
        });
    }

    pub fn name_the_largest_outsider(&self, mut entry: Box<Entry>, jobs: Vec<Cgroup>) {
        let results = self.results.clone();
        let look = spawn_blocking(move || job_memory::largest_process_outside(&jobs));
        tokio::spawn(async move {
            if let Ok(Ok(Some(Largest { name, size }))) = timeout(SEARCH_DEADLINE, look).await {
                entry.message += &format!(" (largest process there: {name}, {size})");
            }
            let _ = results.send(Finished::Entry(entry)).await;
        });
    }

    pub fn force_out(
        &mut self,
        job: JobKey,
        claim: Box<Claim>,
        attempt: BoxFuture<'static, Result<()>>,
    ) {
        let (results, mut task) = (self.results.clone(), JoinSet::new());
        task.spawn(async move {
            if let Err(error) = attempt.await {
                let alarm = Entry::alarm(format!("it cannot be forced out: {error:#}"));
                let _ = results.send(Finished::Entry(Box::new(alarm.about(&claim)))).await;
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
            let entry = Entry::outcome_of(&order, answer.await);
            let _ = results.send(Finished::Entry(Box::new(entry))).await;
            let _ = results.send(Finished::Input(Input::OutcomeKnown(order))).await;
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

    pub fn rank_for_the_oom_killer(&self, cgroups: Vec<Cgroup>, is_first: bool) {
        spawn_blocking(move || enforce::rank_for_the_oom_killer(&cgroups, is_first));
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
