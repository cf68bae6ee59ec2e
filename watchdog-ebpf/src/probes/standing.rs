//! Where the node and one job stand on one resource, against their lines.

use watchdog_ebpf::{Position, SupplyLines, Target, available_memory};

use crate::kernel::{LAYOUT, loaded, read};
use crate::maps;
use crate::partitions::{is_own, slot};

pub struct Standing {
    pub supply: &'static mut SupplyLines,
    /// The value that those lines are on.
    pub level: i64,
    /// The sum of all reservations.
    pub reserved: &'static mut u64,
    pub own: Position,
}

/// This goes by the kernel's own page counters.
#[inline(always)]
pub fn on_memory(job: u64, extra: i64) -> Option<Standing> {
    let lines = maps::node_lines();
    let [active, inactive] = &LAYOUT.file_pages;
    let available = available_memory(
        bytes(&LAYOUT.free_pages)?,
        bytes(active)? + bytes(inactive)?,
        bytes(&LAYOUT.reclaimable_slab_pages)?,
        lines.low_watermark,
    );
    let [a, b, c, d] = &LAYOUT.held_pages;
    let held = bytes(a)? + bytes(b)? + bytes(c)? + bytes(d)?;
    let level = lines.memory_level(available, held);
    let supply = &mut lines.memory;
    let reserved = &mut maps::node_counts().memory_reserved;
    let Some(own) = maps::job_lines(job) else {
        let charged = maps::job_counts(job).map_or(0, |counts| counts.charged as i64);
        return Some(Standing { own: supply.newcomer(charged + extra), supply, level, reserved });
    };
    let by_node = Position::of(level - lines.memory_level_then + extra, &own.level_on_node);
    let by_count = Position::of(maps::job_counts(job)?.charged as i64 + extra, &own.charged);
    Some(Standing { supply, level, reserved, own: by_node.lesser(by_count) })
}

#[inline(always)]
fn bytes(page_counter: &'static u64) -> Option<u64> {
    // Per-CPU drift can take a counter below zero.
    let pages = read::<i64>(loaded(page_counter))?.max(0);
    Some(pages as u64 * loaded(&LAYOUT.page_size))
}

/// This goes by the counts.
#[inline(always)]
pub fn on_a_partition(job: u64, target: Target, extra: i64) -> Standing {
    let files = target.kind == Target::FILES;
    let partition = &mut maps::node_lines().partitions[slot(target.partition)];
    let counts = &mut maps::node_counts().partitions[slot(target.partition)];
    let (supply, level) = if files {
        (&mut partition.files, counts.files as i64)
    } else {
        (&mut partition.written, counts.written as i64)
    };
    if level > supply.lines.hard {
        maps::node_lines().at_floor = 1;
    }
    let own = match (maps::job_lines(job), maps::job_counts(job)) {
        (Some(own), _) if !is_own(own, target.partition) => Position::CLEAR,
        (Some(own), Some(counts)) if files => Position::of(counts.files as i64, &own.files),
        (Some(own), Some(counts)) => Position::of(counts.written as i64 + extra, &own.written),
        (None, Some(counts)) if files => supply.newcomer(counts.files as i64),
        (None, Some(counts)) => supply.newcomer(counts.written as i64 + extra),
        _ => Position::SPENT,
    };
    Standing { supply, level, reserved: &mut counts.reserved, own }
}
