//! Follows the huge calls that have been let through, until each has taken what it will.
//!
//! No probe sees a write end, so this goes by the state of its thread.

use std::collections::BTreeMap;

use procfs::process::Process;
use tracing::warn;
use watchdog_ebpf::{Call, Reservation};

use crate::model::Resource;
use crate::probes::Reservations;

pub struct CallsUnderWay {
    reservations: Reservations,
    /// By thread: its reservation, and its ticks in user mode when that was first seen.
    first_seen: BTreeMap<u32, (Reservation, u64)>,
}

impl CallsUnderWay {
    pub fn new(reservations: Reservations) -> Self {
        Self { reservations, first_seen: BTreeMap::new() }
    }

    /// For a call that is given its pass, so that it counts before it has started again.
    pub fn add(&mut self, thread: u32, call: &Call) {
        let reservation =
            Reservation { amount: call.growth.at_most, target: call.target, made_at: 0 };
        if reservation.amount >= Reservation::SMALLEST
            && let Err(error) = self.reservations.insert(thread, reservation)
        {
            warn!("cannot reserve room for thread {thread}: {error:#}");
        }
    }

    /// Retires those that have ended, so the headroom must be measured after this.
    pub fn sums(&mut self) -> BTreeMap<Resource, u64> {
        let earlier = std::mem::take(&mut self.first_seen);
        let mut sums = BTreeMap::new();
        for (thread, reservation) in self.reservations.list() {
            let known = earlier.get(&thread).filter(|(known, _)| *known == reservation);
            let is_unchanged = |ticks: &u64| known.is_none_or(|(_, at_first)| at_first == ticks);
            match user_ticks_if_busy(thread).filter(is_unchanged) {
                Some(ticks) => {
                    self.first_seen.insert(thread, (reservation, ticks));
                    *sums.entry(reservation.target.into()).or_default() += reservation.amount;
                }
                None => self.reservations.retire(thread, reservation),
            }
        }
        sums
    }
}

/// Inside such a call, a thread either runs or waits uninterruptibly.
fn user_ticks_if_busy(thread: u32) -> Option<u64> {
    let id = thread as i32;
    let stat = Process::new(id).ok()?.task_from_tid(id).ok()?.stat().ok()?;
    matches!(stat.state, 'R' | 'D').then_some(stat.utime)
}
