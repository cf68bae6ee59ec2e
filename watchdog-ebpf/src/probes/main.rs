//! The eBPF programs: they count what each job takes, and stop it at the daemon's lines.

#![no_std]
#![no_main]
// The BPF target has no other way to an atomic add that Linux 5.10 accepts.
#![feature(core_intrinsics)]
#![allow(internal_features)]

mod brake;
mod calls;
mod disk;
mod faults;
mod files;
mod gate;
mod jobs;
mod kernel;
mod maps;
mod memory;
mod partitions;
mod standing;
mod syscall;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
