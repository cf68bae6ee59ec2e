//! Counts memory charges.

use aya_ebpf::macros::fentry;
use aya_ebpf::programs::FEntryContext;
use watchdog_ebpf::Target;

use crate::jobs::{NO_JOB, current_job, job_of};
use crate::kernel::{LAYOUT, field, loaded};
use crate::maps::{self, Batch, add};
use crate::{brake, faults};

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
