//! Puts a recording's steps to the policy, and lists the verdicts.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::Reader;
use super::format::{Line, PassedVerdict, Step, time_at};
use super::scene::Scene;
use crate::config::Config;
use crate::guard::policy::Policy;
use crate::model::{Action, Cause, JobKey, Supply, Text};

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub from: Option<String>,
    pub to: Option<String>,
    pub steps: u64,
    /// A run of the daemon ends with a restart, or with steps that it could not write.
    pub runs: u64,
    pub cut_off: bool,
    pub verdicts: Vec<Preemption>,
    /// Those of the recording that had not been passed by then in the replay.
    pub only_recorded: Vec<Preemption>,
}

#[derive(Debug, Serialize)]
pub struct Preemption {
    pub time: String,
    pub job: Text,
    pub slot: Text,
    pub owner: Option<Text>,
    pub resource: &'static str,
    pub action: Action,
    pub cause: Cause,
    pub used: u64,
    /// The recorded daemon had not just measured it, so the job may have freed some since.
    pub estimated: bool,
    pub asked: u64,
    pub requested: Option<u64>,
    pub headroom: u64,
    /// When the recorded daemon passed a verdict on the job, if it did.
    pub recorded: Option<String>,
}

#[derive(Default)]
struct Run {
    recorded: Option<Config>,
    policy: Option<Policy>,
    scene: Scene,
    uptime_ns: u64,
    /// The jobs that the replay has preempted.
    sentenced: BTreeSet<JobKey>,
    /// Where each job's last verdict is in the report.
    reported: BTreeMap<JobKey, usize>,
}

/// With no `settings`, those that were in effect at each moment apply.
pub fn replay(mut reader: Reader<impl BufRead>, settings: Option<&Config>) -> Result<Report> {
    let (mut report, mut run) = (Report { runs: 1, ..Report::default() }, Run::default());
    while let Some(line) = reader.next()? {
        let outcome = match line {
            Line::CondorWatchdogRecording { .. } => {
                (run, report.runs) = (Run::default(), report.runs + 1);
                Ok(())
            }
            Line::Settings(text) => {
                toml::from_str(&text).map(|it| run.recorded = Some(it)).map_err(|error| {
                    anyhow::anyhow!("its settings are unknown here: {}", Text::new(error.message()))
                })
            }
            Line::Step(step) => run.step(step, settings, &mut report),
        };
        outcome.with_context(|| format!("line {}", reader.line_number))?;
    }
    Ok(Report { cut_off: reader.is_cut_off, ..report })
}

impl Run {
    fn step(&mut self, mut step: Step, other: Option<&Config>, report: &mut Report) -> Result<()> {
        let recorded = self.recorded.as_ref().context("a step comes before any settings")?;
        let config = other.unwrap_or(recorded);
        ensure!(step.uptime_ns >= self.uptime_ns, "its time runs backward");
        self.uptime_ns = step.uptime_ns;
        self.scene.advance(&mut step, &mut self.sentenced);

        let mut snapshot = self.scene.snapshot(&step, recorded, config)?;
        let everyone = (!step.verdicts.is_empty()).then(|| snapshot.supplies.clone());
        self.scene.drop_the_exempt(&mut snapshot, config);
        for supply in &mut snapshot.supplies {
            let arriving = supply.arriving;
            supply.count_as_leaving(&self.sentenced);
            // The recording shows a victim of other settings running on, where it would have gone.
            if !config.draws_the_same_lines_as(recorded) {
                supply.headroom += std::mem::replace(&mut supply.arriving, arriving) - arriving;
            }
        }
        let policy = self.policy.get_or_insert_with(|| Policy::new(config.rules()));
        policy.rules = config.rules();
        let decisions = policy.decide(&snapshot);

        let time = humantime::format_rfc3339_millis(time_at(step.clock_ns)).to_string();
        for (supply, decision) in snapshot.supplies.iter().zip(decisions) {
            for verdict in decision.verdicts() {
                let described =
                    self.describe((verdict.job, verdict.action, verdict.cause()), supply, &time);
                let Some(preemption) = described else { continue };
                self.sentenced.insert(verdict.job);
                self.reported.insert(verdict.job, report.verdicts.len());
                report.verdicts.push(preemption);
            }
        }
        for PassedVerdict { job, resource, action, cause } in step.verdicts {
            if let Some(&at) = self.reported.get(&job).filter(|_| self.sentenced.contains(&job)) {
                report.verdicts[at].recorded = Some(time.clone());
            } else if let Some(supply) =
                everyone.iter().flatten().find(|it| it.resource == resource)
                && let Some(it) = self.describe((job, action, cause), supply, &time)
            {
                report.only_recorded.push(Preemption { recorded: Some(time.clone()), ..it });
            }
        }
        report.steps += 1;
        report.from.get_or_insert_with(|| time.clone());
        report.to = Some(time);
        Ok(())
    }

    fn describe(
        &self,
        (job, action, cause): (JobKey, Action, Cause),
        supply: &Supply,
        time: &str,
    ) -> Option<Preemption> {
        let usage = supply.users.iter().find(|user| user.job == job)?;
        let claim = self.scene.claim(job)?;
        Some(Preemption {
            time: time.into(),
            job: claim.name.clone(),
            slot: Text::new(&claim.slot.0),
            owner: claim.owner.clone(),
            resource: supply.resource.name(),
            action,
            cause,
            used: usage.amount,
            estimated: usage.amount > 0 && !self.scene.was_measured(job, supply.resource),
            asked: usage.ask().at_least,
            requested: usage.terms.map(|terms| terms.requested),
            headroom: supply.headroom,
            recorded: None,
        })
    }
}
