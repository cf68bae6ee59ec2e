//! Turns bulletins into the cron records that the drop-in reacts to.

use super::Bulletin;
use crate::model::{Action, SlotName, Text};
use crate::scheduler::Order;

/// Sent to every slot. The relay's attributes outrank any that a user sets, so nobody else can
/// name a job or close the node.
pub const BLANK: &str =
    "WatchdogJob = \"\"\n- update:false\nWatchdogPressure = false\n- node update:false\n";

/// Only a change goes on to the collector at once.
pub fn between(before: &Bulletin, now: &Bulletin) -> String {
    let is_withdrawn = |old: &&Order| now.orders.iter().all(|order| order.slot != old.slot);
    let withdrawals = before.orders.iter().filter(is_withdrawn);
    let withdrawals = withdrawals.map(|old| for_slot(&old.slot, "WatchdogJob = \"\"\n", false));
    let orders = now.orders.iter().map(|order| verdict(order, !before.orders.contains(order)));
    let node = format!(
        "WatchdogPressure = {}\nWatchdogHeartbeat = {}\n- node update:{}\n",
        now.closes_admission,
        now.heartbeat,
        now.closes_admission != before.closes_admission
    );
    orders.chain(withdrawals).chain([node]).collect()
}

fn literal(text: &str) -> String {
    text.chars().map(Text::harmless).collect()
}

fn verdict(order: &Order, is_new: bool) -> String {
    let attributes = format!(
        "WatchdogJob = \"{}\"\nWatchdogHold = {}\nWatchdogReason = \"{}\"\nWatchdogSubCode = {}\n",
        literal(&order.run),
        order.action == Action::Hold,
        literal(&order.reason),
        order.subcode,
    );
    for_slot(&order.slot, &attributes, is_new)
}

fn for_slot(slot: &SlotName, attributes: &str, updates_collector: bool) -> String {
    let slot = literal(&slot.0);
    // Records with one tag replace each other, so they do not pile up.
    let tag = slot.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!(
        "SlotMergeConstraint = TARGET.Name == \"{slot}\"\n{attributes}\
         - {tag} update:{updates_collector}\n"
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn order(text: &str) -> Order {
        let (slot, run, reason) = (SlotName(text.into()), text.into(), text.into());
        Order { slot, run, action: Action::Hold, reason, subcode: 102 }
    }

    #[test]
    fn a_heartbeat_spares_the_collector_and_a_change_does_not() {
        let quiet = Bulletin { heartbeat: 1, ..Bulletin::default() };
        let busy = Bulletin { orders: vec![order("a")], closes_admission: true, heartbeat: 2 };
        let updates = |before, now| between(before, now).matches("update:true").count();
        assert_eq!(
            [updates(&quiet, &quiet), updates(&quiet, &busy), updates(&busy, &busy)],
            [0, 2, 0]
        );
        assert!(between(&busy, &quiet).contains("== \"a\"\nWatchdogJob = \"\"\n"));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn no_text_adds_a_line_or_ends_a_string(text in "[a\"\\\\\n\r =:-]{0,30}") {
            let record = verdict(&order(&text), true);
            prop_assert_eq!(record.lines().count(), 6);
            prop_assert_eq!(record.matches('"').count(), 6);
            prop_assert!(!record.contains(['\\', '\r']));
        }
    }
}
