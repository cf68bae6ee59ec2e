//! The probes' notes of the jobs that they want frozen, the processes that they stopped, and the
//! calls that they hold.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use aya::maps::{HashMap, Map, MapData};
use nix::mount::{MsFlags, mount};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};
use watchdog_ebpf::{Alert, Call, CallState, Effect, Growth, Place, Stop, StopKey, Target};

const BPF_FILESYSTEM: &str = "/sys/fs/bpf";
const PIN: &str = "/sys/fs/bpf/condor-watchdog/stops_v1";

/// Pinned, so that it outlives the daemon.
pub struct Stops(pub(super) HashMap<MapData, StopKey, Stop>);

pub struct Alerts(pub(super) HashMap<MapData, Alert, u8>);

pub struct Calls(pub(super) HashMap<MapData, u32, Call>);

pub(super) fn prepare_pin() -> Result<&'static Path> {
    if statfs(BPF_FILESYSTEM)?.filesystem_type() != BPF_FS_MAGIC {
        mount(Some("bpf"), BPF_FILESYSTEM, Some("bpf"), MsFlags::empty(), Some("mode=700"))
            .with_context(|| format!("mounting {BPF_FILESYSTEM}"))?;
    }
    let pin = Path::new(PIN);
    fs::create_dir_all(pin.with_file_name("")).with_context(|| format!("making room for {PIN}"))?;
    Ok(pin)
}

impl Stops {
    /// `None` if no daemon has run since boot.
    pub fn pinned() -> Result<Option<Self>> {
        if !fs::exists(PIN).with_context(|| format!("looking for {PIN}"))? {
            return Ok(None);
        }
        let map = MapData::from_pin(PIN).with_context(|| format!("opening {PIN}"))?;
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

impl Calls {
    /// By thread.
    pub fn list(&self) -> Vec<(u32, Call)> {
        self.0.iter().flatten().collect()
    }

    pub fn pass(&mut self, thread: u32, call: Call) -> Result<()> {
        Ok(self.0.insert(thread, Call { state: CallState::PASSED, ..call }, 0)?)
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

    pub fn remove(&mut self, thread: u32) {
        // The thread removes its own entry with its next large call.
        let _ = self.0.remove(&thread);
    }
}
