//! What the daemon has to say to the startd, kept ready for each connected relay.

use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::scheduler::Order;

/// Each beat also repeats the orders, which a startd that is reconfigured may forget.
const SECONDS_BETWEEN_BEATS: u64 = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bulletin {
    pub orders: Vec<Order>,
    pub closes_admission: bool,
    /// Seconds since 1970.
    pub heartbeat: u64,
}

#[derive(Clone, Default)]
pub struct Outbox {
    bulletin: watch::Sender<Bulletin>,
    /// Only counts the relays that pass on nothing but orders.
    older_relays: watch::Sender<()>,
}

impl Outbox {
    pub fn subscribe(&self) -> watch::Receiver<Bulletin> {
        self.bulletin.subscribe()
    }

    /// No heartbeat is expected back for as long as the result is kept.
    pub fn excuse_heartbeat(&self) -> watch::Receiver<()> {
        self.older_relays.subscribe()
    }

    pub fn has_relay(&self) -> bool {
        self.bulletin.receiver_count() > 0
    }

    pub fn post(&self, orders: Vec<Order>, closes_admission: bool) {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        self.bulletin.send_if_modified(|sent| {
            let is_due = now.abs_diff(sent.heartbeat) >= SECONDS_BETWEEN_BEATS;
            let heartbeat = if is_due { now } else { sent.heartbeat };
            let bulletin = Bulletin { orders, closes_admission, heartbeat };
            std::mem::replace(sent, bulletin) != *sent
        });
    }

    /// Whether the heartbeat in the startd's ads is one of the last few.
    pub fn is_echo(&self, seen: Option<u64>) -> bool {
        let latest = self.bulletin.borrow().heartbeat;
        self.older_relays.receiver_count() > 0
            || seen.is_some_and(|seen| seen.abs_diff(latest) < 3 * SECONDS_BETWEEN_BEATS)
    }
}
