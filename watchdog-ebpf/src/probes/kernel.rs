//! Reads the kernel's structures at the offsets that the daemon found in its BTF.

use aya_ebpf::helpers::generated::bpf_get_current_task_btf;
use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_get_current_task, bpf_probe_read_kernel};
use watchdog_ebpf::{Extent, KernelLayout};

const TMPFS_MAGIC: u64 = 0x0102_1994;
const OVERLAYFS_MAGIC: u64 = 0x794c_7630;
const FMODE_WRITE: u32 = 0x2;
const S_IFMT: u16 = 0o170_000;
const S_IFREG: u16 = 0o100_000;
const PF_IO_WORKER: u32 = 0x10;
const PF_KTHREAD: u32 = 0x20_0000;
const RLIMIT_MEMLOCK: u64 = 8;
const RLIMIT_BYTES: u64 = 16;

#[unsafe(no_mangle)]
pub static LAYOUT: KernelLayout = KernelLayout::UNKNOWN;

/// The loader replaces `LAYOUT`, so the compiler must not fold its zeros in.
#[inline(always)]
pub fn loaded(field: &'static u64) -> u64 {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(field) }
}

#[inline(always)]
pub fn read<T>(address: u64) -> Option<T> {
    // SAFETY: the helper checks the address, and `T` is always an integer.
    unsafe { bpf_probe_read_kernel(address as *const T) }.ok()
}

#[inline(always)]
pub fn field<T>(object: u64, offset: &'static u64) -> Option<T> {
    read(object.wrapping_add(loaded(offset)))
}

/// One instruction, where `field` takes dozens. The verifier must know the type of `object`, as it
/// does for a hook's arguments and for the pointers that this gives.
#[inline(always)]
pub fn typed_field<T>(object: u64, offset: &'static u64) -> T {
    // SAFETY: the verifier checks the access against BTF, and the kernel makes a bad one give 0.
    unsafe { core::ptr::read_volatile(object.wrapping_add(loaded(offset)) as *const T) }
}

#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_current_task() }
}

/// For a field that holds a number.
#[inline(always)]
pub fn task_field<T>(offset: &'static u64) -> Option<T> {
    if loaded(&LAYOUT.shows_registers) == 0 {
        return field(current_task(), offset);
    }
    // SAFETY: the helper has no preconditions, and is older than the one for the registers.
    Some(typed_field(unsafe { bpf_get_current_task_btf() } as u64, offset))
}

#[inline(always)]
pub fn current_thread() -> u32 {
    bpf_get_current_pid_tgid() as u32
}

/// Whether the running thread is one of the kernel's, or of io_uring's.
#[inline(always)]
pub fn is_worker() -> Option<bool> {
    Some(task_field::<u32>(&LAYOUT.task_flags)? & (PF_IO_WORKER | PF_KTHREAD) != 0)
}

#[inline(always)]
pub fn superblock(inode: u64) -> Option<u64> {
    field(inode, &LAYOUT.inode_superblock)
}

/// For an inode whose type the verifier knows.
#[inline(always)]
pub fn typed_device(inode: u64) -> u32 {
    typed_field(typed_field(inode, &LAYOUT.inode_superblock), &LAYOUT.superblock_device)
}

#[inline(always)]
pub fn is_open_to_write(file: u64) -> Option<bool> {
    Some(field::<u32>(file, &LAYOUT.file_mode)? & FMODE_WRITE != 0)
}

#[inline(always)]
pub fn is_regular(inode: u64) -> Option<bool> {
    Some(field::<u16>(inode, &LAYOUT.inode_mode)? & S_IFMT == S_IFREG)
}

#[inline(always)]
fn filesystem_magic(inode: u64) -> Option<u64> {
    field(superblock(inode)?, &LAYOUT.superblock_magic)
}

#[inline(always)]
pub fn is_tmpfs(inode: u64) -> bool {
    filesystem_magic(inode) == Some(TMPFS_MAGIC)
}

/// The inode that a write to `file` reaches. For a file in an overlay, that is the upper one.
#[inline(always)]
pub fn written_inode(file: u64) -> Option<u64> {
    let inode = field(file, &LAYOUT.file_inode)?;
    if filesystem_magic(inode)? != OVERLAYFS_MAGIC {
        return Some(inode);
    }
    field(field(inode, &LAYOUT.overlay_upper_dentry)?, &LAYOUT.dentry_inode)
}

/// The size of the inode's tmpfs, if it is on one that has a size.
#[inline(always)]
pub fn tmpfs_size(inode: u64) -> Option<u64> {
    if !is_tmpfs(inode) {
        return None;
    }
    let tmpfs = field(superblock(inode)?, &LAYOUT.superblock_info)?;
    let pages = field::<u64>(tmpfs, &LAYOUT.tmpfs_max_blocks).filter(|&pages| pages != 0)?;
    Some(pages.wrapping_mul(loaded(&LAYOUT.page_size)))
}

#[inline(always)]
pub fn is_an_oom_victim() -> Option<bool> {
    let signal = field(current_task(), &LAYOUT.task_signal)?;
    Some(field::<u64>(signal, &LAYOUT.signal_oom_memory)? != 0)
}

/// The running task's `RLIMIT_MEMLOCK`.
#[inline(always)]
pub fn lockable_bytes() -> Option<u64> {
    let signal: u64 = field(current_task(), &LAYOUT.task_signal)?;
    field(signal + RLIMIT_MEMLOCK * RLIMIT_BYTES, &LAYOUT.signal_limits)
}

#[inline(always)]
pub fn extent(inode: u64) -> Option<Extent> {
    Some(Extent {
        size: field(inode, &LAYOUT.inode_size)?,
        on_disk: field::<u64>(inode, &LAYOUT.inode_blocks)? << 9,
        cached: field::<u64>(inode, &LAYOUT.inode_cached_pages)? * loaded(&LAYOUT.page_size),
    })
}
