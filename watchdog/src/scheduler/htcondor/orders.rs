//! A verdict in HTCondor's terms, and the commands with which the job's owner answers it.

use serde::{Deserialize, Serialize};

use crate::model::{Action, Bytes, Order, Resource, SlotName, Subject};

// These are the hold subcodes of HTCondor's own policy templates.
const MEMORY_SUBCODE: u32 = 102;
const DISK_SUBCODE: u32 = 104;

/// As the relay reads it. A relay or a saved verdict of the last release must still fit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WrittenOrder {
    pub slot: SlotName,
    pub run: String,
    pub action: Action,
    pub reason: String,
    pub subcode: u32,
    pub is_soft: bool,
    pub subject: Subject,
}

impl WrittenOrder {
    /// A hold would let the job upload nothing.
    pub fn holds(&self) -> bool {
        self.action == Action::Hold && !self.is_soft
    }
}

impl From<Order> for WrittenOrder {
    fn from(Order { slot, run, action, reason, is_for_memory, is_soft, subject }: Order) -> Self {
        let subcode = if is_for_memory { MEMORY_SUBCODE } else { DISK_SUBCODE };
        Self { slot, run, action, reason, subcode, is_soft, subject }
    }
}

impl From<WrittenOrder> for Order {
    fn from(
        WrittenOrder { slot, run, action, reason, subcode, is_soft, subject }: WrittenOrder,
    ) -> Self {
        Self {
            slot,
            run,
            action,
            reason,
            is_for_memory: subcode == MEMORY_SUBCODE,
            is_soft,
            subject,
        }
    }
}

/// Or a cluster's.
pub fn is_a_job_id(text: &str) -> bool {
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit()) && !text.is_empty();
    text.split('.').all(is_number)
}

/// They will be pasted into a shell, so there are none unless the id is plainly one.
pub fn commands_to_raise(
    id: &str,
    resource: Resource,
    request: Bytes,
    is_held: bool,
) -> Vec<String> {
    if !is_a_job_id(id) {
        return Vec::new();
    }
    let edit = match resource {
        Resource::Memory => format!("condor_qedit {id} RequestMemory {}", request.0 >> 20),
        _ => format!("condor_qedit {id} RequestDisk {}", request.0 >> 10),
    };
    [edit].into_iter().chain(is_held.then(|| format!("condor_release {id}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commands_use_htcondors_units_and_take_nothing_but_an_id() {
        let lines = |id, resource, is_held| commands_to_raise(id, resource, Bytes::gib(2), is_held);
        let held = ["condor_qedit 7.0 RequestMemory 2048", "condor_release 7.0"];
        assert_eq!(lines("7.0", Resource::Memory, true), held);
        assert_eq!(
            lines("7.0", Resource::Disk(0), false),
            ["condor_qedit 7.0 RequestDisk 2097152"]
        );
        assert!(lines("7.0;reboot", Resource::Memory, true).is_empty());
    }
}
