//! Keeps io_uring out of the gate.
//!
//! Under `ptrace`, an io_uring write that starts just as its thread makes a held `write` to the same open
//! file can still fail with error 513.

use aya_ebpf::macros::fentry;
use aya_ebpf::programs::FEntryContext;
use watchdog_ebpf::Target;

use crate::jobs::current_job;
use crate::kernel::{LAYOUT, loaded};
use crate::{brake, calls, maps};

/// io_uring hands a restart code to the job, so no mark may be left when it writes.
#[fentry(function = "io_write")]
fn uring_write(_: FEntryContext) -> u32 {
    before_io_uring_writes()
}

/// Attached only where `io_write` has been inlined. It runs for every kind of request.
#[fentry(function = "io_issue_sqe")]
fn uring_request(_: FEntryContext) -> u32 {
    before_io_uring_writes()
}

#[inline(always)]
fn before_io_uring_writes() -> u32 {
    calls::forget_if_open();
    // Kernel threads cannot be stopped, so stop the task that feeds them.
    if loaded(&LAYOUT.uring_uses_kernel_threads) != 0 {
        let job = current_job();
        if let Some(Ok(partition)) = maps::job_lines(job).map(|lines| lines.partition.try_into()) {
            brake::apply(job, Target { kind: Target::BYTES, partition });
        }
    }
    0
}
