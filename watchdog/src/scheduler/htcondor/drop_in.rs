//! The startd's configuration, which reacts to the relay's records.

use std::path::Path;

use super::update_ad::METRICS;

pub const HOW_TO_INSTALL: &str = "Save the output of `condor-watchdog condor-config` as the last \
    file in HTCondor's config.d, and run condor_reconfig.";

/// Each policy expression, its value for a job with a verdict, and its value if the site has none.
pub const POLICY: [(&str, &str, &str); 8] = [
    ("PREEMPT", "true", "false"),
    ("KILL", "MY.WatchdogSoft =!= true", "false"),
    ("WANT_SUSPEND", "false", "false"),
    ("WANT_VACATE", "MY.WatchdogSoft =?= true", "true"),
    ("MAXJOBRETIREMENTTIME", "-1", "0"),
    ("WANT_HOLD", "MY.WatchdogHold =?= true", "false"),
    ("WANT_HOLD_REASON", "MY.WatchdogReason", "undefined"),
    ("WANT_HOLD_SUBCODE", "MY.WatchdogSubCode", "undefined"),
];
/// The first of those have a `_VANILLA` twin, which wins where a site has set it.
const WITH_VANILLA_TWIN: usize = 4;

pub fn configuration(binary: &Path) -> String {
    let mut text = format!(
        "\
# Lets condor-watchdog hold or evict one job at a time. Other jobs keep the site's own policy.
# Save this as the last file in config.d, then run condor_reconfig.

STARTD_CRON_JOBLIST = $(STARTD_CRON_JOBLIST) WATCHDOG
STARTD_CRON_WATCHDOG_EXECUTABLE = {}
STARTD_CRON_WATCHDOG_ARGS = relay
STARTD_CRON_WATCHDOG_MODE = WaitForExit
STARTD_CRON_WATCHDOG_PERIOD = 5s
STARTD_JOB_ATTRS = $(STARTD_JOB_ATTRS) NumShadowStarts WhenToTransferOutput WantFTOnCheckpoint \\
    WatchdogNeededMemoryUsage WatchdogNeededDiskUsage

# Each starter copies these figures into its job's ad.
STARTER.STARTD_CRON_WATCHDOG_METRICS = {}

WATCHDOG_HIT = (isString(MY.WatchdogJob) && MY.WatchdogJob =?= strcat(MY.GlobalJobId, \"/\", MY.JobStart))

# No job starts while the node is short, or about to be. That lapses a minute after the watchdog's last heartbeat.
# The collector gets no heartbeats, so its copy of the ad is judged as of its arrival.
WATCHDOG_NOW = ifThenElse(isUndefined(MY.LastHeardFrom), time(), MY.LastHeardFrom)
WATCHDOG_LIVES = (MY.WatchdogHeartbeat > $(WATCHDOG_NOW) - 60)
WATCHDOG_ADMITS = ((MY.WatchdogPressure && $(WATCHDOG_LIVES)) =!= true)
START = ($(START)) && $(WATCHDOG_ADMITS)

",
        binary.display(),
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
