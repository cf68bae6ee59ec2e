//! The probes' notes of the jobs that they want slowed, the processes that they stopped, and the
//! calls that they hold.

use std::fs;

use anyhow::{Context, Result};
use aya::maps::{HashMap, Map, MapData};
use watchdog_ebpf::{
    Alert, Call, CallState, Effect, Growth, Place, Reservation, Stop, StopKey, Target,
};

use super::pins;

const BPF_EXIST: u64 = 2;

/// The maps through which a pause begins and ends.
pub struct PauseMaps {
    pub alerts: Alerts,
    pub stops: Stops,
    pub calls: Calls,
    pub reservations: Reservations,
}

pub struct Reservations(pub(super) HashMap<MapData, u32, Reservation>);

/// Pinned, so that it outlives the daemon.
pub struct Stops(pub(super) HashMap<MapData, StopKey, Stop>);

pub struct Alerts(pub(super) HashMap<MapData, Alert, u8>);

pub struct Calls(pub(super) HashMap<MapData, u32, Call>);

impl Stops {
    /// `None` if no daemon has run since boot.
    pub fn pinned() -> Result<Option<Self>> {
        let pin = pins::path_of(pins::STOPS.1);
        if !fs::exists(&pin).with_context(|| format!("looking for {}", pin.display()))? {
            return Ok(None);
        }
        let map = MapData::from_pin(&pin).with_context(|| format!("opening {}", pin.display()))?;
        Ok(Some(Self(Map::HashMap(map).try_into()?)))
    }

    pub fn list(&self) -> Vec<(StopKey, Stop)> {
        self.0.iter().flatten().collect()
    }

    pub fn remove(&mut self, key: &StopKey) {
        // `release` may have got there first.
        let _ = self.0.remove(key);
    }
}

impl Alerts {
    pub fn list(&self) -> Vec<Alert> {
        self.0.keys().map_while(Result::ok).collect()
    }

    pub fn remove(&mut self, alert: &Alert) {
        // It is gone either way.
        let _ = self.0.remove(alert);
    }
}

impl Reservations {
    /// By thread.
    pub fn list(&self) -> Vec<(u32, Reservation)> {
        self.0.iter().flatten().collect()
    }

    pub fn insert(&mut self, thread: u32, reservation: Reservation) -> Result<()> {
        Ok(self.0.insert(thread, reservation, 0)?)
    }

    /// Leaves a newer one of the same thread alone.
    pub fn retire(&mut self, thread: u32, reservation: Reservation) {
        if self.0.get(&thread, 0).is_ok_and(|present| present == reservation) {
            // The thread may have ended since.
            let _ = self.0.remove(&thread);
        }
    }
}

impl Calls {
    /// By thread.
    pub fn list(&self) -> Vec<(u32, Call)> {
        self.0.iter().flatten().collect()
    }

    /// Fails if the thread has ended, and so taken its entry along.
    pub fn answer(&mut self, thread: u32, call: Call, state: CallState) -> Result<()> {
        Ok(self.0.insert(thread, Call { state, ..call }, BPF_EXIST)?)
    }

    pub fn revoke_pass(&mut self, thread: u32) {
        if self.0.get(&thread, 0).is_ok_and(|call| call.state == CallState::PASSED) {
            // The thread may have ended since.
            let _ = self.0.remove(&thread);
        }
    }

    /// A mark that matches no call, to see whether a probe takes it away.
    pub fn plant_mark(&mut self, thread: u32) -> Result<()> {
        let (growth, target) = (Growth::exactly(0), Target::NODE_MEMORY);
        let call = Call {
            state: CallState::MARKED,
            job: 0,
            file: 1,
            length: 0,
            place: Place::UNSHARED,
            effect: Effect::FILLS,
            growth,
            target,
        };
        Ok(self.0.insert(thread, call, 0)?)
    }
}
