//! What the daemon has to say to the startd, kept ready for each connected relay.

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::scheduler::{Order, Room, Vitals};
use crate::state::seconds_since_1970;

/// Each beat also repeats the orders, which a startd that is reconfigured may forget.
const SECONDS_BETWEEN_BEATS: u64 = 10;
/// The pace while the headroom moves.
const SECONDS_BETWEEN_FIGURES: u64 = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bulletin {
    pub orders: Vec<Order>,
    pub closes_admission: bool,
    /// Seconds since 1970.
    pub heartbeat: u64,
    #[serde(default)]
    pub vitals: Vitals,
}

impl Bulletin {
    /// A dead daemon does not close the node, but its verdicts stand.
    pub fn without_daemon(&self) -> Self {
        let vitals = Vitals { verdicts: self.vitals.verdicts.clone(), ..Vitals::default() };
        Self { closes_admission: false, vitals, ..self.clone() }
    }
}

fn has_moved(before: Option<Room>, now: Option<Room>) -> bool {
    match before.zip(now) {
        Some((before, now)) => before.headroom.abs_diff(now.headroom) > now.reserve / 4,
        None => before != now,
    }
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

    pub fn post(&self, orders: Vec<Order>, closes_admission: bool, vitals: Vitals) {
        let now = seconds_since_1970();
        self.bulletin.send_if_modified(|sent| {
            let is_moving = has_moved(sent.vitals.memory, vitals.memory)
                || has_moved(sent.vitals.disk, vitals.disk);
            let rest = if is_moving { SECONDS_BETWEEN_FIGURES } else { SECONDS_BETWEEN_BEATS };
            let is_due = now.abs_diff(sent.heartbeat) >= rest
                || vitals.verdicts != sent.vitals.verdicts
                || (closes_admission, vitals.health) != (sent.closes_admission, sent.vitals.health);
            let (heartbeat, vitals) =
                if is_due { (now, vitals) } else { (sent.heartbeat, sent.vitals.clone()) };
            let bulletin = Bulletin { orders, closes_admission, heartbeat, vitals };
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
