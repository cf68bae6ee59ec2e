//! Reads a write's arguments as the job passed them, in a 64-bit or a 32-bit system call.
//!
//! Taking them from the saved registers spares every write a probe on `vfs_write`.

use aya_ebpf::helpers::bpf_probe_read_user;
use aya_ebpf::helpers::generated::{bpf_get_current_task_btf, bpf_task_pt_regs};

use crate::kernel::{LAYOUT, current_task, field, loaded, read};

// Places in `struct pt_regs`, which is part of the kernel's ABI.
const BX: usize = 5;
const R10: usize = 7;
const AX: usize = 10;
const DX: usize = 12;
const SI: usize = 13;
const DI: usize = 14;
const ORIG_AX: usize = 15;

const WRITE: u32 = 1;
const PWRITE: u32 = 18;
// As 64-bit calls these two never ask to write, so the number alone tells.
const WRITE_32: u32 = 4;
const PWRITE_32: u32 = 181;
const X32_CALL: u32 = 1 << 30;
/// `-ENOSYS`, which `AX` holds until the call has its result.
const UNDER_WAY: u64 = 38_u64.wrapping_neg();
const TS_COMPAT: u32 = 0x2;
const MOST_SEGMENTS: u64 = 1024;

pub struct Write {
    pub position: u64,
    pub length: u64,
}

#[derive(Clone, Copy)]
pub struct Registers(*const u64);

impl Registers {
    /// Only where `LAYOUT.shows_registers` says so.
    #[inline(always)]
    pub fn of_this_thread() -> Self {
        // SAFETY: the second helper takes what the first gives.
        Self(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as *const u64)
    }

    #[inline(always)]
    fn get(self, register: usize) -> u64 {
        // SAFETY: the verifier checks the access against BTF.
        unsafe { self.0.add(register).read_volatile() }
    }

    /// If the call is a write, it is no longer than this.
    #[inline(always)]
    pub fn most_written(self) -> u64 {
        self.get(DX)
    }

    /// `None` unless this very call writes to `file`. io_uring can write on the way back from a
    /// call, and overlayfs writes to a file of its own within one.
    #[inline(always)]
    pub fn write_to(self, file: u64) -> Option<Write> {
        let low = |register| u64::from(self.get(register) as u32);
        let files_own = || field(file, &LAYOUT.file_position);
        let (descriptor, position, length) = match self.get(ORIG_AX) as u32 & !X32_CALL {
            WRITE => (low(DI), files_own()?, self.get(DX)),
            PWRITE => (low(DI), self.get(R10), self.get(DX)),
            WRITE_32 => (low(BX), files_own()?, low(DX)),
            PWRITE_32 => (low(BX), low(DI) << 32 | low(SI), low(DX)),
            _ => return None,
        };
        let is_it = self.get(AX) == UNDER_WAY && open_file(descriptor)? == file;
        is_it.then_some(Write { position, length })
    }
}

/// Each segment is an address and a length, both as wide as the caller's pointers.
#[inline(always)]
pub fn length_of_segments(segments: u64, count: u64) -> Option<u64> {
    let width: u64 = if has_32_bit_pointers()? { 4 } else { 8 };
    let mut length = 0_u64;
    for index in 0..MOST_SEGMENTS {
        if index >= count {
            break;
        }
        let end = segments + 2 * width * (index + 1);
        // SAFETY: the helper checks the address.
        let last_bytes = unsafe { bpf_probe_read_user((end - 8) as *const u64) }.ok()?;
        length = length.wrapping_add(last_bytes >> (64 - 8 * width));
    }
    Some(length)
}

#[inline(always)]
fn has_32_bit_pointers() -> Option<bool> {
    let is_x32 = loaded(&LAYOUT.shows_registers) != 0
        && Registers::of_this_thread().get(ORIG_AX) as u32 & X32_CALL != 0;
    Some(is_x32 || field::<u32>(current_task(), &LAYOUT.task_status)? & TS_COMPAT != 0)
}

#[inline(always)]
fn open_file(descriptor: u64) -> Option<u64> {
    let table = field(field(current_task(), &LAYOUT.task_files)?, &LAYOUT.files_table)?;
    read(field::<u64>(table, &LAYOUT.table_files)? + 8 * descriptor)
}
