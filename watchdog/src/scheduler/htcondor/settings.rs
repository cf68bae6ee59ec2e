//! The node's startds, and the few settings of each that say where its jobs are.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::ads::Query;
use super::dump::{self, Dump, Setting};
use super::lending::REAL_MEMORY;
use super::slots::Slot;
use super::{TOOL_DEADLINE, output_of};
use crate::model::{Base, Bytes, CapPolicy, SchedulerLimits, Site};

/// With any prefix, such as a subsystem's or a local name.
const WANTED: &str = "^([A-Z0-9_]+[.])?((SLOT[0-9]+_)?EXECUTE|BASE_CGROUP|STARTD_ADDRESS_FILE|\
    DAEMON_LIST|CGROUP_MEMORY_LIMIT_POLICY|DISABLE_SWAP_FOR_JOB|STARTD_ENFORCE_DISK_LIMITS|\
    WATCHDOG_RUN|WATCHDOG_REAL_MEMORY)$";

/// Those of one startd.
#[derive(Debug)]
pub struct Settings {
    /// `None` for the configuration that HTCondor's tools find by themselves.
    config: Option<PathBuf>,
    base_cgroup: String,
    execute: PathBuf,
    execute_by_slot: BTreeMap<u32, PathBuf>,
    pub startd_address_file: PathBuf,
    /// As each job's starter will read it from the files, whatever the startd has.
    pub memory_policy: String,
    pub limits: SchedulerLimits,
    /// A drop-in of an earlier release does not.
    pub reads_the_order_file: bool,
    /// `None` unless the drop-in has it lend memory.
    pub real_memory: Option<Bytes>,
}

pub struct Startds {
    /// Those of the usual configuration come first. There is at least one.
    pub found: Vec<Settings>,
    /// Why the settings of others could not be read.
    pub gaps: Vec<String>,
}

pub async fn of_all_startds(further_configs: &[PathBuf]) -> Result<Startds> {
    let mut all = of_one_master(None).await?;
    for config in further_configs {
        let further = of_one_master(Some(config)).await.unwrap_or_else(|error| vec![Err(error)]);
        all.extend(further.into_iter().map(|it| it.with_context(|| config.display().to_string())));
    }
    let (mut found, mut gaps) = (Vec::<Settings>::new(), Vec::new());
    for startd in all {
        match startd {
            Ok(new) if found.iter().any(|it| it.startd_address_file == new.startd_address_file) => {
            }
            Ok(new) => found.push(new),
            Err(error) => gaps.push(format!("{error:#}")),
        }
    }
    ensure!(!found.is_empty(), gaps.join("; "));
    Ok(Startds { found, gaps })
}

async fn of_one_master(config: Option<&Path>) -> Result<Vec<Result<Settings>>> {
    let plain = read_dump(config, None).await?;
    let mut startds = Vec::new();
    for local_name in startds_in(&plain) {
        startds.push(match local_name {
            Some(name) => Settings::read(config, &name).await.context(name),
            None => Settings::parse(&plain, config, None),
        });
    }
    Ok(startds)
}

async fn read_dump(config: Option<&Path>, local_name: Option<&str>) -> Result<Dump> {
    let mut command = tool_for(config, "condor_config_val");
    command.args(local_name.into_iter().flat_map(|name| ["-local-name", name]));
    command.args(["-subsystem", "STARTD", "-expand", "-dump", WANTED]);
    Ok(dump::parse(&output_of(command, TOOL_DEADLINE).await?))
}

fn tool_for(config: Option<&Path>, program: &str) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(program);
    command.envs(config.map(|path| ("CONDOR_CONFIG", path)));
    command
}

/// Their local names. A startd that has one can be asked only if it has an address file of its own.
fn startds_in(dump: &Dump) -> Vec<Option<String>> {
    let list = dump.get("DAEMON_LIST").map_or("", |list| &list.value);
    let is_listed = |daemon: &str| list.split([' ', ',']).any(|it| it.eq_ignore_ascii_case(daemon));
    // A pool's common settings may describe one that this node does not start.
    let local_name = |(name, file): (&String, &Setting)| {
        let prefix = name.strip_suffix(".STARTD_ADDRESS_FILE")?;
        let is_here = is_listed(prefix) || Path::new(&file.value).exists();
        (prefix != "STARTD" && is_here).then(|| Some(prefix.to_owned()))
    };
    let named: Vec<_> = dump.iter().filter_map(local_name).collect();
    let plain = (is_listed("STARTD") || named.is_empty()).then_some(None);
    plain.into_iter().chain(named).collect()
}

/// The probes watch one base, which is the first startd's.
pub fn site(startds: &[Settings]) -> Result<Site> {
    let base = startds.first().context("there is no startd")?.base()?;
    let execute: BTreeSet<_> = startds.iter().flat_map(Settings::execute_directories).collect();
    let limits = SchedulerLimits {
        memory: startds.iter().map(|startd| startd.limits.memory).max().unwrap_or_default(),
        has_volumes: startds.iter().any(|startd| startd.limits.has_volumes),
    };
    Ok(Site { base, execute: execute.into_iter().collect(), limits })
}

impl Settings {
    pub async fn read(config: Option<&Path>, local_name: &str) -> Result<Self> {
        Self::parse(&read_dump(config, Some(local_name)).await?, config, Some(local_name))
    }

    /// Runs one of HTCondor's tools under this startd's configuration.
    pub async fn tool(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let mut command = tool_for(self.config.as_deref(), program);
        command.args(arguments);
        output_of(command, TOOL_DEADLINE).await
    }

    /// Straight from the startd.
    pub async fn slots(&self, query: Query) -> Result<Vec<Slot>> {
        const SILENT: &str = "HTCondor's startd does not answer: see its StartLog";
        let mut command = tool_for(self.config.as_deref(), "condor_status");
        command.args(["-direct", &self.startd_address()?]).args(query.arguments());
        let printed = output_of(command, TOOL_DEADLINE).await.context(SILENT)?;
        let slots: Vec<_> = query.ads(&printed).filter_map(Slot::of).collect();
        ensure!(!slots.is_empty(), SILENT);
        Ok(slots)
    }

    pub fn startd_address(&self) -> Result<String> {
        let file = &self.startd_address_file;
        let down = || format!("HTCondor's startd is down: start it ({})", file.display());
        Ok(fs::read_to_string(file).with_context(down)?.lines().next().with_context(down)?.into())
    }

    fn parse(dump: &Dump, config: Option<&Path>, local_name: Option<&str>) -> Result<Self> {
        let mut values = BTreeMap::new();
        // Each prefix overrides those before it.
        let own_prefix = local_name.map(|name| format!("{}.", name.to_uppercase()));
        for prefix in ["".into(), "STARTD.".into()].into_iter().chain(own_prefix) {
            for (name, Setting { value, .. }) in dump {
                values.extend(name.strip_prefix(&prefix).map(|name| (name, value.as_str())));
            }
        }
        values.retain(|_, value| !value.is_empty());
        let value = |name: &str| {
            values
                .get(name)
                .copied()
                .with_context(|| format!("HTCondor's {name} is not set: set it"))
        };
        let slot_of =
            |name: &str| name.strip_prefix("SLOT")?.strip_suffix("_EXECUTE")?.parse().ok();
        let by_slot = values.iter().filter_map(|(name, path)| Some((slot_of(name)?, path.into())));
        let of_the_starter = |name: &str| {
            let value = values.get(&*format!("STARTER.{name}")).or(values.get(name));
            value.map(|value| value.to_lowercase()).unwrap_or_default()
        };
        let memory_policy = of_the_starter("CGROUP_MEMORY_LIMIT_POLICY");
        let memory = match &*memory_policy {
            "hard" if of_the_starter("DISABLE_SWAP_FOR_JOB") == "true" => CapPolicy::AtTheRequest,
            "hard" => CapPolicy::AtTheRequestThenSwap,
            _ => CapPolicy::Loose,
        };
        let has_volumes = of_the_starter("STARTD_ENFORCE_DISK_LIMITS") == "true";
        Ok(Self {
            config: config.map(Path::to_owned),
            base_cgroup: value("BASE_CGROUP")?.into(),
            execute: value("EXECUTE")?.into(),
            execute_by_slot: by_slot.collect(),
            startd_address_file: value("STARTD_ADDRESS_FILE")?.into(),
            memory_policy,
            limits: SchedulerLimits { memory, has_volumes },
            reads_the_order_file: values.contains_key("WATCHDOG_RUN"),
            real_memory: values.get(REAL_MEMORY).and_then(|it| it.parse().ok()).map(Bytes::mib),
        })
    }

    fn base(&self) -> Result<Base> {
        Base::named(self.base_cgroup.trim_end_matches('/').rsplit('/').next().unwrap_or_default())
    }

    pub fn require_base(&self, watched: &Base) -> Result<()> {
        ensure!(
            self.base()? == *watched,
            "the startd of {} is not guarded: end its BASE_CGROUP in {}, as the first one's does",
            self.execute.display(),
            watched.name
        );
        Ok(())
    }

    pub fn execute_directories(&self) -> Vec<PathBuf> {
        let all: BTreeSet<_> = self.execute_by_slot.values().chain([&self.execute]).collect();
        all.into_iter().cloned().collect()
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
        let settings = Settings::parse(&dump::parse(DUMP), None, None).unwrap();
        assert_eq!(
            [1, 2].map(|slot| settings.execute_of(slot)),
            ["/scratch", "/big disk"].map(PathBuf::from)
        );
        let site = site(&[settings]).unwrap();
        assert_eq!((site.base.name.as_str(), site.execute.len()), ("htcondor", 2));
    }

    #[test]
    fn a_startd_with_a_local_name_has_its_own_settings_and_may_be_the_only_one() {
        let dump = format!("{DUMP}Second.EXECUTE = /other\nSECOND.STARTD_ADDRESS_FILE = /log/2\n");
        let second = Settings::parse(&dump::parse(&dump), None, Some("second")).unwrap();
        assert_eq!(
            [second.execute_of(1), second.startd_address_file],
            ["/other", "/log/2"].map(PathBuf::from)
        );
        let with_list = |list| startds_in(&dump::parse(&format!("{dump}DAEMON_LIST = {list}\n")));
        assert_eq!(with_list("MASTER,startd SECOND"), [None, Some("SECOND".into())]);
        assert_eq!(with_list("MASTER SECOND"), [Some("SECOND".into())]);
        assert_eq!(with_list("MASTER STARTD"), [None]);
    }

    #[test]
    fn a_hard_limit_spills_to_swap_unless_that_is_disabled() {
        let policy = |more: String| {
            Settings::parse(&dump::parse(&format!("{DUMP}{more}")), None, None)
                .unwrap()
                .limits
                .memory
        };
        let hard = "CGROUP_MEMORY_LIMIT_POLICY = Hard\n";
        assert_eq!(policy(hard.into()), CapPolicy::AtTheRequestThenSwap);
        assert_eq!(policy(format!("{hard}DISABLE_SWAP_FOR_JOB = True")), CapPolicy::AtTheRequest);
        assert_eq!(
            policy(format!("{hard}STARTER.CGROUP_MEMORY_LIMIT_POLICY = none")),
            CapPolicy::Loose
        );
    }

    #[test]
    fn a_pool_without_cgroups_is_named_as_such() {
        let error = Settings::parse(&dump::parse(&DUMP.replace("site/htcondor", "")), None, None)
            .unwrap_err();
        assert!(error.to_string().contains("BASE_CGROUP is not set"));
    }
}
