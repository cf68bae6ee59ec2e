//! Makes a system call as a 32-bit program does.

use std::arch::asm;
use std::io;

/// # Safety
///
/// Whatever the call writes to must have room for it.
pub unsafe fn call(number: u32, arguments: [u32; 6]) -> io::Result<usize> {
    let result: i32;
    // SAFETY: `rbx` and `rbp` are the compiler's, so they are swapped in and out.
    unsafe {
        asm!(
            "xchg r12, rbx",
            "xchg r13, rbp",
            "int 0x80",
            "xchg r13, rbp",
            "xchg r12, rbx",
            inout("eax") number => result,
            inout("r12") arguments[0] => _,
            in("ecx") arguments[1],
            in("edx") arguments[2],
            in("esi") arguments[3],
            in("edi") arguments[4],
            inout("r13") arguments[5] => _,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))
}

/// The lower half first.
pub fn halves(number: u64) -> [u32; 2] {
    [number as u32, (number >> 32) as u32]
}
