//! Lending in HTCondor's terms: the slots offer a ceiling, and `START` admits by the daemon's room.

use super::site_policy::{covers, usable_memory};
use super::slots::Slot;
use crate::config::{Config, Selection};
use crate::model::{Bytes, Grant, Grants, Loans, Program, SlotName, Text};

/// In MiB. The daemon reads it from the configuration, where no user can change it.
pub const REAL_MEMORY: &str = "WATCHDOG_REAL_MEMORY";

/// A file that has to outlast the drop-in, beside it. It has no effect while the node lends.
pub const UNTIL_A_RESTART: (&str, &str) = (
    "99-watchdog-real-memory.conf",
    "\
# condor-watchdog has stopped lending here, but the slots offer more memory than there is until the
# startd is restarted. This keeps them from handing it out. Afterwards it does nothing, and can go.
WATCHDOG_OFFERED = (($(MEMORY:$(DETECTED_MEMORY))) - ($(RESERVED_MEMORY)))
START = ($(START)) && ((MY.PartitionableSlot && MY.TotalSlotMemory - MY.Memory + TARGET.RequestMemory > \\
    $(WATCHDOG_OFFERED) * real(MY.TotalSlotMemory) / MY.TotalMemory) =!= true)
",
);

/// Its part of the drop-in. The slots offer `ceiling` times the memory.
pub fn admission(ceiling: f64, config: &Config) -> String {
    let usable = usable_memory(config);
    let never = Selection {
        users: [&config.pilots.users[..], &config.exempt.users].concat(),
        groups: [&config.pilots.groups[..], &config.exempt.groups].concat(),
    };
    let group = r#"strcat(TARGET.AccountingGroup, "@", splitUserName(TARGET.User)[1])"#;
    let never = Some(covers(&never, "TARGET.User", group)).filter(|it| !it.is_empty());
    let never = never.map(|it| format!(" && !({it})")).unwrap_or_default();
    format!(
        "
# The slots offer {ceiling} times the memory, as a ceiling. That takes a restart of the startd.
if ! defined MEMORY
  MEMORY = $(DETECTED_MEMORY)
endif
MEMORY = int((($(MEMORY)) - ($(RESERVED_MEMORY))) * {ceiling:?}) + ($(RESERVED_MEMORY))
WATCHDOG_REAL = min({{(($(MEMORY)) - ($(RESERVED_MEMORY))) / {ceiling:?}, {usable}}})
{REAL_MEMORY} = $INT(WATCHDOG_REAL)
STARTD_JOB_ATTRS = $(STARTD_JOB_ATTRS) Cmd

# A job that cannot bear an eviction never borrows: one that says so, has run before, comes from a CE,
# is one rank of many, or is a pilot. With no daemon on guard, none does.
WATCHDOG_GUARDS = (($(WATCHDOG_LIVES) && MY.WatchdogHealth == \"guarding\") =?= true)
WATCHDOG_MAY_BORROW = ($(WATCHDOG_GUARDS) && TARGET.WatchdogMayBorrow =!= false && \\
    (TARGET.NumJobStarts > 0) =!= true && isUndefined(TARGET.RoutedBy) && TARGET.JobUniverse =!= 11{never})

# A new claim fits beside the others in real memory, or else into the room. Claims that the daemon has
# yet to see count against that in full.
WATCHDOG_ASKED = (($(MODIFY_REQUEST_EXPR_REQUESTMEMORY:undefined)) ?: TARGET.RequestMemory)
WATCHDOG_CLAIMED = (MY.TotalSlotMemory - MY.Memory)
WATCHDOG_SHARE = (real(MY.TotalSlotMemory) / MY.TotalMemory)
WATCHDOG_FITS = ($(WATCHDOG_CLAIMED) + $(WATCHDOG_ASKED) <= $({REAL_MEMORY}) * $(WATCHDOG_SHARE))
WATCHDOG_UNSEEN = max({{0, $(WATCHDOG_CLAIMED) - (MY.WatchdogMemoryClaimed[strcat(\"Slot\", MY.SlotID)] ?: 0)}})
WATCHDOG_HAS_ROOM = (($(WATCHDOG_UNSEEN) + $(WATCHDOG_ASKED) <= MY.WatchdogMemoryRoom * $(WATCHDOG_SHARE)) =?= true)

# A claim on borrowed memory passes to the next job only if that could borrow too.
WATCHDOG_IS_BORROWED = ((MY.EnteredCurrentState >= MY.WatchdogBorrowedFrom && \\
    MY.EnteredCurrentState <= MY.WatchdogBorrowedUntil) =?= true)
WATCHDOG_ADMITS = $(WATCHDOG_ADMITS) && (isUndefined(TARGET.RequestMemory) || \\
    ifThenElse(MY.PartitionableSlot =?= true, \\
        $(WATCHDOG_FITS) || ($(WATCHDOG_MAY_BORROW) && $(WATCHDOG_HAS_ROOM)), \\
        TARGET.RequestMemory <= {usable} && \\
            (!$(WATCHDOG_IS_BORROWED) || ($(WATCHDOG_MAY_BORROW) && (MY.WatchdogMemoryRoom >= 0) =?= true))))
"
    )
}

pub fn grants(slots: &[Slot], real: Bytes) -> Grants {
    let is_claimed = |slot: &&Slot| {
        slot.ad["PartitionableSlot"] != true
            && !slot.is_backfill()
            && ["Claimed", "Preempting"].iter().any(|state| slot.ad["State"] == *state)
    };
    let grant = |slot: &Slot| {
        let number = |name: &str| slot.ad[name].as_u64().unwrap_or_default();
        let program = || {
            let (owner, executable) =
                (slot.text("RemoteUser")?, Text::end_of(slot.ad["Cmd"].as_str()?));
            Some(Program { owner, executable, request: slot.memory.0 })
        };
        Grant {
            slot: SlotName(slot.name.clone()),
            parent: slot.id(),
            seniority: (number("EnteredCurrentState"), number("DSlotId") as u32),
            memory: slot.memory,
            run: slot.run(),
            program: program(),
        }
    };
    Grants { real, slots: slots.iter().filter(is_claimed).map(grant).collect() }
}

/// For the machine ad, in MiB.
pub fn attributes(loans: Option<&Loans>) -> String {
    let claimed = |loans: &Loans| {
        let slots =
            loans.claimed.iter().map(|(slot, size)| format!("Slot{slot} = {};", size >> 20));
        format!("[{}]", String::from_iter(slots))
    };
    let between = loans.and_then(|loans| loans.borrowed_between);
    let values = [
        ("MemoryRoom", loans.map(|loans| (loans.room >> 20).to_string())),
        ("MemoryLent", loans.map(|loans| (loans.lent >> 20).to_string())),
        ("MemoryClaimed", loans.map(claimed)),
        ("BorrowedFrom", between.map(|(from, _)| from.to_string())),
        ("BorrowedUntil", between.map(|(_, until)| until.to_string())),
    ];
    let line = |(name, value): (_, Option<String>)| {
        format!("Watchdog{name} = {}\n", value.as_deref().unwrap_or("undefined"))
    };
    values.map(line).concat()
}

/// Whether the startd would now admit other jobs than it did.
pub fn has_changed(before: Option<&Loans>, now: Option<&Loans>) -> bool {
    match before.zip(now) {
        Some((before, now)) => {
            let notable = before.room.unsigned_abs() / 8 + Bytes::mib(32).0;
            before.claimed != now.claimed || before.room.abs_diff(now.room) > notable
        }
        None => before != now,
    }
}
