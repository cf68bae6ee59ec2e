//! Reads the arguments of a write or a `fallocate` as the job passed them, in a 64-bit, an x32 or a
//! 32-bit system call.
//!
//! No test makes an x32 call.

use aya_ebpf::helpers::bpf_probe_read_user;
use aya_ebpf::helpers::generated::{bpf_get_current_task_btf, bpf_task_pt_regs};

use crate::kernel::{LAYOUT, current_task, field, is_regular, loaded, read};

// Places in `struct pt_regs`, which is part of the kernel's ABI.
const BP: usize = 4;
const BX: usize = 5;
const R10: usize = 7;
const R9: usize = 8;
const R8: usize = 9;
const AX: usize = 10;
const CX: usize = 11;
const DX: usize = 12;
const SI: usize = 13;
const DI: usize = 14;
const ORIG_AX: usize = 15;

// No hook meets one of these numbers as a call of another width, so the number alone tells.
const WRITE: u32 = 1;
const PWRITE: u32 = 18;
const WRITEV: u32 = 20;
const FALLOCATE: u32 = 285;
const PWRITEV: u32 = 296;
const PWRITEV2: u32 = 328;
const WRITEV_X32: u32 = 516;
const PWRITEV_X32: u32 = 535;
const PWRITEV2_X32: u32 = 547;
const WRITE_32: u32 = 4;
const WRITEV_32: u32 = 146;
const PWRITE_32: u32 = 181;
const FALLOCATE_32: u32 = 324;
const PWRITEV_32: u32 = 334;
const PWRITEV2_32: u32 = 379;
const X32_CALL: u32 = 1 << 30;

/// `-ENOSYS`, which `AX` holds until the call has its result.
const UNDER_WAY: u64 = 38_u64.wrapping_neg();
const TS_COMPAT: u32 = 0x2;
const MOST_SEGMENTS: u64 = 1024;

pub const FALLOC_FL_KEEP_SIZE: u32 = 0x01;
const FALLOC_FL_ZERO_RANGE: u32 = 0x10;
// Each takes a `struct space_resv`, which is packed for a 32-bit caller.
const FS_IOC_RESVSP: u32 = 0x4030_5828;
const FS_IOC_RESVSP64: u32 = 0x4030_582a;
const FS_IOC_ZERO_RANGE: u32 = 0x4030_5839;
const FS_IOC_RESVSP_32: u32 = 0x402c_5828;
const FS_IOC_RESVSP64_32: u32 = 0x402c_582a;
const FS_IOC_ZERO_RANGE_32: u32 = 0x402c_5839;
const SEEK_SET: u16 = 0;
const SEEK_CUR: u16 = 1;
const SEEK_END: u16 = 2;

#[derive(Clone, Copy)]
pub struct Write {
    pub file: u64,
    pub position: u64,
    pub length: u64,
    /// Those of `pwritev2`.
    pub flags: u32,
}

#[derive(Clone, Copy)]
pub struct Allocation {
    pub file: u64,
    pub mode: u32,
    pub offset: i64,
    pub length: i64,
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

    /// For the one argument of a system call's function.
    #[inline(always)]
    pub fn at(address: u64) -> Self {
        Self(address as *const u64)
    }

    #[inline(always)]
    fn get(self, register: usize) -> u64 {
        // SAFETY: the verifier checks the access against BTF.
        unsafe { self.0.add(register).read_volatile() }
    }

    #[inline(always)]
    fn low(self, register: usize) -> u64 {
        u64::from(self.get(register) as u32)
    }

    /// A 32-bit call passes a large number in two registers.
    #[inline(always)]
    fn joined(self, low: usize, high: usize) -> u64 {
        self.low(high) << 32 | self.low(low)
    }

    #[inline(always)]
    fn number(self) -> u32 {
        self.get(ORIG_AX) as u32 & !X32_CALL
    }

    /// If the call is a plain write, it is no longer than this.
    #[inline(always)]
    pub fn most_written(self) -> u64 {
        self.get(DX)
    }

    /// `None` unless this very call writes to `file`. io_uring can write on the way back from a
    /// call, and overlayfs writes to a file of its own within one.
    #[inline(always)]
    pub fn write_to(self, file: u64) -> Option<Write> {
        self.plain_write().filter(|write| write.file == file && self.get(AX) == UNDER_WAY)
    }

    #[inline(always)]
    pub fn is_fallocate(self) -> bool {
        matches!(self.number(), FALLOCATE | FALLOCATE_32)
    }

    /// As `write_to`, for a `fallocate`.
    #[inline(always)]
    pub fn allocation_in(self, file: u64) -> Option<Allocation> {
        self.allocation().filter(|it| it.file == file && self.get(AX) == UNDER_WAY)
    }

    #[inline(always)]
    pub fn plain_write(self) -> Option<Write> {
        let (descriptor, position, length) = match self.number() {
            WRITE => (self.low(DI), None, self.get(DX)),
            PWRITE => (self.low(DI), Some(self.get(R10)), self.get(DX)),
            WRITE_32 => (self.low(BX), None, self.low(DX)),
            PWRITE_32 => (self.low(BX), Some(self.joined(SI, DI)), self.low(DX)),
            _ => return None,
        };
        let file = open_file(descriptor)?;
        Some(Write { file, position: position.or_else(|| position_of(file))?, length, flags: 0 })
    }

    #[inline(always)]
    pub fn vectored_write(self) -> Option<Write> {
        let (descriptor, segments) = match self.number() {
            WRITEV_32 | PWRITEV_32 | PWRITEV2_32 => (self.low(BX), self.low(CX)),
            _ => (self.low(DI), self.get(SI)),
        };
        let file = open_file(descriptor)?;
        let length = length_of_segments(file, segments, self.low(DX))?;
        // `pwritev2` takes -1 for the file's own position.
        let unless_own = |position| Some(position).filter(|&it| it != u64::MAX);
        let (position, flags) = match self.number() {
            WRITEV | WRITEV_X32 | WRITEV_32 => (None, 0),
            PWRITEV | PWRITEV_X32 => (Some(self.get(R10)), 0),
            PWRITEV2 => (unless_own(self.get(R10)), self.get(R9)),
            PWRITEV2_X32 => (unless_own(self.get(R10)), self.get(R8)),
            PWRITEV_32 => (Some(self.joined(SI, DI)), 0),
            PWRITEV2_32 => (unless_own(self.joined(SI, DI)), self.get(BP)),
            _ => return None,
        };
        let position = position.or_else(|| position_of(file))?;
        Some(Write { file, position, length, flags: flags as u32 })
    }

    #[inline(always)]
    pub fn allocation(self) -> Option<Allocation> {
        let (descriptor, mode, offset, length) = match self.number() {
            FALLOCATE => (self.low(DI), self.get(SI), self.get(DX), self.get(R10)),
            FALLOCATE_32 => (self.low(BX), self.get(CX), self.joined(DX, SI), self.joined(DI, BP)),
            _ => return None,
        };
        let file = open_file(descriptor)?;
        Some(Allocation { file, mode: mode as u32, offset: offset as i64, length: length as i64 })
    }
}

#[inline(always)]
pub fn allocation_by_ioctl(file: u64, command: u32, request: u64) -> Option<Allocation> {
    let (kind, start_at) = match command {
        FS_IOC_RESVSP | FS_IOC_RESVSP64 => (0, 8),
        FS_IOC_ZERO_RANGE => (FALLOC_FL_ZERO_RANGE, 8),
        FS_IOC_RESVSP_32 | FS_IOC_RESVSP64_32 => (0, 4),
        FS_IOC_ZERO_RANGE_32 => (FALLOC_FL_ZERO_RANGE, 4),
        _ => return None,
    };
    let origin: i64 = match read_from_job(request + 2)? {
        SEEK_SET => 0,
        SEEK_CUR => field(file, &LAYOUT.file_position)?,
        SEEK_END => field(field(file, &LAYOUT.file_inode)?, &LAYOUT.inode_size)?,
        _ => return None,
    };
    let [start, length]: [i64; 2] = read_from_job(request + start_at)?;
    let mode = kind | FALLOC_FL_KEEP_SIZE;
    Some(Allocation { file, mode, offset: origin.wrapping_add(start), length })
}

/// Each segment is an address and a length, both as wide as the caller's pointers. `None` for a
/// list that the kernel refuses: one that is too long, or has a negative length. A socket
/// or a pipe is spared the sum.
///
/// The verifier may go through the whole loop again for each way that leads to it, so keep those few.
#[inline(always)]
pub fn length_of_segments(file: u64, segments: u64, count: u64) -> Option<u64> {
    if !is_regular(field(file, &LAYOUT.file_inode)?)? {
        return None;
    }
    let width = pointer_bytes()?;
    let (mut length, mut signs) = (0_u64, MOST_SEGMENTS.wrapping_sub(count));
    for index in 0..MOST_SEGMENTS {
        if index >= count {
            break;
        }
        let end = segments + 2 * width * (index + 1);
        let last_bytes: u64 = read_from_job(end - 8)?;
        length = length.wrapping_add(last_bytes >> (64 - 8 * width));
        signs |= last_bytes;
    }
    (signs as i64 >= 0).then_some(length)
}

#[inline(always)]
fn read_from_job<T>(address: u64) -> Option<T> {
    // SAFETY: the helper checks the address, and `T` is always made of integers.
    unsafe { bpf_probe_read_user(address as *const T) }.ok()
}

#[inline(always)]
fn pointer_bytes() -> Option<u64> {
    let shows_registers = loaded(&LAYOUT.shows_registers) != 0;
    let number = if shows_registers { Registers::of_this_thread().get(ORIG_AX) as u32 } else { 0 };
    let status: u32 = field(current_task(), &LAYOUT.task_status)?;
    let is_narrow = ((number / X32_CALL) | (status / TS_COMPAT)) & 1;
    Some(8 >> is_narrow)
}

#[inline(always)]
fn position_of(file: u64) -> Option<u64> {
    field(file, &LAYOUT.file_position)
}

#[inline(always)]
fn open_file(descriptor: u64) -> Option<u64> {
    let table = field(field(current_task(), &LAYOUT.task_files)?, &LAYOUT.files_table)?;
    if descriptor >= field::<u32>(table, &LAYOUT.table_size)?.into() {
        return None;
    }
    read(field::<u64>(table, &LAYOUT.table_files)? + 8 * descriptor)
}
