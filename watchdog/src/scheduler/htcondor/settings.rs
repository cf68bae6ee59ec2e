//! The few settings of HTCondor's that say where its jobs are.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::model::{Base, Site};

/// Arguments for `condor_config_val`.
const QUERY: [&str; 5] = [
    "-subsystem",
    "STARTD",
    "-expand",
    "-dump",
    "^(STARTD[.])?((SLOT[0-9]+_)?EXECUTE|BASE_CGROUP|STARTD_ADDRESS_FILE)$",
];

#[derive(Debug)]
pub struct Settings {
    base_cgroup: String,
    execute: PathBuf,
    execute_by_slot: BTreeMap<u32, PathBuf>,
    pub startd_address_file: PathBuf,
}

impl Settings {
    pub async fn read() -> Result<Self> {
        Self::parse(&super::tool("condor_config_val", &QUERY).await?)
    }

    pub fn startd_address(&self) -> Result<String> {
        let file = &self.startd_address_file;
        let down = || format!("HTCondor's startd is down: start it ({})", file.display());
        Ok(fs::read_to_string(file).with_context(down)?.lines().next().with_context(down)?.into())
    }

    fn parse(dump: &str) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (name, value) in dump.lines().filter_map(|line| line.split_once(" = ")) {
            let (name, value) = (name.trim().to_uppercase(), value.trim());
            if let Some(name) = name.strip_prefix("STARTD.") {
                values.insert(name.to_owned(), value);
            } else if !value.is_empty() {
                values.entry(name).or_insert(value);
            }
        }
        let value = |name: &str| {
            let value = values.get(name).copied().filter(|value| !value.is_empty());
            value.with_context(|| format!("HTCondor's {name} is not set: set it"))
        };
        let slot_of =
            |name: &str| name.strip_prefix("SLOT")?.strip_suffix("_EXECUTE")?.parse().ok();
        let by_slot = values.iter().filter_map(|(name, path)| Some((slot_of(name)?, path.into())));
        Ok(Self {
            base_cgroup: value("BASE_CGROUP")?.into(),
            execute: value("EXECUTE")?.into(),
            execute_by_slot: by_slot.collect(),
            startd_address_file: value("STARTD_ADDRESS_FILE")?.into(),
        })
    }

    pub fn site(&self) -> Result<Site> {
        let name = self.base_cgroup.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let execute: BTreeSet<_> = self.execute_by_slot.values().chain([&self.execute]).collect();
        Ok(Site { base: Base::named(name)?, execute: execute.into_iter().cloned().collect() })
    }

    pub fn execute_of(&self, slot: u32) -> PathBuf {
        self.execute_by_slot.get(&slot).unwrap_or(&self.execute).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DUMP: &str = "# Parameters with names that match\nBASE_CGROUP = site/htcondor\n\
        EXECUTE = /var/execute\nslot2_execute = /big disk\nSTARTD.EXECUTE = /scratch\n\
        STARTD_ADDRESS_FILE = /log/.startd_address\n";

    #[test]
    fn a_slot_has_its_own_directory_or_the_startds() {
        let settings = Settings::parse(DUMP).unwrap();
        assert_eq!(
            [1, 2].map(|slot| settings.execute_of(slot)),
            ["/scratch", "/big disk"].map(PathBuf::from)
        );
        let site = settings.site().unwrap();
        assert_eq!((site.base.name.as_str(), site.execute.len()), ("htcondor", 2));
    }

    #[test]
    fn a_pool_without_cgroups_is_named_as_such() {
        let error = Settings::parse(&DUMP.replace("site/htcondor", "")).unwrap_err();
        assert!(error.to_string().contains("BASE_CGROUP is not set"));
    }
}
