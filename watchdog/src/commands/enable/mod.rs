//! `enable` and `disable`: from the installed package to a guarded node, and back.

mod files;
mod node;
mod service;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::condor_config;
use crate::check;
use crate::config::{Config, DEFAULT_PATH, Lenience, Mode, SchedulerKind, Source};
use crate::process::{self, say};
use crate::report::client::Client;
use crate::report::status::Status;
use crate::scheduler::htcondor::{drop_in, installation, site_policy};
use files::FileState;
use node::Node;
use service::ServiceState;

const ENFORCING_FILE: &str = "/etc/condor-watchdog/conf.d/00-enable.toml";
const ENFORCING: &str = "# `condor-watchdog enable` wrote this, and `disable` removes it.\n\
                         mode = \"enforce\"\n";
const DROP_IN_HEADING: &str = "# `condor-watchdog enable` wrote this from /etc/condor-watchdog. \
                               Edit the keys there, and run it again.\n";
/// A startd with many slots takes long to read its configuration.
const TIME_TO_START_GUARDING: Duration = Duration::from_mins(2);

const RESTART_FOR_OVERCOMMIT: &str =
    "The slots follow a change of memory.overcommit only once the startd has been restarted.";

pub async fn enable(is_a_dry_run: bool) -> Result<()> {
    process::require_root("enabling the watchdog")?;
    let source = Source::new(None, false);
    let config = settings_once_enabled(&source)?;
    let wanted = Node { files: files_for(&config).await?, service: ServiceState::ON };
    let present = wanted.as_it_is()?;
    let changes = wanted.changes_from(&present);
    if changes.is_empty() {
        say("Nothing to change.");
    } else if is_a_dry_run {
        changes.iter().for_each(|change| say(format_args!("Would {change}")));
    }
    if is_a_dry_run {
        return Ok(());
    }

    let record = node::recorded()?;
    node::note_for_disable(record.as_ref(), &present)?;
    wanted.keep_the_slots_to_real_memory(&present)?;
    let attempt = async {
        wanted.replace(&present).await?;
        let is_on_guard = |status: &Status| status.guarding && status.mode == Mode::Enforce;
        // If it does not guard by then, `check` says what is wrong.
        let status = Client::status_once(is_on_guard, TIME_TO_START_GUARDING).await?;
        ensure!(status.mode == Mode::Enforce, "the daemon has not taken the new settings");
        check::run(&source.renewed(), false).await
    };
    let advice = match attempt.await {
        Ok(advice) => advice,
        Err(error) if changes.is_empty() => return Err(error),
        Err(error) => {
            let undone = present.restore().await.and_then(|()| node::set_record(record.as_ref()));
            undone.with_context(|| format!("{error:#}; run `condor-watchdog disable`"))?;
            bail!("{error:#}; everything is as it was");
        }
    };
    let restart = config.memory.overcommit.map(|_| RESTART_FOR_OVERCOMMIT.to_owned());
    let fixes = advice.into_iter().filter_map(|finding| finding.fix);
    let left: Vec<_> = fixes.chain(restart).chain(condor_config::cautions(&config)).collect();
    say(format_args!(
        "\nThe watchdog guards this node.{}",
        if left.is_empty() { "" } else { " Left to you:" }
    ));
    left.iter().for_each(|task| say(format_args!("- {task}")));
    Ok(())
}

pub async fn disable() -> Result<()> {
    process::require_root("disabling the watchdog")?;
    let Some(before) = node::recorded()? else {
        say("Nothing to change: `enable` is not in effect here.");
        return Ok(());
    };
    before.keep_the_slots_to_real_memory(&before.as_it_is()?)?;
    before.restore().await?;
    node::set_record(None)?;
    say("Running jobs keep the memory limit with which they have started.");
    Ok(())
}

fn settings_once_enabled(source: &Source) -> Result<Config> {
    let mut config = source.load()?;
    // The main file's mode is overridden. One in conf.d would override ours.
    let origin = source.origin_of("mode")?;
    ensure!(
        config.mode == Mode::Enforce || origin.starts_with(DEFAULT_PATH),
        "{origin}mode is \"observe\": remove that line to enforce"
    );
    config.memory.lenient.get_or_insert(Lenience::UpToTheJobLimit);
    Ok(config)
}

async fn files_for(config: &Config) -> Result<Vec<FileState>> {
    let mut files = vec![FileState::with(ENFORCING_FILE, ENFORCING.into())];
    if config.scheduler.kind == SchedulerKind::Htcondor {
        let text = format!("{DROP_IN_HEADING}{}", drop_in::configuration(config)?);
        let place = installation::place_for_the_drop_in().await?;
        if let Some(by_hand) =
            files::as_it_is(&place)?.text.filter(|it| !it.starts_with(DROP_IN_HEADING))
        {
            installation::require_nothing_lost(&place, &by_hand, &text)?;
        }
        // The daemon keeps this one up to date, but the startd may read it first.
        files.push(FileState::with(site_policy::LENIENT_FILE, site_policy::lenient_file(config)));
        files.push(FileState::with(place, text));
    }
    Ok(files)
}
