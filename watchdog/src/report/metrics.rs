//! Prometheus metrics. Labels name slots and partitions, never jobs or users, so they are bounded.

use anyhow::Result;
use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, TextEncoder,
};

use super::status::{JobStatus, LendingStatus, ResourceStatus, Status};
use crate::config::Mode;
use crate::model::{Capability, Cause, Entry, EntryKind, JobState, Resource, lacks};

const PREFIX: &str = "condor_watchdog";
const MOST_SLOTS: usize = 1024;
const PAUSE_BUCKETS: [f64; 8] = [0.01, 0.05, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0];

/// What is counted from the journal's entries since the daemon started.
#[derive(Clone)]
pub struct Totals {
    verdicts: IntCounterVec,
    alarms: IntCounter,
    pauses: Histogram,
    freezes: IntCounter,
}

impl Totals {
    pub fn new() -> Result<Self> {
        let verdicts = IntCounterVec::new(
            Opts::new("verdicts_total", "Verdicts. One that is not enforced was only reported."),
            &["resource", "cause", "enforced"],
        )?;
        // A series that first appears at 1 shows no increase.
        for resource in
            [Resource::Memory, Resource::Disk(0), Resource::Inodes(0)].map(Resource::name)
        {
            for cause in Cause::ALL {
                for enforced in ["true", "false"] {
                    verdicts.with_label_values(&[resource, cause.name(), enforced]);
                }
            }
        }
        let pauses = HistogramOpts::new("pause_seconds", "Pauses that ended with no verdict.");
        Ok(Self {
            verdicts,
            alarms: IntCounter::new("alarms_total", "Alarms, which the events command explains.")?,
            freezes: IntCounter::new("freezes_total", "Pauses of jobs that could not be slowed.")?,
            pauses: Histogram::with_opts(pauses.buckets(PAUSE_BUCKETS.into()))?,
        })
    }

    pub fn count(&self, entry: &Entry) {
        if let (Some(resource), Some(cause)) = (&entry.resource, entry.cause) {
            let enforced = (entry.enforced == Some(true)).to_string();
            self.verdicts.with_label_values(&[resource, cause.name(), &enforced]).inc();
        }
        self.alarms.inc_by((entry.kind == EntryKind::Alarm).into());
        self.freezes.inc_by(entry.frozen_because.is_some().into());
        entry.paused_seconds.into_iter().for_each(|seconds| self.pauses.observe(seconds));
    }
}

/// One scrape's metrics. Starting anew each time drops the series of slots that are gone.
struct Page(Registry);

impl Page {
    fn add(&self, metric: impl Collector + 'static) -> Result<()> {
        Ok(self.0.register(Box::new(metric))?)
    }

    fn gauges<'a, const N: usize>(
        &self,
        metric: (&str, &str),
        labels: [&str; N],
        values: impl IntoIterator<Item = ([&'a str; N], u64)>,
    ) -> Result<()> {
        self.real_gauges(metric, labels, values.into_iter().map(|(labels, it)| (labels, it as f64)))
    }

    fn real_gauges<'a, const N: usize>(
        &self,
        (name, help): (&str, &str),
        labels: [&str; N],
        values: impl Iterator<Item = ([&'a str; N], f64)>,
    ) -> Result<()> {
        let gauges = GaugeVec::new(Opts::new(name, help), &labels)?;
        for (labels, value) in values {
            gauges.with_label_values(&labels).add(value);
        }
        self.add(gauges)
    }

    fn health(&self, status: &Status) -> Result<()> {
        let flags = [
            ("guarding", "1 if the status command succeeds.", status.guarding),
            ("observing", "1 in observe mode.", status.mode == Mode::Observe),
            ("disarmed", "1 while disarmed.", status.disarmed_until.is_some()),
            ("admission_closed", "1 while no new job may start.", status.admission_closed),
            (
                "scheduler_limit_first",
                "1 while the scheduler's memory limit would end a job before the watchdog acts.",
                status.scheduler_limit_first,
            ),
            ("gate", "1 if the gate is attached.", status.gate),
            ("gate_switched_off", "1 under gate = false.", status.gate_switched_off),
            ("config_ok", "0 if the last reload was refused.", status.config_error.is_none()),
            ("journal_ok", "0 while events cannot be saved.", status.journal_error.is_none()),
        ];
        for (name, help, is_set) in flags {
            self.gauges((name, help), [], [([], is_set.into())])?;
        }
        let names = Capability::ALL.map(|capability| (capability.name(), capability));
        let missing =
            names.iter().map(|(name, it)| ([name.as_str()], lacks(&status.missing, *it).into()));
        self.gauges(
            ("capability_missing", "1 if the kernel does not give it."),
            ["capability"],
            missing,
        )?;
        let unguarded = status.unguarded_jobs.len() as u64;
        self.gauges(("unguarded_jobs", "Jobs that are not guarded."), [], [([], unguarded)])?;
        let in_state = |state| status.jobs.iter().filter(|job| job.state == state).count() as u64;
        let states = JobState::ALL.map(|state| ([state.name()], in_state(state)));
        self.gauges(("jobs", "Jobs in each state."), ["state"], states)?;
        let drops = [
            ("dropped_events_total", "Events lost by the ring buffer.", status.dropped_events),
            ("dropped_entries_total", "Entries that did not fit a map.", status.dropped_entries),
        ];
        drops.into_iter().try_for_each(|(name, help, count)| {
            let counter = IntCounter::new(name, help)?;
            counter.inc_by(count);
            self.add(counter)
        })
    }

    fn lending(&self, status: &Status) -> Result<()> {
        let of_the_node = |metric, value: fn(&LendingStatus) -> u64| {
            self.gauges(metric, [], status.lending.iter().map(|it| ([], value(it))))
        };
        of_the_node(("lending_room_bytes", "The largest request that could borrow."), |it| {
            it.room
        })?;
        of_the_node(("lent_bytes", "The borrowers' requests."), |it| it.lent)?;
        let borrowers = status.jobs.iter().filter(|job| job.borrower).take(MOST_SLOTS);
        let slots = borrowers.filter_map(|job| Some(([job.slot.as_ref()?.as_str()], 1)));
        self.gauges(("slot_borrows", "1 for each slot whose job is a borrower."), ["slot"], slots)
    }

    fn resources(&self, all: &[ResourceStatus]) -> Result<()> {
        fn labels(it: &ResourceStatus) -> [&str; 2] {
            [&it.resource, it.path.as_deref().unwrap_or_default()]
        }
        let each = |metric, has_it: fn(&str) -> bool, value: fn(&ResourceStatus) -> u64| {
            let rows =
                all.iter().filter(|it| has_it(&it.resource)).map(|it| (labels(it), value(it)));
            self.gauges(metric, ["resource", "path"], rows)
        };
        let seconds =
            |it: &ResourceStatus| it.seconds_to_reserve.map_or(f64::INFINITY, |it| it as f64);
        self.real_gauges(
            ("time_to_reserve_seconds", "The forecast, from steady growth."),
            ["resource", "path"],
            all.iter().map(|it| (labels(it), seconds(it))),
        )?;
        each(
            ("warning", "1 while a leak is about to make it short."),
            |_| true,
            |it| it.warning.into(),
        )?;
        let (bytes, inodes) = (|it: &str| it != "inodes", |it: &str| it == "inodes");
        each(("headroom_bytes", "Available memory, or free space."), bytes, |it| it.headroom)?;
        each(("reserve_bytes", "The headroom to keep."), bytes, |it| it.reserve)?;
        each(("headroom_inodes", "Free inodes."), inodes, |it| it.headroom)?;
        each(("reserve_inodes", "The free inodes to keep."), inodes, |it| it.reserve)?;
        each(("short", "1 while the resource is short."), |_| true, |it| it.short.into())
    }

    fn slots(&self, jobs: &[JobStatus]) -> Result<()> {
        let slots = jobs.iter().filter_map(|job| Some((job.slot.as_ref()?.as_str(), job)));
        let slots = slots.take(MOST_SLOTS);
        let uses = slots
            .clone()
            .flat_map(|(slot, job)| [([slot, "memory"], &job.memory), ([slot, "disk"], &job.disk)]);
        let labels = ["slot", "resource"];
        let used = uses.clone().filter_map(|(labels, it)| Some((labels, it.used?)));
        self.gauges(("slot_used_bytes", "What the slot's job uses."), labels, used)?;
        let growth = uses.clone().map(|(labels, it)| (labels, it.growth_per_second));
        self.gauges(("slot_growth_bytes_per_second", "The job's steady growth."), labels, growth)?;
        let requested = uses.filter_map(|(labels, it)| Some((labels, it.requested?)));
        self.gauges(("slot_requested_bytes", "The slot's size."), labels, requested)?;
        let inodes = slots.filter_map(|(slot, job)| Some(([slot], job.inodes.used?)));
        self.gauges(("slot_used_inodes", "The job's files and directories."), ["slot"], inodes)
    }
}

pub fn render(status: &Status, totals: &Totals) -> Result<String> {
    let page = Page(Registry::new_custom(Some(PREFIX.into()), None)?);
    page.health(status)?;
    page.resources(&status.resources)?;
    page.lending(status)?;
    page.slots(&status.jobs)?;
    page.add(totals.verdicts.clone())?;
    page.add(totals.alarms.clone())?;
    page.add(totals.pauses.clone())?;
    page.add(totals.freezes.clone())?;
    let now = crate::state::seconds_since_1970();
    page.gauges(("updated_timestamp_seconds", "When these figures were taken."), [], [([], now)])?;
    Ok(TextEncoder::new().encode_to_string(&page.0.gather())?)
}
