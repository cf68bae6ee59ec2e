//! The parts of the drop-in that a site chooses: lenience and strict admission.

use crate::config::{
    Config, DEFAULT_MEMORY_RESERVE, DEFAULT_RESERVE_PERCENT, DefaultReserve, Limit, Name,
    Selection, Size, SizeOrShare,
};
use crate::model::Bytes;

/// Makes text stand for itself in a value of HTCondor's configuration.
pub fn without_macros(text: &str) -> String {
    text.replace('$', "$(DOLLAR)")
}

pub const REQUIRE_HEADROOM: &str = "
# While the watchdog enforces, a job starts only if its requests fit into what is really free.
WATCHDOG_ENFORCES = ($(WATCHDOG_LIVES) && member(MY.WatchdogHealth, {\"guarding\", \"degraded\"}))
WATCHDOG_ADMITS = $(WATCHDOG_ADMITS) && (($(WATCHDOG_ENFORCES) && ( \\
    TARGET.RequestMemory > MY.WatchdogMemoryHeadroom - MY.WatchdogMemoryReserve || \\
    TARGET.RequestDisk > MY.WatchdogDiskHeadroom - MY.WatchdogDiskReserve)) =!= true)
";

const CAN_SAVE_ITS_WORK: &str =
    r#"(TARGET.WhenToTransferOutput == "ON_EXIT_OR_EVICT" || TARGET.WantFTOnCheckpoint) =?= true"#;

fn mib(size: Bytes) -> u64 {
    size.0.div_ceil(Bytes::mib(1).0)
}

/// An expression, since one drop-in may serve nodes of many sizes.
pub fn usable_memory(config: &Config) -> String {
    let share = |percent: f64| format!("int($(DETECTED_MEMORY) * {percent:?} / 100)");
    let DefaultReserve { least, most, for_each_cpu } = DEFAULT_MEMORY_RESERVE;
    let reserve = match config.memory.reserve {
        Some(SizeOrShare::Size(Size(size))) => mib(size).to_string(),
        Some(SizeOrShare::Percent(percent)) => share(percent),
        None => {
            let share = share(DEFAULT_RESERVE_PERCENT);
            let [least, most, each] = [least, most, for_each_cpu].map(mib);
            let for_the_cpus =
                format!("min({{$(DETECTED_CPUS) * {each}, $(DETECTED_MEMORY) / 8}})");
            format!("max({{min({{max({{{share}, {least}}}), {most}}}), {for_the_cpus}}})")
        }
    };
    format!("($(DETECTED_MEMORY) - {reserve})")
}

/// The daemon keeps `lenient` of its own limit in this file. Each job's starter reads it anew.
pub const LENIENT_FILE: &str = "/var/lib/condor-watchdog/lenient.conf";

pub fn lenient_file(config: &Config) -> String {
    lenient(config.memory.job_limit.unwrap_or(Limit::None), config)
}

pub fn lenient_as_the_daemon() -> String {
    format!(
        "
# HTCondor's memory limit follows memory.job_limit. The daemon writes this file at each reload.
include ifexist : {LENIENT_FILE}
"
    )
}

pub fn lenient(limit: Limit, config: &Config) -> String {
    let in_mib = |limit| match limit {
        Limit::Size(Size(size)) => mib(size).to_string(),
        Limit::Multiple(times) => format!("MY.Memory * {times:?}"),
        Limit::None => "$(DETECTED_MEMORY)".into(),
    };
    let overrides = config.overrides.iter().filter_map(|it| Some((&it.whom, it.memory_limit?)));
    let ours = overrides.rfold(in_mib(limit), |otherwise, (whom, limit)| {
        format!(
            "ifThenElse({}, {}, {otherwise})",
            covers(whom, "MY.RemoteUser", "MY.AccountingGroup"),
            in_mib(limit)
        )
    });
    let with_grace = match config.grace.0 {
        Some(_) => format!(" * ifThenElse({CAN_SAVE_ITS_WORK}, 1.25, 1)"),
        None => String::new(),
    };
    format!(
        "
# The watchdog's limit for a job, in MiB, with the margin of its grace. HTCondor's own lies just
# above it, and below what the node has, for when the watchdog is down.
WATCHDOG_JOB_LIMIT = (({ours}){with_grace})
CGROUP_MEMORY_LIMIT_POLICY = custom
CGROUP_HARD_MEMORY_LIMIT_EXPR = int(max({{MY.Memory, min({{$(WATCHDOG_JOB_LIMIT) * 1.05 + 32, {}}})}}))
DISABLE_SWAP_FOR_JOB = {}
",
        usable_memory(config),
        !config.memory.job_swap
    )
}

/// `Selection::covers` as a ClassAd expression, in which `==` ignores case and `=?=` does not.
pub fn covers(whom: &Selection, user: &str, group: &str) -> String {
    let test = |name: &Name, attribute: &str, is_group: bool| {
        let ((local, domain), parts) = (name.parts(), format!("splitUserName({attribute})"));
        let (length, local) = (local.len() + 1, without_macros(local));
        let name = match is_group {
            true => format!("substr(strcat({parts}[0], \".\"), 0, {length}) == \"{local}.\""),
            false => format!("{parts}[0] =?= \"{local}\""),
        };
        let domain = domain.map(|it| format!(" && {parts}[1] == \"{}\"", without_macros(it)));
        format!("({name}{}) =?= true", domain.unwrap_or_default())
    };
    let users = whom.users.iter().map(|name| test(name, user, false));
    let groups = whom.groups.iter().map(|name| test(name, group, true));
    users.chain(groups).collect::<Vec<_>>().join(" || ")
}

pub const ACCESS_POINT: &str = r#"# For an access point. Save this in config.d, then run condor_reconfig.
# condor-watchdog evicts a job that can save its work, in place of holding it. This holds such a job
# until it requests what it needed.

WATCHDOG_LACKS_MEMORY = (RequestMemory < WatchdogNeededMemoryUsage) =?= true
WATCHDOG_LACKS_DISK = (RequestDisk < WatchdogNeededDiskUsage) =?= true

SYSTEM_PERIODIC_HOLD_NAMES = $(SYSTEM_PERIODIC_HOLD_NAMES) Watchdog
SYSTEM_PERIODIC_HOLD_Watchdog = JobStatus == 1 && ($(WATCHDOG_LACKS_MEMORY) || $(WATCHDOG_LACKS_DISK))
SYSTEM_PERIODIC_HOLD_Watchdog_SUBCODE = ifThenElse($(WATCHDOG_LACKS_MEMORY), 102, 104)
SYSTEM_PERIODIC_HOLD_Watchdog_REASON = strcat("condor-watchdog: job went too far past its request, ", \
    "and was evicted so that it could save its work. It needs a ", ifThenElse($(WATCHDOG_LACKS_MEMORY), \
    strcat("request_memory of at least ", WatchdogNeededMemoryUsage), \
    strcat("request_disk of at least ", ceiling(WatchdogNeededDiskUsage / 1024.0))), " MiB, or it has a bug.")

# The hold can take a minute, in which the job must not start again.
START_VANILLA_UNIVERSE = ($(START_VANILLA_UNIVERSE:true)) && \
    (JOB.RequestMemory < JOB.WatchdogNeededMemoryUsage) =!= true && \
    (JOB.RequestDisk < JOB.WatchdogNeededDiskUsage) =!= true
"#;
