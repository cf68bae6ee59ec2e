//! `check`: is this node protected? Each finding comes with its fix.

pub mod caps;
mod findings;
mod kernel;
mod node;
mod rig;
mod workload;

use std::time::Duration;

use anyhow::Result;

use crate::config::{Config, Mode, Source};
use crate::model::Finding;
use crate::process;
use crate::report::client::Client;
use crate::report::status::Status;
use crate::scheduler;
pub use findings::CouldNotTell;
use findings::Findings;
pub use workload::Workload;

/// A daemon that has just started needs a moment for the relay and its first heartbeat.
const TIME_TO_START_GUARDING: Duration = Duration::from_secs(15);

/// Prints each finding. If the node has passed, it returns those that call for something.
pub async fn run(source: &Source, json: bool) -> Result<Vec<Finding>> {
    let mut findings = Findings::new(json);
    match examine(source, &mut findings).await {
        Err(error) if json => findings.add(Finding::failure(&error)),
        outcome => outcome?,
    }
    findings.conclude()
}

async fn examine(source: &Source, findings: &mut Findings) -> Result<()> {
    process::require_root("trying out the kernel")?;
    let config = source.load()?;
    let scheduler = scheduler::new(&config.scheduler)?;
    let survey = findings.unless_failed(scheduler.survey(Vec::new()).await);
    let execute = survey.as_ref().map(|survey| survey.site.execute.clone()).unwrap_or_default();
    let partitions = node::partitions(&execute, &config, findings);
    let tried = kernel::try_out(&partitions, config.gate, findings).await;
    findings.unless_failed(tried);

    let census = survey.and_then(|survey| findings.unless_failed(survey.census));
    let examined = node::memory_and_promises(&config, census.as_ref(), &partitions, findings);
    findings.unless_failed(examined);
    if census.is_some() {
        let audit = findings.unless_failed(scheduler.audit(&config).await);
        audit.into_iter().flatten().for_each(|finding| findings.add(finding));
    }
    if config.exempt.has_groups() {
        findings.add(Finding::advice(
            "Groups are exempt, and by default a user may submit a job to any group.".into(),
            "Have the schedds assign groups, as `use FEATURE : AssignAccountingGroup` does.".into(),
        ));
    }
    let patience = if findings.has_errors() { Duration::ZERO } else { TIME_TO_START_GUARDING };
    let status = Client::status_once(|status| status.guarding, patience).await;
    if let Some(status) = findings.unless_failed(status) {
        about_the_daemon(&status, &config).into_iter().for_each(|finding| findings.add(finding));
    }
    Ok(())
}

fn about_the_daemon(status: &Status, config: &Config) -> Vec<Finding> {
    let not_guarding = |it| Finding::failure(&anyhow::anyhow!("The daemon is not guarding: {it}"));
    let mut findings: Vec<_> = status.problems.iter().map(not_guarding).collect();
    let is_relay_silent = status.problems.iter().any(|problem| problem.contains("relay"));
    findings.extend(node::selinux_as_a_cause().filter(|_| is_relay_silent));
    let reload = "run `systemctl reload condor-watchdog`, or send the daemon SIGHUP";
    if status.mode == Mode::Observe {
        findings.push(Finding::advice(
            "The daemon only observes: it reports verdicts, and touches no job.".into(),
            format!(
                "To enforce, run `condor-watchdog enable`. Or set mode = \"enforce\", and {reload}."
            ),
        ));
    } else if status.guarding {
        let proof = match config.scheduler.kind {
            crate::config::SchedulerKind::Htcondor => ", and the startd hears it through the relay",
            crate::config::SchedulerKind::Cgroup => "",
        };
        findings.push(Finding::ok(format!("The daemon guards every job{proof}.")));
    }
    // The audit has already spoken of the policy for new jobs.
    findings.extend(caps::about_the_caps(status).filter(|_| !status.caps_new_jobs));
    if status.gate_switched_off == config.gate {
        findings.push(Finding::advice(
            "The daemon was started with another setting of gate.".into(),
            "Run `systemctl restart condor-watchdog`.".into(),
        ));
    }
    findings.extend(status.config_error.iter().map(|error| {
        let what = format!("The daemon kept its old settings: {error}");
        Finding::advice(what, format!("Mend the file, and {reload}."))
    }));
    findings.extend(status.journal_error.iter().map(|error| {
        let what = format!("Events are kept in memory only: {error}");
        Finding::advice(what, "Make room there. The daemon then catches up.".into())
    }));
    findings
}
