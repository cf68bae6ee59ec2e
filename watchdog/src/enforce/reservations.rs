//! Follows the huge calls that have been let through, until each has taken what it will.
//!
//! The probes end a reservation when its thread is seen in user mode. One that has gone to sleep
//! straight after its call is found here.

use std::collections::BTreeMap;

use tracing::warn;
use watchdog_ebpf::{Call, Reservation};

use super::threads::may_be_inside_a_call;
use crate::model::Resource;
use crate::probes::{Calls, Reservations};

pub struct CallsUnderWay(pub Reservations);

impl CallsUnderWay {
    /// For a call that is given its pass, so that it counts before it has started again.
    pub fn add(&mut self, thread: u32, call: &Call) {
        let reservation = Reservation {
            amount: call.growth.at_most,
            target: call.target,
            generation: 0,
            serial: 0,
        };
        if reservation.amount >= Reservation::SMALLEST
            && let Err(error) = self.0.insert(thread, reservation)
        {
            warn!("cannot reserve room for thread {thread}: {error:#}");
        }
    }

    /// Retires those that have ended, so the headroom must be measured after this.
    pub fn sums(&mut self, calls: &mut Calls) -> BTreeMap<Resource, u64> {
        let mut sums = BTreeMap::new();
        for (thread, reservation) in self.0.list() {
            if may_be_inside_a_call(thread as i32) {
                *sums.entry(reservation.target.into()).or_default() += reservation.amount;
            } else {
                self.0.retire(thread, reservation);
                // If it was paused again before it could use its pass, that must not outlive its room.
                calls.revoke_pass(thread);
            }
        }
        sums
    }
}
