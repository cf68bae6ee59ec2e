//! The startd's configuration, and the records that it reacts to. The two must agree.

use std::path::Path;

use crate::model::{Action, Text};
use crate::scheduler::Order;

/// Sent to every slot. The relay's attributes outrank any that a user sets, so nobody else can
/// name a job.
pub const BLANK_RECORD: &str = "WatchdogJob = \"\"\n-\n";

/// Each policy expression, its value for a job with a verdict, and its value if the site has none.
const POLICY: [(&str, &str, &str); 8] = [
    ("PREEMPT", "true", "false"),
    ("KILL", "true", "false"),
    ("WANT_SUSPEND", "false", "false"),
    ("WANT_VACATE", "false", "true"),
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

WATCHDOG_HIT = (isString(MY.WatchdogJob) && MY.WatchdogJob =?= strcat(MY.GlobalJobId, \"/\", MY.JobStart))
",
        binary.display()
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

pub fn record(order: &Order) -> String {
    let literal = |text: &str| text.chars().map(Text::harmless).collect::<String>();
    let slot = literal(&order.slot.0);
    // Records with one tag replace each other, so they do not pile up.
    let tag = slot.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!(
        "SlotMergeConstraint = TARGET.Name == \"{slot}\"\n\
         WatchdogJob = \"{}\"\n\
         WatchdogHold = {}\n\
         WatchdogReason = \"{}\"\n\
         WatchdogSubCode = {}\n\
         - {tag} update:true\n",
        literal(&order.run),
        order.action == Action::Hold,
        literal(&order.reason),
        order.subcode,
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::SlotName;

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn no_text_adds_a_line_or_ends_a_string(text in "[a\"\\\\\n\r =:-]{0,30}") {
            let (slot, run, reason) = (SlotName(text.clone()), text.clone(), text);
            let record = record(&Order { slot, run, action: Action::Hold, reason, subcode: 102 });
            prop_assert_eq!(record.lines().count(), 6);
            prop_assert_eq!(record.matches('"').count(), 6);
            prop_assert!(!record.contains(['\\', '\r']));
        }
    }
}
