//! `enable` and `disable`: from the installed package to a guarded node, and back.

mod files;
mod service;

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::condor_config;
use crate::config::{Config, DEFAULT_PATH, Lenience, Mode, SchedulerKind, Source};
use crate::report::client::Client;
use crate::scheduler::htcondor::{daemons, drop_in, installation, site_policy};
use crate::{check, process, state};
use files::FileState;
use service::ServiceState;

const ENFORCING_FILE: &str = "/etc/condor-watchdog/conf.d/00-enable.toml";
const ENFORCING: &str = "# `condor-watchdog enable` wrote this, and `disable` removes it.\n\
                         mode = \"enforce\"\n";
const DROP_IN_HEADING: &str = "# `condor-watchdog enable` wrote this from /etc/condor-watchdog. \
                               Edit the keys there, and run it again.\n";
/// The node as it was before the first `enable`.
const UNDO_RECORD: &str = "/var/lib/condor-watchdog/before-enable.json";
/// A startd with many slots takes long to read its configuration.
const TIME_TO_START_GUARDING: Duration = Duration::from_mins(2);

const RESTART_FOR_OVERCOMMIT: &str =
    "The slots follow a change of memory.overcommit only once the startd has been restarted.";

/// All that `enable` changes.
#[derive(Serialize, Deserialize)]
struct Node {
    files: Vec<FileState>,
    service: ServiceState,
}

/// It goes on whether or not anyone reads this, as it must not stop half-way.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

pub async fn enable(is_a_dry_run: bool) -> Result<()> {
    process::require_root("enabling the watchdog")?;
    let source = Source::new(None, false);
    let config = settings_once_enabled(&source)?;
    let wanted = Node { files: files_for(&config).await?, service: ServiceState::ON };
    let present = Node { files: files::as_they_are(&wanted.files)?, service: ServiceState::now()? };
    let changes = wanted.changes_from(&present);
    if changes.is_empty() {
        say("Nothing to change.");
    } else if is_a_dry_run {
        changes.iter().for_each(|change| say(format_args!("Would {change}")));
    }
    if is_a_dry_run {
        return Ok(());
    }

    let record = files::as_it_is(Path::new(UNDO_RECORD))?;
    note_for_disable(&present)?;
    let attempt = async {
        wanted.replace(&present).await?;
        until_it_guards().await?;
        check::run(&source.renewed(), false).await
    };
    let advice = match attempt.await {
        Ok(advice) => advice,
        Err(error) if changes.is_empty() => return Err(error),
        Err(error) => {
            let undone = present.restore().await.and_then(|()| record.put());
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
    let Some(before) = recorded()? else {
        say("Nothing to change: `enable` is not in effect here.");
        return Ok(());
    };
    before.restore().await?;
    std::fs::remove_file(UNDO_RECORD)?;
    say("Running jobs keep the memory limit with which they have started.");
    if Source::new(None, false).load().is_ok_and(|config| config.memory.overcommit.is_some()) {
        say(RESTART_FOR_OVERCOMMIT);
    }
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

fn recorded() -> Result<Option<Node>> {
    let damaged = |damage| {
        anyhow::anyhow!(
            "{UNDO_RECORD} is damaged ({damage}): delete it, with the files that `enable` wrote"
        )
    };
    state::read(Path::new(UNDO_RECORD))?.map_err(damaged)
}

/// This comes before any change, so that `disable` can undo an `enable` that was interrupted.
fn note_for_disable(present: &Node) -> Result<()> {
    let mut before = recorded()?.unwrap_or(Node { files: Vec::new(), service: present.service });
    let is_new = |file: &&FileState| before.files.iter().all(|known| known.path != file.path);
    let new: Vec<_> = present.files.iter().filter(is_new).cloned().collect();
    if new.is_empty() {
        return Ok(());
    }
    before.files.extend(new);
    state::save(Path::new(UNDO_RECORD), &before).with_context(|| format!("writing {UNDO_RECORD}"))
}

async fn reconfigure_htcondor() -> Result<()> {
    let further_configs = Source::new(None, false).load().map(|it| it.scheduler.further_configs);
    let names = [daemons::STARTD, daemons::SCHEDD];
    let told = daemons::reconfigure(&names, &further_configs.unwrap_or_default()).await?;
    told.iter().for_each(|name| say(format_args!("Had {name} read its configuration")));
    Ok(())
}

async fn until_it_guards() -> Result<()> {
    let start = Instant::now();
    loop {
        let status = Client::status().await?;
        // Past that time, `check` says what is wrong.
        if (status.guarding && status.mode == Mode::Enforce)
            || start.elapsed() > TIME_TO_START_GUARDING
        {
            ensure!(status.mode == Mode::Enforce, "the daemon has not taken the new settings");
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

impl Node {
    fn changed_files(&self, present: &Self) -> Vec<&FileState> {
        self.files.iter().filter(|file| !present.files.contains(file)).collect()
    }

    fn changes_from(&self, present: &Self) -> Vec<String> {
        let files = self.changed_files(present);
        let commands = self.service.commands_from(present.service, !files.is_empty());
        let commands =
            commands.into_iter().map(|verb| format!("run: systemctl {verb} condor-watchdog"));
        let describe = |file: &FileState| {
            format!(
                "write {}:\n{}",
                file.path.display(),
                textwrap::indent(file.text.as_deref().unwrap_or_default(), "    ")
            )
        };
        files.into_iter().map(describe).chain(commands).collect()
    }

    async fn replace(&self, present: &Self) -> Result<()> {
        let files = self.changed_files(present);
        for file in &files {
            file.put()?;
            say(format_args!(
                "{} {}",
                if file.text.is_some() { "Wrote" } else { "Removed" },
                file.path.display()
            ));
        }
        // The service follows its files even if HTCondor cannot.
        let reconfigured = if files.is_empty() { Ok(()) } else { reconfigure_htcondor().await };
        for verb in self.service.commands_from(present.service, !files.is_empty()) {
            service::run(verb)?;
            say(format_args!("Ran systemctl {verb} condor-watchdog"));
        }
        reconfigured
    }

    async fn restore(&self) -> Result<()> {
        self.replace(&Self {
            files: files::as_they_are(&self.files)?,
            service: ServiceState::now()?,
        })
        .await
    }
}
