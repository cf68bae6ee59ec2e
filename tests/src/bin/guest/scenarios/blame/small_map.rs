//! What hundreds of CPUs do to the record of files, these few do to a small map.

use std::thread;

use anyhow::{Result, ensure};
use aya::maps::{HashMap, Map, MapData, MapType};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use watchdog_ebpf::{KEPT_BY_EACH_CPU, entries_for};

use crate::machine::Machine;

pub fn remembers(machine: &mut Machine) -> Result<()> {
    let cpus = thread::available_parallelism()?.get() as u32;
    let small = KEPT_BY_EACH_CPU * cpus;
    // A thread of its own, as the jobs of later scenarios would inherit its CPU.
    let forgotten = |entries| {
        thread::spawn(move || forgotten(entries, cpus)).join().expect("it does not panic")
    };
    let (as_it_is, sized) = (forgotten(small)?, forgotten(entries_for(small, cpus))?);
    ensure!(sized == 0, "a map that is sized by the CPUs forgot {sized} fresh entries");
    machine.notes.push(format!("one that is not sized by the CPUs forgot {as_it_is}"));
    Ok(())
}

/// The first CPU adds a little more than it keeps, and then each other CPU adds one.
fn forgotten(entries: u32, cpus: u32) -> Result<usize> {
    let definition = aya_obj::Map::new_from_params(MapType::LruHash as u32, 4, 4, entries, 0);
    let map = Map::LruHashMap(MapData::create(definition, "small", None)?);
    let mut map: HashMap<_, u32, u32> = map.try_into()?;
    let keys = 0..KEPT_BY_EACH_CPU + cpus;
    for key in keys.clone() {
        let mut only = CpuSet::new();
        only.set(key.saturating_sub(KEPT_BY_EACH_CPU) as usize)?;
        sched_setaffinity(Pid::from_raw(0), &only)?;
        map.insert(key, 0, 0)?;
    }
    Ok(keys.filter(|key| map.get(key, 0).is_err()).count())
}
