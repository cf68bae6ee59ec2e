//! What the daemon has to say to the startd, kept ready for each connected relay.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::stream::{self, BoxStream};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::lending;
use super::orders::WrittenOrder;
use crate::model::{Loans, Room, Vitals};
use crate::state::seconds_since_1970;

/// Each beat also repeats the orders, which a startd that is reconfigured may forget.
const SECONDS_BETWEEN_BEATS: u64 = 10;
/// The pace while the headroom moves.
const SECONDS_BETWEEN_FIGURES: u64 = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bulletin {
    pub orders: Vec<WrittenOrder>,
    pub closes_admission: bool,
    /// Seconds since 1970.
    pub heartbeat: u64,
    #[serde(rename = "vitals")]
    pub ad: Vitals,
}

impl Bulletin {
    /// A dead daemon does not close the node, but its verdicts stand, and a borrower stays one.
    pub fn without_daemon(&self) -> Self {
        let loans = self.ad.loans.clone().map(|loans| Loans { room: 0, ..loans });
        let ad = Vitals { verdicts: self.ad.verdicts.clone(), loans, ..Vitals::default() };
        Self { closes_admission: false, ad, ..self.clone() }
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
    /// Each of its receivers is a relay.
    bulletin: watch::Sender<Bulletin>,
    orders: watch::Sender<Vec<WrittenOrder>>,
    startds: Arc<AtomicUsize>,
}

impl Outbox {
    /// The present bulletin, and then each change.
    pub fn for_a_relay(&self) -> BoxStream<'static, serde_json::Value> {
        let mut bulletins = self.bulletin.subscribe();
        bulletins.mark_changed();
        Box::pin(stream::unfold(bulletins, async |mut bulletins| {
            bulletins.changed().await.ok()?;
            let bulletin = serde_json::to_value(&*bulletins.borrow_and_update()).ok()?;
            Some((bulletin, bulletins))
        }))
    }

    pub fn has_relay(&self) -> bool {
        self.bulletin.receiver_count() > 0
    }

    pub fn expect_relays(&self, startds: usize) {
        self.startds.store(startds, Relaxed);
    }

    pub fn lacks_a_relay(&self) -> bool {
        self.bulletin.receiver_count() < self.startds.load(Relaxed).max(1)
    }

    pub fn orders(&self) -> watch::Receiver<Vec<WrittenOrder>> {
        self.orders.subscribe()
    }

    pub fn post(&self, orders: Vec<WrittenOrder>, closes_admission: bool, ad: Vitals) {
        if *self.orders.borrow() != orders {
            self.orders.send_replace(orders.clone());
        }
        let now = seconds_since_1970();
        self.bulletin.send_if_modified(|sent| {
            let is_moving = has_moved(sent.ad.memory, ad.memory)
                || has_moved(sent.ad.disk, ad.disk)
                || lending::has_changed(sent.ad.loans.as_ref(), ad.loans.as_ref());
            let rest = if is_moving { SECONDS_BETWEEN_FIGURES } else { SECONDS_BETWEEN_BEATS };
            let is_due = now.abs_diff(sent.heartbeat) >= rest
                || ad.verdicts != sent.ad.verdicts
                || (closes_admission, ad.health) != (sent.closes_admission, sent.ad.health);
            let (heartbeat, ad) =
                if is_due { (now, ad) } else { (sent.heartbeat, sent.ad.clone()) };
            let bulletin = Bulletin { orders, closes_admission, heartbeat, ad };
            std::mem::replace(sent, bulletin) != *sent
        });
    }

    /// Whether the heartbeat in the startd's ads is one of the last few.
    pub fn is_echo(&self, seen: Option<u64>) -> bool {
        let latest = self.bulletin.borrow().heartbeat;
        seen.is_some_and(|seen| seen.abs_diff(latest) < 3 * SECONDS_BETWEEN_BEATS)
    }
}
