//! All that `enable` changes on a node, and the record from which `disable` puts it back.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::files::{self, FileState};
use super::service::{self, ServiceState};
use crate::config::Source;
use crate::process::say;
use crate::scheduler::htcondor::daemons;
use crate::scheduler::htcondor::lending::{REAL_MEMORY, UNTIL_A_RESTART};
use crate::state::{self, unless_missing};

/// The node as it was before the first `enable`.
const UNDO_RECORD: &str = "/var/lib/condor-watchdog/before-enable.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Node {
    pub files: Vec<FileState>,
    pub service: ServiceState,
}

pub fn recorded() -> Result<Option<Node>> {
    let damaged = |damage| {
        anyhow::anyhow!(
            "{UNDO_RECORD} is damaged ({damage}): delete it, with the files that `enable` wrote"
        )
    };
    state::read(Path::new(UNDO_RECORD))?.map_err(damaged)
}

pub fn set_record(record: Option<&Node>) -> Result<()> {
    let outcome = match record {
        Some(node) => state::save(Path::new(UNDO_RECORD), node),
        None => unless_missing(fs::remove_file(UNDO_RECORD)).map(drop),
    };
    outcome.with_context(|| format!("writing {UNDO_RECORD}"))
}

/// This comes before any change, so that `disable` can undo an `enable` that was interrupted.
pub fn note_for_disable(earlier: Option<&Node>, present: &Node) -> Result<()> {
    let mut before =
        earlier.cloned().unwrap_or(Node { files: Vec::new(), service: present.service });
    let is_new = |file: &&FileState| before.files.iter().all(|known| known.path != file.path);
    let new: Vec<_> = present.files.iter().filter(is_new).cloned().collect();
    if new.is_empty() {
        return Ok(());
    }
    before.files.extend(new);
    set_record(Some(&before))
}

async fn reconfigure_htcondor() -> Result<()> {
    let further_configs = Source::new(None, false).load().map(|it| it.scheduler.further_configs);
    let names = [daemons::STARTD, daemons::SCHEDD];
    let told = daemons::reconfigure(&names, &further_configs.unwrap_or_default()).await?;
    told.iter().for_each(|name| say(format_args!("Had {name} read its configuration")));
    Ok(())
}

impl Node {
    fn changed_files(&self, present: &Self) -> Vec<&FileState> {
        self.files.iter().filter(|file| !present.files.contains(file)).collect()
    }

    pub fn changes_from(&self, present: &Self) -> Vec<String> {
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

    pub async fn replace(&self, present: &Self) -> Result<()> {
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

    /// This comes before any change that ends the lending, and is not undone.
    pub fn keep_the_slots_to_real_memory(&self, present: &Self) -> Result<()> {
        let lends =
            |file: &&FileState| file.text.as_ref().is_some_and(|it| it.contains(REAL_MEMORY));
        if let Some(drop_in) = present.files.iter().find(lends)
            && !self.files.iter().any(|file| lends(&file))
        {
            let (name, text) = UNTIL_A_RESTART;
            let file = FileState::with(drop_in.path.with_file_name(name), text.into());
            file.put()?;
            let path = file.path.display();
            say(format_args!("Wrote {path}, which can go once the startd has been restarted"));
        }
        Ok(())
    }

    pub async fn restore(&self) -> Result<()> {
        self.replace(&self.as_it_is()?).await
    }

    /// The present state of the same files, and of the service.
    pub fn as_it_is(&self) -> Result<Self> {
        let files = self.files.iter().map(|file| files::as_it_is(&file.path));
        Ok(Self { files: files.collect::<Result<_>>()?, service: ServiceState::now()? })
    }
}
