//! The compiled probes, which are part of this binary.

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Map, MapError};

pub static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/probes.o"));

pub fn take_map<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M> {
    let map = ebpf.take_map(name).with_context(|| format!("the eBPF object has no map {name}"))?;
    Ok(map.try_into()?)
}
