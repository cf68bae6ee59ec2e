//! Turns the daemon's steps into the lines of a recording.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};

use super::format::{
    self, Changes, JobFacts, Line, PassedVerdict, Step, SupplyFacts, UseFacts, VERSION,
};
use crate::config::Config;
use crate::model::{Decision, JobKey, Moment, Resource, Supply};

const MOST_STEPS_WAITING: usize = 256;

pub struct Recorder {
    writer: SyncSender<Vec<Line>>,
    written: Option<Written>,
}

#[derive(Default)]
struct Written {
    config: Option<Config>,
    jobs: BTreeMap<JobKey, JobFacts>,
    users: BTreeMap<Resource, BTreeMap<JobKey, UseFacts>>,
}

impl Recorder {
    pub fn new() -> (Self, Receiver<Vec<Line>>) {
        let (writer, steps) = sync_channel(MOST_STEPS_WAITING);
        (Self { writer, written: None }, steps)
    }

    /// Never waits. A step that the writer has no room for is dropped, and a new run begins.
    /// Returns whether the writer is still there.
    pub fn record(&mut self, config: &Config, moment: Moment, decisions: &[Decision]) -> bool {
        let mut lines = Vec::new();
        let written = self.written.get_or_insert_with(|| {
            lines.push(Line::CondorWatchdogRecording { version: VERSION });
            Written::default()
        });
        if written.config.as_ref() != Some(config) {
            lines.extend(toml::to_string(config).map(Line::Settings));
            written.config = Some(config.clone());
        }
        lines.push(Line::Step(written.step(moment, decisions)));
        let sent = self.writer.try_send(lines);
        self.written.take_if(|_| sent.is_err());
        !matches!(sent, Err(TrySendError::Disconnected(_)))
    }
}

impl Written {
    fn step(&mut self, moment: Moment, decisions: &[Decision]) -> Step {
        let supplies = &moment.snapshot.supplies;
        let verdicts = supplies.iter().zip(decisions).flat_map(|(supply, decision)| {
            decision.verdicts().map(|verdict| PassedVerdict {
                job: verdict.job,
                resource: supply.resource,
                action: verdict.action,
                cause: verdict.cause(),
            })
        });
        let step = Step {
            uptime_ns: moment.snapshot.time.as_nanos() as u64,
            clock_ns: format::nanoseconds_since_1970(moment.clock),
            jobs: changes(
                &mut self.jobs,
                moment.jobs.iter().map(|(key, job)| (*key, JobFacts::of(job))).collect(),
            ),
            supplies: supplies
                .iter()
                .zip(moment.sizes)
                .map(|(it, size)| self.supply(it, size))
                .collect(),
            verdicts: verdicts.collect(),
        };
        // So that the verdict's end is a change, even if it comes before the next step.
        for verdict in &step.verdicts {
            self.jobs.entry(verdict.job).and_modify(|job| job.is_sentenced = true);
        }
        step
    }

    fn supply(&mut self, supply: &Supply, (total, cores): (u64, u32)) -> SupplyFacts {
        let users = supply.users.iter().map(|user| (user.job, UseFacts::of(user))).collect();
        SupplyFacts {
            resource: supply.resource,
            total,
            cores,
            headroom: supply.headroom,
            reserve: supply.reserve.0,
            is_settled: supply.is_settled,
            is_thrashing: supply.is_thrashing,
            may_evict: supply.may_evict,
            arriving: supply.arriving,
            left_behind: supply.left_behind,
            under_way: supply.under_way,
            outside_growth: supply.outside_growth,
            outside_rate: supply.outside_rate,
            users: changes(self.users.entry(supply.resource).or_default(), users),
        }
    }
}

fn changes<T: Clone + PartialEq>(
    written: &mut BTreeMap<JobKey, T>,
    now: BTreeMap<JobKey, T>,
) -> Changes<T> {
    let differing = now.iter().filter(|(job, facts)| written.get(job) != Some(facts));
    let set = differing.map(|(job, facts)| (*job, facts.clone())).collect();
    let gone = written.keys().filter(|job| !now.contains_key(job)).copied().collect();
    *written = now;
    Changes { set, gone }
}
