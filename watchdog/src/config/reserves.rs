//! What a setting of `reserve`, or its absence, comes to on a given node.

use anyhow::{Result, ensure};

use super::file::Origin;
use super::{Disk, Memory, Size, SizeOrShare};
use crate::model::{Bytes, Reserve};

pub const DEFAULT_RESERVE_PERCENT: f64 = 5.0;
/// Each CPU can be a batch, a huge page and a lagging count past a line, which the floor has to
/// cover. And each can take about a gibibyte a second, for as long as the daemon needs to slow it.
pub const DEFAULT_MEMORY_RESERVE: DefaultReserve =
    DefaultReserve { least: Bytes::mib(256), most: Bytes::gib(8), for_each_cpu: Bytes::mib(64) };
pub const DEFAULT_DISK_RESERVE: DefaultReserve =
    DefaultReserve { least: Bytes::mib(64), most: Bytes::gib(20), for_each_cpu: Bytes::mib(16) };

/// A share between two bounds, or more if the CPUs call for it, up to an eighth of what there is.
#[derive(Clone, Copy)]
pub struct DefaultReserve {
    pub least: Bytes,
    pub most: Bytes,
    pub for_each_cpu: Bytes,
}

impl Memory {
    /// With no CPUs, this still tells whether the setting fits.
    pub fn reserve_of(&self, total: Bytes, cpus: u32) -> Result<Reserve> {
        let size = size(self.reserve, DEFAULT_MEMORY_RESERVE, total, cpus);
        if_it_fits(size, total, "memory", &self.reserve_origin)
    }
}

impl Disk {
    pub fn reserve_of(&self, total: Bytes, cpus: u32) -> Result<Reserve> {
        let size = size(self.reserve, DEFAULT_DISK_RESERVE, total, cpus);
        if_it_fits(size, total, "disk", &self.reserve_origin)
    }
}

fn size(setting: Option<SizeOrShare>, default: DefaultReserve, total: Bytes, cpus: u32) -> Bytes {
    let share = |percent: f64| Bytes((total.0 as f64 * percent / 100.0) as u64);
    match setting {
        Some(SizeOrShare::Size(Size(size))) => size,
        Some(SizeOrShare::Percent(percent)) => share(percent),
        None => {
            let for_the_cpus = (default.for_each_cpu.0 * u64::from(cpus)).min(total.0 / 8);
            share(DEFAULT_RESERVE_PERCENT)
                .clamp(default.least, default.most)
                .max(Bytes(for_the_cpus))
        }
    }
}

fn if_it_fits(reserve: Bytes, total: Bytes, section: &str, origin: &Origin) -> Result<Reserve> {
    ensure!(
        reserve.0 <= total.0 / 2,
        "{origin}a reserve of {reserve} is more than half of the {total} that there is: \
         set a smaller {section}.reserve"
    );
    Ok(Reserve(reserve.0))
}
