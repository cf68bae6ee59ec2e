//! Counts memory charges.

use aya_ebpf::macros::fentry;
use aya_ebpf::programs::FEntryContext;
use watchdog_ebpf::{Position, Target, available_memory};

use crate::brake::{self, Standing};
use crate::faults;
use crate::jobs::{NO_JOB, current_job, job_of};
use crate::kernel::{LAYOUT, field, loaded, read};
use crate::maps::{self, Batch, add};

const BATCH_BYTES: u64 = 512 << 10;

#[fentry(function = "page_counter_try_charge")]
fn charge(ctx: FEntryContext) -> u32 {
    on_charge(ctx.arg(0), ctx.arg::<u64>(1) * loaded(&LAYOUT.page_size));
    0
}

#[inline(always)]
fn on_charge(counter: u64, bytes: u64) -> Option<()> {
    let batch = &mut maps::batches()?.charged;
    let running;
    if batch.payer == counter {
        batch.bytes += bytes;
        if batch.bytes < BATCH_BYTES {
            return None;
        }
        running = current_job();
        // The payer may have been enrolled or dismissed since the batch began.
        if batch.job != running {
            batch.job = job_of(memory_cgroup(counter)?);
        }
    } else {
        let cgroup = memory_cgroup(counter)?;
        running = current_job();
        flush(batch);
        *batch = Batch { payer: counter, job: job_of(cgroup), partition: 0, bytes };
    }
    let payer = batch.job;
    flush(batch);
    // The running task is not always the payer: a sender charges its receiver.
    brake::apply(if payer == running { payer } else { NO_JOB }, Target::NODE_MEMORY);
    faults::catch_up(running)
}

/// Swap, kernel memory and huge pages have counters too; those give `None`.
#[inline(always)]
fn memory_cgroup(counter: u64) -> Option<u64> {
    let memcg = counter.wrapping_sub(loaded(&LAYOUT.memcg_memory_counter));
    let cgroup = field(memcg, &LAYOUT.memcg_cgroup)?;
    (field::<u64>(cgroup, &LAYOUT.cgroup_memory_state)? == memcg).then_some(cgroup)
}

#[inline(always)]
fn flush(batch: &mut Batch) {
    add(&mut maps::node_counts().total.charged, batch.bytes);
    if let Some(job) = maps::job_counts(batch.job) {
        add(&mut job.charged, batch.bytes);
    }
    batch.bytes = 0;
}

/// This goes by the kernel's own page counters.
#[inline(always)]
pub fn standing(job: u64, extra: i64) -> Option<Standing> {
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
    let by_node = Position::of(held as i64 - lines.held as i64 + extra, &own.held_on_node);
    let by_count = Position::of(maps::job_counts(job)?.charged as i64 + extra, &own.charged);
    Some(Standing { supply, level, reserved, own: by_node.lesser(by_count) })
}

#[inline(always)]
fn bytes(page_counter: &'static u64) -> Option<u64> {
    // Per-CPU drift can take a counter below zero.
    let pages = read::<i64>(loaded(page_counter))?.max(0);
    Some(pages as u64 * loaded(&LAYOUT.page_size))
}
