//! Turns bulletins into the cron records that the drop-in reacts to.
//!
//! A cron job's attributes outrank any that a user sets with `condor_update_machine_ad`, and stay when it
//! ends. The relay's begins by blanking them on every slot, even if the program has been removed. If the
//! relay is not on the startd's list of cron jobs, the drop-in ignores them.

use super::orders::WrittenOrder;
use super::{Bulletin, lending};
use crate::model::{LastVerdict, Room, SlotName, Text};

/// Sent to every slot. The relay's attributes outrank any that a user sets, so nobody else can
/// name a job or close the node.
pub const BLANK: &str = "WatchdogJob = \"\"\n- update:false\nWatchdogPressure = false\n\
     WatchdogHealth = \"down\"\n- node update:false\n";

/// Only a change goes on to the collector at once.
pub fn between(before: &Bulletin, now: &Bulletin) -> String {
    let is_withdrawn = |old: &&WrittenOrder| now.orders.iter().all(|order| order.slot != old.slot);
    let withdrawals = before.orders.iter().filter(is_withdrawn);
    let withdrawals = withdrawals.map(|old| for_slot(&old.slot, "WatchdogJob = \"\"\n", false));
    let orders = now.orders.iter().map(|order| verdict(order, !before.orders.contains(order)));
    let has_loans = before.ad.loans.is_some() || now.ad.loans.is_some();
    let loans = if has_loans { lending::attributes(now.ad.loans.as_ref()) } else { String::new() };
    let node = format!("{}{loans}- node update:{}\n", node_attributes(now), is_news(before, now));
    orders.chain(withdrawals).chain([node]).collect()
}

/// Whether the node's state has changed in a way that matters to matchmaking, or to `pool`.
pub fn is_news(before: &Bulletin, now: &Bulletin) -> bool {
    let state = |it: &Bulletin| (it.closes_admission, it.ad.health);
    state(now) != state(before)
        || (now.ad.verdicts.last.is_some() && now.ad.verdicts.last != before.ad.verdicts.last)
        || has_cleared(before.ad.memory, now.ad.memory)
        || has_cleared(before.ad.disk, now.ad.disk)
        || lending::has_changed(before.ad.loans.as_ref(), now.ad.loans.as_ref())
}

pub fn has_new_order(before: &Bulletin, now: &Bulletin) -> bool {
    now.orders.iter().any(|order| !before.orders.contains(order))
}

/// The figure is the first, or a large job has left. The startd's own update about that still has
/// the old headroom, which would keep new jobs away under `--require-headroom`.
fn has_cleared(before: Option<Room>, now: Option<Room>) -> bool {
    now.is_some_and(|now| before.is_none_or(|it| now.headroom / 2 > it.headroom.max(now.reserve)))
}

/// Sizes are in HTCondor's units: MiB for memory and KiB for disk.
fn node_attributes(bulletin: &Bulletin) -> String {
    let Bulletin { closes_admission, heartbeat, ad, .. } = bulletin;
    let room = |name: &str, room: Option<Room>, shift: u32| {
        let [headroom, reserve] = [room.map(|it| it.headroom), room.map(|it| it.reserve)]
            .map(|size| size.map_or("undefined".into(), |size| (size >> shift).to_string()));
        format!("Watchdog{name}Headroom = {headroom}\nWatchdog{name}Reserve = {reserve}\n")
    };
    format!(
        "WatchdogPressure = {closes_admission}\nWatchdogHeartbeat = {heartbeat}\n\
         WatchdogHealth = \"{}\"\n{}{}WatchdogVerdicts = {}\nWatchdogLastVerdict = {}\n\
         WatchdogMissing = \"{}\"\nWatchdogSchedulerLimitFirst = {}\n",
        format!("{:?}", ad.health).to_lowercase(),
        room("Memory", ad.memory, 20),
        room("Disk", ad.disk, 10),
        ad.verdicts.count,
        ad.verdicts.last.as_ref().map_or("undefined".into(), nested_ad),
        Vec::from_iter(ad.missing.iter().map(Text::as_str)).join(","),
        ad.scheduler_limit_first,
    )
}

fn nested_ad(LastVerdict { time, action, enforced, job, owner, resource }: &LastVerdict) -> String {
    let owner = owner.as_ref().map_or("undefined".into(), |owner| format!("\"{owner}\""));
    format!(
        "[Time = {time}; Action = \"{}\"; Enforced = {enforced}; Job = \"{job}\"; \
         Owner = {owner}; Resource = \"{resource}\"]",
        action.name()
    )
}

pub fn literal(text: &str) -> String {
    text.chars().map(Text::harmless).collect()
}

fn verdict(order: &WrittenOrder, is_new: bool) -> String {
    let attributes = format!(
        "WatchdogJob = \"{}\"\nWatchdogHold = {}\nWatchdogReason = \"{}\"\nWatchdogSubCode = {}\n\
         WatchdogSoft = {}\n",
        literal(&order.run),
        order.holds(),
        literal(&order.reason),
        order.subcode,
        order.is_soft,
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
    use crate::model::{Action, Health, Subject, Vitals};

    fn order(text: &str) -> WrittenOrder {
        let (slot, run, reason) = (SlotName(text.into()), text.into(), text.into());
        WrittenOrder {
            slot,
            run,
            action: Action::Hold,
            reason,
            subcode: 102,
            is_soft: false,
            subject: Subject::default(),
        }
    }

    #[test]
    fn a_heartbeat_spares_the_collector_and_a_change_does_not() {
        let quiet = Bulletin { heartbeat: 1, ..Bulletin::default() };
        let busy = Bulletin {
            orders: vec![order("a")],
            closes_admission: true,
            heartbeat: 2,
            ..quiet.clone()
        };
        let updates = |before, now| between(before, now).matches("update:true").count();
        assert_eq!(
            [updates(&quiet, &quiet), updates(&quiet, &busy), updates(&busy, &busy)],
            [0, 2, 0]
        );
        assert!(between(&busy, &quiet).contains("== \"a\"\nWatchdogJob = \"\"\n"));
    }

    #[test]
    fn an_order_is_new_only_once() {
        let with = |slots: &[&str]| Bulletin {
            orders: slots.iter().copied().map(order).collect(),
            ..Bulletin::default()
        };
        assert!(has_new_order(&with(&["a"]), &with(&["a", "b"])));
        assert!(!has_new_order(&with(&["a", "b"]), &with(&["b"])));
    }

    #[test]
    fn the_collector_hears_of_health_and_of_headroom_only_when_it_doubles() {
        let with = |health, headroom| {
            let memory = Some(Room { headroom, reserve: 1 << 20 });
            Bulletin { ad: Vitals { health, memory, ..Vitals::default() }, ..Bulletin::default() }
        };
        let before = with(Health::Guarding, 9 << 20);
        let record = between(&before, &with(Health::Guarding, 5 << 20));
        assert!(
            record.contains("WatchdogMemoryHeadroom = 5\n") && record.ends_with("update:false\n")
        );
        assert!(between(&before, &with(Health::Guarding, 17 << 20)).ends_with("update:false\n"));
        assert!(between(&before, &with(Health::Guarding, 19 << 20)).ends_with("update:true\n"));
        let record = between(&before, &before.without_daemon());
        assert!(record.contains("WatchdogHealth = \"down\"") && record.ends_with("update:true\n"));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn no_text_adds_a_line_or_ends_a_string(text in "[a\"\\\\\n\r =:-]{0,30}") {
            let record = verdict(&order(&text), true);
            prop_assert_eq!(record.lines().count(), 7);
            prop_assert_eq!(record.matches('"').count(), 6);
            prop_assert!(!record.contains(['\\', '\r']));
        }
    }
}
