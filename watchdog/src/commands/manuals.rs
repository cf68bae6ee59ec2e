//! `manuals`: writes the man pages and shell completions that go into the packages.

use std::path::Path;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Command;

pub fn write(directory: &Path) -> Result<()> {
    let all = Command::command();
    // Completions would offer the hidden commands too.
    let visible = all.get_subcommands().filter(|it| !it.is_hide_set()).cloned();
    let mut public = clap::Command::new(env!("CARGO_PKG_NAME"))
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(visible);
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut public, env!("CARGO_PKG_NAME"), directory)?;
    }
    Ok(clap_mangen::generate_to(all, directory)?)
}
