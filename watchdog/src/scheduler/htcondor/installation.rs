//! Where the drop-in belongs in this node's configuration, and whether it may replace what is there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{dump, tool};
use crate::model::Text;

const FILE_NAME: &str = "99-watchdog.conf";
/// Every release's drop-in sets it.
const OUR_MARK: &str = "STARTD_CRON_WATCHDOG_EXECUTABLE";

/// That of an earlier drop-in, as two would both be applied. Otherwise it is read last.
pub async fn place_for_the_drop_in() -> Result<PathBuf> {
    let wanted = format!("^(LOCAL_CONFIG_DIR|{OUR_MARK})$");
    let settings = dump::parse(&tool("condor_config_val", &["-dump", "-verbose", &wanted]).await?);
    if let Some(earlier) = settings.get(OUR_MARK) {
        let file = earlier.place.rsplit_once(", line ").map(|(file, _)| PathBuf::from(file));
        return file.filter(|file| file.is_file()).with_context(|| {
            format!("HTCondor gets a drop-in from {}: remove that one", Text::new(&earlier.place))
        });
    }
    let directories = settings.get("LOCAL_CONFIG_DIR").map_or("", |setting| &setting.value);
    let last = directories.split([',', ' ']).rfind(|directory| !directory.is_empty());
    Ok(Path::new(last.context("HTCondor has no LOCAL_CONFIG_DIR for the drop-in: set one")?)
        .join(FILE_NAME))
}

/// A drop-in that was saved by hand may have been given flags, or the site's own lines.
pub fn require_nothing_lost(file: &Path, saved: &str, new: &str) -> Result<()> {
    let lost = Vec::from_iter(&names_set_in(saved) - &names_set_in(new));
    ensure!(
        lost.is_empty(),
        "{} sets {}, which would be lost: give the flags that it was saved with as keys in \
         /etc/condor-watchdog/conf.d, or move those lines to a file of your own",
        file.display(),
        Text::new(lost.join(", "))
    );
    Ok(())
}

fn names_set_in(text: &str) -> BTreeSet<String> {
    let statements = text.replace("\\\n", " ");
    let lines =
        statements.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    // Any other statement, such as `use` or `include`, counts as a whole.
    lines.map(|line| line.split('=').next().unwrap_or(line).trim().to_uppercase()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::scheduler::htcondor::drop_in::configuration;

    #[test]
    fn a_saved_drop_in_is_replaced_only_if_none_of_its_choices_is_lost() {
        let with = |keys| configuration(&toml::from_str::<Config>(keys).unwrap()).unwrap();
        let replace = |saved: &str, keys| require_nothing_lost(Path::new("f"), saved, &with(keys));
        assert!(replace(include_str!("../../../tests/released/drop-in.conf"), "").is_ok());
        for keys in ["memory.overcommit = 2", "require_headroom = true", "memory.lenient = '3x'"] {
            assert!(replace(&with(keys), keys).is_ok());
            assert!(replace(&with(keys), "memory.lenient = true").is_err(), "{keys}");
        }
        let error = replace(&(with("") + "use ROLE : Execute\n"), "").unwrap_err();
        assert!(error.to_string().contains("USE ROLE"), "{error}");
    }
}
