//! The startd's configuration, which reacts to the relay's records.

use std::path::Path;

use anyhow::{Context, Result};

use super::lending;
use super::order_file::ORDER_FILE;
use super::site_policy::{self, without_macros};
use super::update_ad::METRICS;
use crate::config::{Config, Lenience};

pub const HOW_TO_INSTALL: &str = "Run `condor-watchdog enable`.";

/// Each policy expression, its value for a job with a verdict, and its value if the site has none.
pub const POLICY: [(&str, &str, &str); 8] = [
    ("PREEMPT", "true", "false"),
    ("KILL", "!$(WATCHDOG_SOFT)", "false"),
    ("WANT_SUSPEND", "false", "false"),
    ("WANT_VACATE", "$(WATCHDOG_SOFT)", "true"),
    ("MAXJOBRETIREMENTTIME", "-1", "0"),
    ("WANT_HOLD", "$(WATCHDOG_HOLD)", "false"),
    ("WANT_HOLD_REASON", "$(WATCHDOG_REASON)", "undefined"),
    ("WANT_HOLD_SUBCODE", "$(WATCHDOG_SUBCODE)", "undefined"),
];
/// The first of those have a `_VANILLA` twin, which wins where a site has set it.
const WITH_VANILLA_TWIN: usize = 4;

/// With the site's choices.
pub fn configuration(config: &Config) -> Result<String> {
    let mut text =
        for_every_site(&std::env::current_exe().context("finding this program's own path")?);
    match config.memory.lenient {
        None | Some(Lenience::Off) => {}
        Some(Lenience::UpToTheJobLimit) => text += &site_policy::lenient_as_the_daemon(),
        Some(Lenience::UpTo(limit)) => text += &site_policy::lenient(limit, config),
    }
    text.extend(
        config.memory.overcommit.map(|factor| lending::admission(factor.ceiling(), config)),
    );
    text.extend(config.require_headroom.then_some(site_policy::REQUIRE_HEADROOM));
    text.extend(config.access_point.then(|| format!("\n{}", site_policy::ACCESS_POINT)));
    Ok(text)
}

fn for_every_site(binary: &Path) -> String {
    // HTCondor's arguments escape a quote by doubling it.
    let binary = without_macros(&binary.to_string_lossy()).replace('\'', "''").replace('"', "\"\"");
    let mut text = format!(
        "\
# Lets condor-watchdog hold or evict one job at a time. Other jobs keep the site's own policy.
# Save this as the last file in config.d, then run condor_reconfig.

# A cron job's attributes outrank a user's. The shell sets them even if the program has been removed.
STARTD_CRON_JOBLIST = $(STARTD_CRON_JOBLIST) WATCHDOG
STARTD_CRON_WATCHDOG_EXECUTABLE = /bin/sh
STARTD_CRON_WATCHDOG_ARGS = \"-c 'for name in Job Pressure Health; do echo Watchdog$name = false; done; \\
    echo - update:false; exec \"\"$0\"\" relay' '{binary}'\"
STARTD_CRON_WATCHDOG_JOB_LOAD = 0
STARTD_CRON_WATCHDOG_MODE = WaitForExit
STARTD_CRON_WATCHDOG_PERIOD = 5s
STARTD_JOB_ATTRS = $(STARTD_JOB_ATTRS) NumShadowStarts WhenToTransferOutput WantFTOnCheckpoint \\
    WatchdogNeededMemoryUsage WatchdogNeededDiskUsage

# Each starter copies these figures into its job's ad.
STARTER.STARTD_CRON_WATCHDOG_METRICS = {}

# Off that list, the attributes could be a user's.
WATCHDOG_RELAYED = stringListIMember(\"WATCHDOG\", \"$(STARTD_CRON_JOBLIST)\")
# If the slot's ad named these two, the negotiator would match each idle job by itself.
WATCHDOG_RUN = strcat(eval(\"MY.GlobalJobId\"), \"/\", eval(\"MY.JobStart\"))
WATCHDOG_HIT = (isString(MY.WatchdogJob) && MY.WatchdogJob =?= $(WATCHDOG_RUN) && $(WATCHDOG_RELAYED))
WATCHDOG_HOLD = (MY.WatchdogHold =?= true)
WATCHDOG_SOFT = (MY.WatchdogSoft =?= true)
WATCHDOG_REASON = MY.WatchdogReason
WATCHDOG_SUBCODE = MY.WatchdogSubCode
# A startd that is shutting down runs no cron job. It gets its verdicts from this file.
include ifexist : {ORDER_FILE}

# No job starts while the node is short, or about to be. That lapses a minute after the watchdog's last heartbeat.
# The collector gets no heartbeats, so its copy of the ad is judged as of its arrival.
WATCHDOG_NOW = ifThenElse(isUndefined(MY.LastHeardFrom), time(), MY.LastHeardFrom)
WATCHDOG_LIVES = ($(WATCHDOG_RELAYED) && MY.WatchdogHeartbeat > $(WATCHDOG_NOW) - 60)
WATCHDOG_ADMITS = ((MY.WatchdogPressure && $(WATCHDOG_LIVES)) =!= true)
START = ($(START)) && $(WATCHDOG_ADMITS)

",
        METRICS.map(|name| format!("PEAK:{name}")).join(" ")
    );
    let rule = |name: &str, on_hit: &str, default: &str| {
        format!("{name} = ifThenElse($(WATCHDOG_HIT), {on_hit}, $({name}:{default}))\n")
    };
    for (name, on_hit, default) in POLICY {
        text += &rule(name, on_hit, default);
    }
    for (name, on_hit, default) in &POLICY[..WITH_VANILLA_TWIN] {
        let twin = format!("{name}_VANILLA");
        text += &format!("if defined {twin}\n  {}endif\n", rule(&twin, on_hit, default));
    }
    text
}
