//! Counts the bytes and files that are added to the execute partitions.
//!
//! Overwrites add nothing, except on btrfs, and in a cloned file on XFS. A write that starts where the
//! CPU's last append ended, in the same open file, joins that CPU's batch unexamined.

use aya_ebpf::helpers::bpf_get_current_comm;
use aya_ebpf::macros::fentry;
use aya_ebpf::programs::FEntryContext;
use watchdog_ebpf::Target;

use crate::jobs::{NO_JOB, current_cgroup, current_job};
use crate::kernel::{self, LAYOUT, field, loaded, read, typed_field};
use crate::maps::{self, Batch, Batches, Tail, add};
use crate::partitions::{has_scratch_on, partition_of, partition_on, slot};
use crate::{brake, files};

pub const BATCH_BYTES: u64 = 256 << 10;
const BLOCK_BYTES: u64 = 4096;
/// Set by `O_APPEND` and by `RWF_APPEND`, and cleared by `RWF_NOAPPEND`.
const IOCB_APPEND: u32 = 0x10;

/// Filesystems call this for every kind of write: plain, vectored, direct, AIO, io_uring, splice
/// and copy. Reads, pipes and sockets never get here.
#[fentry(function = "generic_write_checks")]
fn write(ctx: FEntryContext) -> u32 {
    on_write(ctx.arg(0), ctx.arg(1));
    0
}

#[inline(always)]
fn on_write(kiocb: u64, iterator: u64) -> Option<()> {
    let file = typed_field(kiocb, &LAYOUT.kiocb_file);
    let position = typed_field(kiocb, &LAYOUT.kiocb_position);
    let length: u64 = typed_field(iterator, &LAYOUT.iterator_count);
    let Batches { written, tail, .. } = maps::batches()?;
    if tail.file == file && tail.position == position && written.bytes + length < BATCH_BYTES {
        tail.position += length;
        written.bytes += length;
    } else {
        let appends = typed_field::<u32>(kiocb, &LAYOUT.kiocb_flags) & IOCB_APPEND != 0;
        examine_write(file, position, length, appends);
    }
    None
}

/// A function of its own, so that the usual write saves none of the registers that this one needs.
#[inline(never)]
fn examine_write(file: u64, position: u64, length: u64, appends: bool) -> bool {
    let examine = || {
        let inode = typed_field(file, &LAYOUT.file_inode);
        let partition = partition_on(kernel::typed_device(inode))?;
        // An empty write would start no batch for the next to join.
        if length == 0 {
            return None;
        }
        // The kernel moves an append to the file's end only after this hook.
        let is_inside = !appends && position < typed_field(inode, &LAYOUT.inode_size);
        if is_inside && !copies_on_write(partition, inode) {
            let added = files::growth(inode, kernel::extent(inode)?, position, length).at_most;
            return count_and_brake(partition, inode, added);
        }
        count_and_brake(partition, inode, length);
        maps::batches()?.tail = Tail { file, position: position + length };
        None
    };
    examine().is_some()
}

#[fentry(function = "do_page_mkwrite")]
fn write_fault(ctx: FEntryContext) -> u32 {
    on_write_fault(&ctx, loaded(&LAYOUT.folio_order) != 0);
    0
}

/// Attached only where `do_page_mkwrite` has been inlined. It is not shown the folio, and so counts
/// too little if a job touches only part of a large one.
#[fentry(function = "fault_dirty_shared_page")]
fn dirtied_page(ctx: FEntryContext) -> u32 {
    on_write_fault(&ctx, false);
    0
}

#[inline(always)]
fn on_write_fault(ctx: &FEntryContext, has_folio: bool) -> Option<()> {
    let file = field(field(ctx.arg(0), &LAYOUT.fault_area)?, &LAYOUT.area_file)?;
    let inode = field(file, &LAYOUT.file_inode)?;
    let partition = partition_of(inode)?;
    let mut bytes = loaded(&LAYOUT.page_size);
    if has_folio {
        // The first fault on a folio allocates for all of it.
        let folio = ctx.arg(1);
        let flags: u64 = read(folio)?;
        if flags & loaded(&LAYOUT.folio_is_dirty) != 0 {
            return None;
        }
        if flags & loaded(&LAYOUT.folio_is_large) != 0 {
            bytes <<= field::<u8>(folio, &LAYOUT.folio_order)? & 31;
        }
    }
    let extent = kernel::extent(inode)?;
    let overwrites = extent.on_disk >= extent.size && !copies_on_write(partition, inode);
    if overwrites { None } else { count_and_brake(partition, inode, bytes) }
}

/// Runs for each new file, directory, symlink and node, named or not.
#[fentry(function = "security_inode_init_security")]
fn create(ctx: FEntryContext) -> u32 {
    on_create(ctx.arg(0));
    0
}

#[inline(always)]
fn on_create(inode: u64) -> Option<()> {
    let Some(partition) = partition_on(kernel::typed_device(inode)) else {
        // A file in `/dev/shm` outlasts its job too.
        let job = if kernel::is_tmpfs(inode) { current_job() } else { NO_JOB };
        return if job == NO_JOB { None } else { files::note_maker(inode, job) };
    };
    let job = current_job();
    files::note_maker(inode, job);
    let node = maps::node_counts();
    add(&mut node.total.files, 1);
    add(&mut node.partitions[slot(partition)].files, 1);
    if has_scratch_on(job, partition) {
        add(&mut maps::job_counts(job)?.files, 1);
    }
    brake::apply(job, Target { kind: Target::FILES, partition });
    count_and_brake(partition, inode, BLOCK_BYTES)
}

/// A further name for a file takes room in its directory, and on btrfs in three places.
#[fentry(function = "security_inode_link")]
fn link(ctx: FEntryContext) -> u32 {
    let length: u32 = field(ctx.arg(2), &LAYOUT.dentry_name_length).unwrap_or_default();
    on_metadata(ctx.arg(1), u64::from(length));
    0
}

#[fentry(function = "security_inode_post_setxattr")]
fn set_attribute(ctx: FEntryContext) -> u32 {
    field(ctx.arg(0), &LAYOUT.dentry_inode).and_then(|inode| on_metadata(inode, ctx.arg(3)));
    0
}

/// No hook shows what a filesystem makes of `length` bytes, so this is a generous guess.
#[inline(always)]
fn on_metadata(inode: u64, length: u64) -> Option<()> {
    let bytes = BLOCK_BYTES / 4 + (12 * length).min(2 * length + BLOCK_BYTES);
    count_and_brake(partition_of(inode)?, inode, bytes)
}

#[inline(always)]
pub fn copies_on_write(partition: u32, inode: u64) -> bool {
    let lines = &maps::node_lines().partitions[slot(partition)];
    lines.copies_on_write != 0 || (lines.copies_clones_on_write != 0 && files::is_cloned(inode))
}

#[inline(always)]
pub fn count_and_brake(partition: u32, inode: u64, bytes: u64) -> Option<()> {
    let job = count(partition, inode, bytes)?;
    brake::apply(job, Target { kind: Target::BYTES, partition });
    None
}

/// Gives the running task's job, if the bytes completed a batch.
#[inline(always)]
pub fn count(partition: u32, inode: u64, bytes: u64) -> Option<u64> {
    if bytes == 0 {
        return None;
    }
    let Batches { written: batch, tail, .. } = maps::batches()?;
    let cgroup = current_cgroup();
    if batch.payer == cgroup && batch.partition == u64::from(partition) {
        if batch.bytes + bytes < BATCH_BYTES {
            batch.bytes += bytes;
            return None;
        }
    } else {
        tail.file = 0;
        flush(batch);
    }
    let job = current_job();
    if job == NO_JOB && batch.bytes + bytes >= BATCH_BYTES {
        maps::node_counts().partitions[slot(partition)].outside_writer =
            bpf_get_current_comm().unwrap_or_default();
    }
    *batch = Batch { payer: cgroup, job, partition: partition.into(), bytes: batch.bytes + bytes };
    files::note_writer(inode, job, batch.bytes);
    flush(batch);
    Some(job)
}

#[inline(always)]
fn flush(batch: &mut Batch) -> Option<()> {
    let (partition, bytes) = (batch.partition as u32, core::mem::take(&mut batch.bytes));
    let node = maps::node_counts();
    add(&mut node.total.written, bytes);
    add(&mut node.partitions[slot(partition)].written, bytes);
    if has_scratch_on(batch.job, partition) {
        add(&mut maps::job_counts(batch.job)?.written, bytes);
    }
    None
}
